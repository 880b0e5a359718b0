//! A run, folded from its journal.

use std::time::{Duration, SystemTime};

use super::answer::GiveUp;
use super::ledger::{IssueChange, Ledger, RoundResults};
use super::record::{
    Answer, BUILD, Baseline, CallRecord, CheckResult, Closing, Decision, Event, FreezeRecord,
    Judgement, Planned, Replay, Rule, Start, StartingPoint, Stop,
};
use super::settings::Settings;
use crate::harness::{AgentRole, Usage};
use crate::proof::Trials;
use crate::store::CandidateId;

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub start: Start,
    /// As of the last resume.
    pub settings: Settings,
    pub loops: Vec<Loop>,
    pub ledger: Ledger,
    pub usage: Usage,
    /// Finished calls.
    pub calls: u32,
    /// Time spent running, up to the last record.
    pub elapsed: Duration,
    /// The user's notes that no plan has taken in yet.
    pub notes: Vec<String>,
    /// Loops in a row that made no progress.
    pub stalled: u32,
    pub stop: Option<Stop>,
    /// The machine that the next Developer starts from, where candidates are machines.
    pub snapshot: Option<String>,
    pub started_at: SystemTime,
    /// The time of the last record.
    pub updated_at: SystemTime,
    spec: String,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Loop {
    pub index: u32,
    pub origin: Option<StartingPoint>,
    /// The workspace as it was before `origin` replaced it.
    pub saved: Option<CandidateId>,
    pub restored: bool,
    pub planner_calls: Vec<CallRecord>,
    pub planned: Option<Planned>,
    /// The user's notes that the plan took in.
    pub notes: Vec<String>,
    pub baseline: Option<Baseline>,
    /// The first round and each repair round. Never empty.
    pub rounds: Vec<Round>,
    pub closing: Option<Closing>,
    /// Of every call, aborted ones included.
    pub usage: Usage,
}

/// One candidate, from the Developer's call to the verdict.
#[derive(Debug, Clone, Default)]
pub(crate) struct Round {
    pub developer_call: Option<CallRecord>,
    pub unfrozen: Option<Unfrozen>,
    pub frozen: Option<FreezeRecord>,
    pub checks: Option<Vec<CheckResult>>,
    pub replay: Option<Replay>,
    pub tester_calls: Vec<CallRecord>,
    /// How many of `tester_calls` the judgement covers.
    pub judged: usize,
    pub judgement: Option<Judgement>,
    pub trials: Option<Trials>,
    pub decision: Option<Decision>,
}

/// A Developer's call whose work could not be frozen.
#[derive(Debug, Clone)]
pub(crate) struct Unfrozen {
    pub call: CallRecord,
    pub cause: String,
}

impl Round {
    pub(crate) fn candidate(&self) -> Option<CandidateId> {
        self.frozen.as_ref().map(|frozen| frozen.candidate)
    }

    pub(crate) fn snapshot(&self) -> Option<&String> {
        self.frozen.as_ref()?.snapshot.as_ref()
    }

    pub(crate) fn accepted(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.accepted)
    }

    pub(crate) fn build_failed(&self) -> bool {
        self.checks.iter().flatten().any(|check| check.id == BUILD && !check.command.passed())
    }

    /// Whether a visible check fails, or a claim has regressed.
    pub(crate) fn has_failing_test(&self) -> bool {
        let mut visible = self.checks.iter().flatten().filter(|check| check.hidden.is_none());
        visible.any(|check| !check.command.passed())
            || self.replay.as_ref().is_some_and(|replay| !replay.regressions.is_empty())
    }

    pub(crate) fn give_up(&self) -> Option<&GiveUp> {
        let first = self.unfrozen.iter().map(|unfrozen| &unfrozen.call);
        self.developer_call.iter().chain(first).find_map(|call| match &call.answer {
            Answer::GaveUp { give_up, .. } => Some(give_up),
            _ => None,
        })
    }

    /// Enters what is known of this round's candidate, which is that of loop `index`.
    pub(super) fn enter_in(&self, ledger: &mut Ledger, index: u32, rule: Rule) {
        let evidence: Vec<_> = self.tester_calls.iter().flat_map(|call| &call.evidence).collect();
        let results = RoundResults {
            rule,
            candidate: self.candidate(),
            give_up: self.give_up(),
            checks: self.checks.as_deref().unwrap_or_default(),
            replay: &self.replay.clone().unwrap_or_default(),
            judgement: &self.judgement.clone().unwrap_or_default(),
            evidence: &evidence,
        };
        ledger.enter(index, &results);
    }

    /// The paths in the candidate that a Tester tried to change.
    pub(crate) fn tampering(&self) -> Vec<String> {
        let mut paths: Vec<_> =
            self.tester_calls.iter().flat_map(|c| c.tampering.clone()).collect();
        paths.sort();
        paths.dedup();
        paths
    }
}

