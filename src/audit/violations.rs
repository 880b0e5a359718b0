//! Collects one sandbox's violations, in bounded memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::violation::Identity;
use super::{Denied, Log, Violation};
use crate::policy::Role;
use crate::policy::container::ContainerMount;
use crate::policy::explain::Grant;

/// The most violations that are kept.
const MOST: usize = 1000;
/// The most under one rule, so that a flood in one place cannot hide an attempt in another.
const MOST_FOR_A_RULE: usize = 200;
/// The most bytes of a target.
const LONGEST: usize = 4096;

/// A collector that the observer and the proxy share. Its clones add to one list.
#[derive(Clone)]
pub(crate) struct Violations(Arc<Mutex<Tally>>);

struct Tally {
    role: Role,
    sandbox: Option<String>,
    log: Option<Log>,
    /// For a container: those of the sandbox that started it, and the container's mounts.
    owner: Option<(Violations, Vec<ContainerMount>)>,
    denied: Denied,
    indices: BTreeMap<Identity, usize>,
    under_rule: BTreeMap<String, usize>,
}

impl Violations {
    #[cfg(test)]
    pub(crate) fn new(role: Role, log: Option<Log>) -> Self {
        Self::of_sandbox(role, log, None)
    }

    /// With a `log`, each new violation is also written there at once. `name` is how `allow`
    /// reaches the sandbox.
    pub(crate) fn of_sandbox(role: Role, log: Option<Log>, name: Option<String>) -> Self {
        Self(Arc::new(Mutex::new(Tally {
            role,
            log: log.map(|log| log.for_sandbox(name.clone())),
            sandbox: name,
            owner: None,
            denied: Denied::default(),
            indices: BTreeMap::new(),
            under_rule: BTreeMap::new(),
        })))
    }

    /// For a container of this sandbox's engine. What that is denied counts here too.
    pub(crate) fn of_container(&self, mounts: Vec<ContainerMount>) -> Self {
        let tally = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let container = Self::of_sandbox(tally.role, None, None);
        container.0.lock().unwrap_or_else(PoisonError::into_inner).owner =
            Some((self.clone(), mounts));
        container
    }

    /// Replaces the log.
    pub(crate) fn log_to(&self, log: Option<Log>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).log = log;
    }

    /// What the user could run to give the sandbox `grant` now.
    pub(crate) fn command_for(&self, grant: &Grant) -> Option<String> {
        grant.as_command(self.0.lock().unwrap_or_else(PoisonError::into_inner).sandbox.as_ref()?)
    }

    pub(crate) fn record(&self, violation: Violation) {
        self.record_with(violation, |_| ());
    }

    /// Like `record`, with work that is worth doing only for a violation that is new and is kept.
    pub(crate) fn record_with(&self, mut new: Violation, complete: impl FnOnce(&mut Violation)) {
        let tally = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((owner, mounts)) = &tally.owner {
            let bound = ContainerMount::source_of(mounts, new.target.as_ref());
            let target = bound.map_or(new.target.clone(), |path| path.display().to_string());
            let rule = format!("in a container: {}", new.rule);
            owner.record(Violation { target, rule, ..new.clone() });
        }
        new.role = tally.role;
        new.target.truncate(new.target.floor_char_boundary(LONGEST));
        let identity = new.identity();
        let kept = &mut tally.denied.violations;
        if let Some(&index) = tally.indices.get(&identity) {
            kept[index].count += 1;
        } else if kept.len() == MOST || tally.under_rule.get(&new.rule) == Some(&MOST_FOR_A_RULE) {
            tally.denied.dropped += 1;
        } else {
            complete(&mut new);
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
        let tally = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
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
