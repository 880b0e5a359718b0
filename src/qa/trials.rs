//! Disables the changed functions one at a time, to find those that no command notices.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::prover::Prover;
use super::variant_runs::Probe;
use crate::Result;
use crate::policy::Policy;
use crate::proof::{ControlScope, Reaction, Trials};
use crate::source::{Style, Switch};

const BUDGET: Duration = Duration::from_secs(120);

/// A command, with the functions that it is known to call.
struct Caller<'a> {
    probe: &'a Probe,
    reached: BTreeSet<usize>,
}

/// No run starts once the policy's `trial_budget` is spent.
pub(crate) struct TrialSearch<'a> {
    prover: &'a mut Prover,
    start: Instant,
    budget: Duration,
    /// For each changed target. One that is not tried stays unusable.
    results: Vec<Reaction>,
}

impl<'a> TrialSearch<'a> {
    pub(crate) fn new(prover: &'a mut Prover, policy: &Policy) -> Self {
        let targets = &prover.targets;
        let count = if targets.scope == ControlScope::Changed { targets.all.len() } else { 0 };
        let budget = policy.trial_budget.map_or(BUDGET, |span| span.0);
        Self { prover, start: Instant::now(), budget, results: vec![Reaction::Unusable; count] }
    }

    /// Whether more commands would change nothing.
    pub(crate) fn is_over(&self) -> bool {
        self.is_late() || self.results.iter().all(|result| *result == Reaction::Noticed)
    }

    /// Tries these commands on what no command has noticed so far.
    pub(crate) fn try_with(&mut self, probes: &[&Probe]) -> Result<()> {
        if self.is_over() {
            return Ok(());
        }
        let mut groups = self.prover.targets.groups();
        let grouped: BTreeSet<usize> = groups.iter().flatten().copied().collect();
        let others = (0..self.results.len()).filter(|index| !grouped.contains(index));
        let (functions, files) =
            others.partition(|&index| self.prover.targets.all[index].is_function());
        groups.extend([functions, files]);
        for mut group in groups {
            group.retain(|&index| self.results[index] != Reaction::Noticed);
            if !group.is_empty() {
                self.group(&group, probes)?;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> Trials {
        let all = 0..self.results.len();
        let with =
            |wanted| Vec::from_iter(all.clone().filter(|&index| self.results[index] == wanted));
        Trials {
            noticed: with(Reaction::Noticed).len(),
            untested: self.prover.list(&with(Reaction::Unnoticed)),
            untried: self.prover.list(&with(Reaction::Unusable)),
        }
    }

    fn group(&mut self, group: &[usize], probes: &[&Probe]) -> Result<()> {
        // What misses the whole group misses each of it. The verdict has had most of these runs.
        let mut reactions = Vec::new();
        for probes in probes.chunks(self.prover.runs.jobs) {
            if self.is_late() {
                return Ok(());
            }
            reactions.extend(self.prover.react(group, probes)?);
        }
        let together = reactions.iter().copied().max().unwrap_or(Reaction::Unnoticed);
        if together == Reaction::Unnoticed || group.len() == 1 {
            self.settle(group, together);
            return Ok(());
        }
        // If no control of the whole group builds, those of most of its members still may.
        let useful = probes.iter().zip(reactions).filter(|(_, reaction)| *reaction == together);
        let callers = self.survey(group, useful.map(|(probe, _)| *probe).collect())?;

        let is_reached =
            |index: &usize| callers.iter().any(|caller| caller.reached.contains(index));
        let (mut singles, unreached): (Vec<usize>, Vec<usize>) =
            group.iter().copied().partition(is_reached);
        // A guard leaves no mark in some places, so a run must bear it out.
        if unreached.len() > 1 && self.trial(&unreached, &callers)? == Reaction::Unnoticed {
            self.settle(&unreached, Reaction::Unnoticed);
        } else {
            singles.splice(..0, unreached);
        }
        for index in singles {
            let reaction = self.trial(&[index], &callers)?;
            self.settle(&[index], reaction);
        }
        Ok(())
    }

    /// On the placebo every function works, and leaves its mark.
    fn survey<'p>(&mut self, group: &[usize], probes: Vec<&'p Probe>) -> Result<Vec<Caller<'p>>> {
        let is_worthwhile = group.len() > 2 && self.prover.targets.all[group[0]].is_function();
        let mut callers: Vec<Caller> =
            probes.into_iter().map(|probe| Caller { probe, reached: BTreeSet::new() }).collect();
        for callers in callers.chunks_mut(self.prover.runs.jobs) {
            if !is_worthwhile || self.is_late() {
                break;
            }
            let probes: Vec<&Probe> = callers.iter().map(|caller| caller.probe).collect();
            let seen = self.prover.run(group, Style::Marked, Switch::Off, &probes)?;
            for (caller, seen) in callers.iter_mut().zip(seen) {
                caller.reached = seen.map(|seen| seen.reached).unwrap_or_default();
            }
        }
        Ok(callers)
    }

    /// Stops at the first command that notices, and starts with those that are likely to.
    fn trial(&mut self, chosen: &[usize], callers: &[Caller]) -> Result<Reaction> {
        let mut callers: Vec<&Caller> = callers.iter().collect();
        callers.sort_by_key(|caller| !caller.reached.contains(&chosen[0]));
        let probes: Vec<&Probe> = callers.iter().map(|caller| caller.probe).collect();
        let mut result = Reaction::Unnoticed;
        for probes in probes.chunks(self.prover.runs.jobs) {
            if self.is_late() {
                return Ok(Reaction::Unusable);
            }
            let reactions = self.prover.react(chosen, probes)?;
            if reactions.contains(&Reaction::Noticed) {
                return Ok(Reaction::Noticed);
            }
            if reactions.contains(&Reaction::Unusable) {
                result = Reaction::Unusable;
            }
        }
        Ok(result)
    }

    fn settle(&mut self, targets: &[usize], reaction: Reaction) {
        for &index in targets {
            self.results[index] = self.results[index].max(reaction);
        }
    }

    fn is_late(&self) -> bool {
        self.start.elapsed() >= self.budget
    }
}