impl Loop {
    /// The round under way.
    pub(crate) fn round(&self) -> &Round {
        self.rounds.last().expect("a loop opens with a round")
    }

    /// The last round that froze a candidate: the loop's result.
    pub(crate) fn result(&self) -> Option<&Round> {
        self.rounds.iter().rfind(|round| round.frozen.is_some())
    }

    pub(crate) fn candidate(&self) -> Option<CandidateId> {
        self.result()?.candidate()
    }

    /// Such as `loop-70-c3d32741612b`.
    pub(crate) fn name(&self) -> Option<String> {
        Some(format!("loop-{}-{}", self.index, self.candidate()?.short()))
    }

    /// The finished calls, in order.
    pub(crate) fn calls(&self) -> impl Iterator<Item = &CallRecord> {
        let rounds = self.rounds.iter();
        let later = rounds.flat_map(|round| {
            let first = round.unfrozen.iter().map(|unfrozen| &unfrozen.call);
            first.chain(&round.developer_call).chain(&round.tester_calls)
        });
        self.planner_calls.iter().chain(later)
    }
}

impl State {
    pub(crate) fn new(start: Start, at: SystemTime) -> Self {
        Self {
            settings: start.settings.clone(),
            spec: start.spec.clone(),
            notes: start.note.iter().cloned().collect(),
            snapshot: start.snapshot.clone(),
            start,
            loops: Vec::new(),
            ledger: Ledger::default(),
            usage: Usage::default(),
            calls: 0,
            elapsed: Duration::ZERO,
            stalled: 0,
            stop: None,
            started_at: at,
            updated_at: at,
        }
    }

    /// The loop under way.
    pub(crate) fn current(&self) -> Option<&Loop> {
        self.loops.last().filter(|last| last.closing.is_none())
    }

    /// The loops that have a candidate, each with the round that made it.
    pub(crate) fn results(&self) -> impl DoubleEndedIterator<Item = (&Loop, &Round)> {
        self.loops.iter().filter_map(|each| Some((each, each.result()?)))
    }

    /// Whether the last candidate is accepted.
    pub(crate) fn accepted(&self) -> bool {
        self.results().next_back().is_some_and(|(_, round)| round.accepted())
    }

    /// What the loop under way is compared with: its baseline, and then the last accepted candidate
    /// that it builds on. With the second, a refused change does not get through by waiting a loop.
    pub(crate) fn bases(&self) -> Vec<CandidateId> {
        let before = |each: &Loop| {
            let index = each.origin.map_or(Some(each.index - 1), |origin| origin.index)?;
            self.loops.iter().find(|earlier| earlier.index == index && index < each.index)
        };
        let mut ancestors = std::iter::successors(self.loops.last(), |each| before(each)).skip(1);
        let accepted = ancestors.find(|each| each.result().is_some_and(Round::accepted));
        let baseline = self.loops.last().and_then(|last| last.baseline.as_ref());
        let mut bases = Vec::from_iter(baseline.map(|baseline| baseline.candidate));
        bases.push(accepted.and_then(Loop::candidate).unwrap_or(self.start.initial));
        bases.dedup();
        bases
    }

    /// For a record that has only the wall clock's time, as those of 0.1.0 do.
    pub(crate) fn apply(&mut self, event: Event, at: SystemTime) {
        self.apply_after(event, at, at.duration_since(self.updated_at).unwrap_or_default());
    }

