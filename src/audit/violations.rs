//! Collects one sandbox's violations, in bounded memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::masker::Masker;
use super::timeline::Kind;
use super::violation::Identity;
use super::{Denied, Log, Timeline, Violation};
use crate::policy::container::{Container, ContainerMount};
use crate::policy::explain::Grant;
use crate::policy::{Blueprint, Role, Trace};

/// The most violations that are kept.
const MOST: usize = 1000;
/// The most under one rule, so that a flood in one place cannot hide an attempt in another.
const MOST_FOR_A_RULE: usize = 200;
/// The most bytes of a target.
const LONGEST: usize = 4096;

/// A collector that the observer and the proxy share. Its clones add to one list.
#[derive(Clone)]
pub(crate) struct Violations {
    tally: Arc<Mutex<Tally>>,
    /// It gets each violation too, with its own cause.
    pub(crate) timeline: Timeline,
    /// The mounts of the container whose violations these are, if any.
    container: Option<Arc<[ContainerMount]>>,
}

struct Tally {
    role: Role,
    sandbox: Option<String>,
    log: Option<Log>,
    masker: Masker,
    denied: Denied,
    indices: BTreeMap<Identity, usize>,
    under_rule: BTreeMap<String, usize>,
}

impl Violations {
    #[cfg(test)]
    pub(crate) fn new(role: Role, log: Option<Log>) -> Self {
        Self::with(role, Trace::Off, Masker::default(), log, None)
    }

    /// With a `log`, each new violation is also written there at once. `name` is how `allow`
    /// reaches the sandbox.
    pub(crate) fn of_sandbox(
        blueprint: &Arc<Blueprint>,
        log: Option<Log>,
        name: Option<String>,
    ) -> Self {
        Self::with(blueprint.role, blueprint.trace, Masker::of(blueprint), log, name)
    }

    pub(super) fn with(
        role: Role,
        trace: Trace,
        masker: Masker,
        log: Option<Log>,
        name: Option<String>,
    ) -> Self {
        let timeline = Timeline::new(trace, role, name.clone(), log.clone(), &masker);
        let tally = Tally {
            role,
            log: log.map(|log| log.for_sandbox(name.clone()).traced(timeline.is_on())),
            masker,
            sandbox: name,
            denied: Denied::default(),
            indices: BTreeMap::new(),
            under_rule: BTreeMap::new(),
        };
        Self { tally: Arc::new(Mutex::new(tally)), timeline, container: None }
    }

    /// The same list, for the violations of whatever `timeline` is by.
    pub(crate) fn on(&self, timeline: Timeline) -> Self {
        Self { timeline, ..self.clone() }
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The same list, for a container of this sandbox's engine, which cannot finish or move it.
    pub(crate) fn of_container(&self, container: &Container) -> Self {
        let mounts = container.mounts.as_slice().into();
        Self { container: Some(mounts), ..self.on(self.timeline.of_container(&container.id)) }
    }

    /// Replaces the log.
    pub(crate) fn log_to(&self, log: Option<Log>) {
        if self.container.is_some() {
            return;
        }
        self.timeline.log_to(log.clone());
        self.tally().log = log.map(|log| log.traced(self.timeline.is_on()));
    }

    /// What the user could run to give the sandbox `grant` now.
    pub(crate) fn command_for(&self, grant: &Grant) -> Option<String> {
        grant.as_command(self.tally().sandbox.as_ref()?)
    }

    pub(crate) fn record(&self, violation: Violation) {
        self.record_with(violation, |_| ());
    }

    /// Like `record`, with work that is worth doing only for a violation that is new and is kept.
    pub(crate) fn record_with(&self, mut new: Violation, complete: impl FnOnce(&mut Violation)) {
        if let Some(mounts) = &self.container {
            let bound = ContainerMount::source_of(mounts, new.target.as_ref());
            new.target = bound.map_or(new.target, |path| path.display().to_string());
            new.rule = format!("in a container: {}", new.rule);
        }
        let tally = &mut *self.tally();
        new.role = tally.role;
        let mask = tally.masker.current();
        let has_secret = mask.find(new.target.as_bytes()).next().is_some();
        new.target = mask.in_text(&new.target);
        new.program = new.program.map(|program| mask.in_text(&program));
        new.target.truncate(new.target.floor_char_boundary(LONGEST));
        let identity = new.identity();
        let kept = &mut tally.denied.violations;
        if let Some(&index) = tally.indices.get(&identity) {
            kept[index].count += 1;
            self.timeline.act(Kind::Repeats, (&new).into());
        } else if kept.len() == MOST || tally.under_rule.get(&new.rule) == Some(&MOST_FOR_A_RULE) {
            tally.denied.dropped += 1;
            self.timeline.act(Kind::Repeats, (&new).into());
        } else {
            // No grant would give a container one of its own paths.
            if self.container.is_none() {
                complete(&mut new);
            }
            // The grant would spell the target out.
            new.allow.take_if(|_| has_secret);
            self.timeline.act(Kind::Violations, (&new).into());
            if let Some(log) = &tally.log {
                log.violation(&new);
            }
            *tally.under_rule.entry(new.rule.clone()).or_default() += 1;
            tally.indices.insert(identity, kept.len());
            kept.push(new);
        }
    }

    /// Takes what was collected, and tells the log of the repeats and of what was dropped.
    pub(crate) fn finish(&self) -> Denied {
        if self.container.is_some() {
            return Denied::default();
        }
        let tally = &mut *self.tally();
        self.timeline.finish();
        tally.indices.clear();
        tally.under_rule.clear();
        let denied = std::mem::take(&mut tally.denied);
        if let Some(log) = &tally.log {
            for repeated in denied.violations.iter().filter(|violation| violation.count > 1) {
                log.violation(&Violation { count: repeated.count - 1, ..repeated.clone() });
            }
            if denied.dropped > 0 {
                log.dropped(denied.dropped);
            }
        }
        denied
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{Op, Source};

    fn write(target: impl ToString, rule: impl ToString) -> Violation {
        Violation::new(Op::Write, target.to_string(), rule.to_string(), Source::Syscall)
    }

    #[test]
    fn a_flood_is_counted_and_hides_nothing_under_another_rule() {
        let violations = Violations::new(Role::Tester, None);
        (0..5000).for_each(|n| violations.record(write(n % 2500, "noise")));
        violations.record(write("/app/main.rs", "frozen"));
        let Denied { violations: kept, dropped } = violations.finish();
        assert_eq!((kept.len(), kept[0].count, dropped), (201, 2, 4600));
        assert_eq!((kept[200].target.as_str(), kept[200].role), ("/app/main.rs", Role::Tester));
    }

    #[test]
    fn many_rules_and_long_names_are_bounded_too() {
        let violations = Violations::new(Role::Planner, None);
        (0..1500).for_each(|n| violations.record(write(format!("{n}{}", "é".repeat(3000)), n)));
        let Denied { violations: kept, dropped } = violations.finish();
        assert_eq!((kept.len(), dropped), (MOST, 500));
        assert!(kept.iter().all(|violation| violation.target.len() <= LONGEST));
    }
}