    /// `after` is the time since the record before.
    pub(crate) fn apply_after(&mut self, event: Event, at: SystemTime, after: Duration) {
        // The time between a stop, or a kill, and the resume is nobody's.
        if !matches!(event, Event::Resumed { .. }) {
            self.elapsed = self.elapsed.saturating_add(after);
        }
        self.updated_at = at;
        match event {
            Event::Started(_) => {}
            Event::Resumed { settings, spec, note } => self.resume(settings, spec, note),
            Event::Opened { index, origin } => {
                if let Some(kept) = origin.and_then(|origin| origin.index) {
                    self.ledger.roll_back(index, kept);
                }
                let rounds = vec![Round::default()];
                self.loops.push(Loop { index, origin, rounds, ..Loop::default() });
            }
            Event::Stopped(stop) => self.stop = Some(stop),
            Event::Closed(closing) => {
                self.stalled = if self.progressed() { 0 } else { self.stalled + 1 };
                self.apply_to_loop(Event::Closed(closing));
            }
            Event::Restored => {
                let kept = self.loops.last().and_then(|last| last.origin?.index);
                let origin = self.results().find(|(each, _)| Some(each.index) == kept);
                let snapshot = origin.and_then(|(_, round)| round.snapshot());
                self.snapshot = snapshot.or(self.start.snapshot.as_ref()).cloned();
                self.apply_to_loop(Event::Restored);
            }
            event => self.apply_to_loop(event),
        }
    }

    fn resume(&mut self, settings: Settings, spec: String, note: Option<String>) {
        // Something new from the user is a reason to plan again where the run had ended itself.
        if note.is_some() || spec != self.spec || settings.checks != self.settings.checks {
            self.stalled = 0;
            if let Some(last) = self.loops.last_mut().filter(|last| last.planned.is_none()) {
                last.planner_calls.clear();
            }
        }
        let index = self.loops.last().map_or(0, |last| last.index);
        self.ledger
            .drop_checks(index, |id| id == BUILD || settings.checks.iter().any(|c| c.id == id));
        self.notes.extend(note);
        self.settings = settings;
        self.spec = spec;
        self.stop = None;
    }

    fn apply_to_loop(&mut self, event: Event) {
        let Some(current) = self.loops.last_mut() else { return };
        let round = current.rounds.last_mut().expect("a loop opens with a round");
        match event {
            Event::Saved { candidate } => _ = current.saved.get_or_insert(candidate),
            Event::Restored => current.restored = true,
            Event::Called(call) => {
                self.snapshot = call.snapshot.clone().or(self.snapshot.take());
                self.usage += call.usage;
                current.usage += call.usage;
                if !matches!(call.answer, Answer::Aborted(_)) {
                    self.calls += 1;
                    match call.role {
                        AgentRole::Planner => current.planner_calls.push(*call),
                        AgentRole::Developer => round.developer_call = Some(*call),
                        AgentRole::Tester => round.tester_calls.push(*call),
                    }
                }
            }
            Event::Planned(planned) => {
                for retirement in &planned.plan.retire {
                    self.ledger.retire(current.index, retirement);
                }
                current.planned = Some(planned);
                current.notes = std::mem::take(&mut self.notes);
            }
            Event::Baseline(baseline) => current.baseline = Some(baseline),
            Event::Unfrozen { cause } => {
                round.unfrozen = round.developer_call.take().map(|call| Unfrozen { call, cause });
            }
            Event::Frozen(frozen) => round.frozen = Some(frozen),
            Event::Checked { checks } => round.checks = Some(checks),
            Event::Replayed(replay) => round.replay = Some(replay),
            Event::Judged(judgement) => {
                round.judgement = Some(judgement);
                round.judged = round.tester_calls.len();
            }
            Event::Tried(trials) => round.trials = Some(trials),
            Event::Concluded(decision) => {
                round.enter_in(&mut self.ledger, current.index, decision.rule);
                round.decision = Some(decision);
            }
            Event::Repairing => current.rounds.push(Round::default()),
            Event::Closed(closing) => current.closing = Some(closing),
            _ => {}
        }
    }

    /// Whether the last loop changed the project and, where there is a Tester, witnessed a new
    /// claim or closed an issue for the first time. Breaking and mending one thing is no progress.
    fn progressed(&self) -> bool {
        let Some(last) = self.loops.last() else { return false };
        let before = last.baseline.as_ref().and_then(|baseline| baseline.snapshot.as_ref());
        let frozen = last.result().and_then(|round| round.frozen.as_ref());
        let changed = frozen.is_some_and(|it| it.changed > 0 || it.snapshot.as_ref() != before);
        let mut firsts = self.ledger.claims.values().filter_map(|claim| claim.witnesses.first());
        let mut closings = (self.ledger.issues.iter()).filter_map(|issue| {
            issue.history.iter().find(|transition| transition.change == IssueChange::Closed)
        });
        changed
            && (!self.settings.mode.has_roles()
                || firsts.any(|witness| witness.index == last.index)
                || closings.any(|transition| transition.index == last.index))
    }
}
