//! The figures of a matrix. Repeats are averaged within a task first, so each task counts once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::estimate::{Estimate, mean};
use crate::eval::record::{CellFailure, CellResult, Processes};
use crate::hoh::settings::Mode;
use crate::policy::Version;

/// Rewards closer than this are equal: the order of a sum decides no win.
const TIE: f64 = 1e-9;

#[derive(Debug, Serialize)]
pub(crate) struct MatrixSummary {
    version: Version,
    dir: PathBuf,
    /// The reward from which a candidate counts as correct.
    pub(super) pass_at: f64,
    pub(super) arms: Vec<Arm>,
    pub(super) pairs: Vec<Pair>,
    /// The cells whose last candidate scores below an earlier one.
    pub(super) declines: Vec<Decline>,
    /// The tasks that are in no figure: in a cell of theirs, the last candidate failed a grader
    /// that did not meet the processes which its Developer had left.
    pub(super) flagged: BTreeSet<String>,
    pub(super) results: Vec<CellResult>,
    pub failures: Vec<CellFailure>,
    /// The cells that have not run.
    pub pending: Vec<String>,
}

/// One agent in one mode.
#[derive(Debug, Serialize)]
pub(super) struct Arm {
    pub(super) name: String,
    pub(super) agent: String,
    pub(super) mode: Mode,
    pub(super) tasks: usize,
    /// After each loop. A run that stopped early keeps its last reward.
    pub(super) rewards: Vec<Estimate>,
    /// Per task.
    pub(super) tokens: f64,
    pub(super) dominance: Option<f64>,
    pub(super) tester: Option<Confusion>,
}

/// The loop's verdicts against the grader's, one count for each candidate that a Tester judged.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct Confusion {
    pub(super) true_passes: u32,
    pub(super) false_passes: u32,
    pub(super) true_fails: u32,
    pub(super) false_fails: u32,
}

/// The last rewards of two arms, on the tasks that both have.
#[derive(Debug, Serialize)]
pub(super) struct Pair {
    pub(super) arm: String,
    pub(super) baseline: String,
    pub(super) difference: Estimate,
    pub(super) wins: usize,
    pub(super) ties: usize,
    /// The tasks on which the arm is below the baseline.
    pub(super) worse: Vec<String>,
    /// A point is a hundredth of a reward. `None` unless the arm spent more.
    pub(super) points_per_extra_million_tokens: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(super) struct Decline {
    pub(super) cell: String,
    pub(super) best: f64,
    pub(super) last: f64,
}

/// The graded cells of one arm, by task.
struct Group<'a> {
    name: String,
    agent: &'a str,
    mode: Mode,
    tasks: BTreeMap<&'a str, Vec<&'a CellResult>>,
}

impl MatrixSummary {
    pub(in crate::eval) fn new(
        dir: PathBuf,
        results: Vec<CellResult>,
        failures: Vec<CellFailure>,
        pending: Vec<String>,
        pass_at: f64,
    ) -> Self {
        let is_doubtful = |result: &&CellResult| {
            result.loops.last().is_some_and(|last| last.processes == Some(Processes::Lost))
                && result.rewards.last().is_some_and(|reward| *reward < pass_at - TIE)
        };
        // Leaving out only the cells that failed would flatter their arms.
        let flagged: BTreeSet<String> =
            results.iter().filter(is_doubtful).map(|result| result.cell.task.clone()).collect();
        let counted = || results.iter().filter(|result| !flagged.contains(&result.cell.task));
        let groups = Group::all(&Vec::from_iter(counted()));
        let arms = groups.iter().map(|group| group.arm(&groups, pass_at)).collect();
        // Two arms are compared if they differ in one thing.
        let pairs = groups.iter().enumerate().flat_map(|(position, group)| {
            let earlier = groups[..position].iter();
            let alike =
                earlier.filter(|other| other.agent == group.agent || other.mode == group.mode);
            alike.filter_map(|baseline| group.against(baseline))
        });
        let pairs = pairs.collect();
        let declines = counted().filter_map(Decline::of).collect();
        Self {
            version: Version,
            dir,
            pass_at,
            arms,
            pairs,
            declines,
            flagged,
            results,
            failures,
            pending,
        }
    }
}

impl Decline {
    fn of(result: &CellResult) -> Option<Self> {
        let best = result.rewards.iter().copied().reduce(f64::max)?;
        let last = *result.rewards.last()?;
        (best - last > TIE).then(|| Self { cell: result.cell.id(), best, last })
    }
}

impl<'a> Group<'a> {
    /// By agent, and then with the baselines first and the whole method last.
    fn all(results: &[&'a CellResult]) -> Vec<Self> {
        let is_one_agent = results.iter().all(|result| result.cell.agent == results[0].cell.agent);
        let mut groups = BTreeMap::new();
        for &result in results.iter().filter(|result| !result.rewards.is_empty()) {
            let agent = &*result.cell.agent;
            let mode = result.cell.mode;
            let group = groups.entry((agent, mode == Mode::Hoh, mode)).or_insert_with(|| {
                let name = if is_one_agent { mode.to_string() } else { format!("{agent}/{mode}") };
                Self { name, agent, mode, tasks: BTreeMap::new() }
            });
            group.tasks.entry(&result.cell.task).or_default().push(result);
        }
        groups.into_values().collect()
    }

    fn cells(&self) -> impl Iterator<Item = &&CellResult> {
        self.tasks.values().flatten()
    }

    /// A figure's mean over the repeats of a task.
    fn on(&self, task: &str, figure: impl Fn(&CellResult) -> f64) -> Option<f64> {
        mean(self.tasks.get(task)?.iter().map(|result| figure(result)))
    }

    fn reward(&self, task: &str, index: usize) -> Option<f64> {
        self.on(task, |result| result.rewards[index.min(result.rewards.len() - 1)])
    }

    fn tokens(&self, task: &str) -> Option<f64> {
        self.on(task, |result| result.usage.total() as f64)
    }

    /// By how much its last reward on a task exceeds that of `other`.
    fn lead(&self, other: &Self, task: &str) -> Option<f64> {
        let lead = self.reward(task, usize::MAX)? - other.reward(task, usize::MAX)?;
        Some(if lead.abs() > TIE { lead } else { 0.0 })
    }

    fn arm(&self, pool: &[Self], pass_at: f64) -> Arm {
        let loops = self.cells().map(|result| result.rewards.len()).max().unwrap_or(0);
        let after = |index| -> Vec<f64> {
            self.tasks.keys().filter_map(|task| self.reward(task, index)).collect()
        };
        Arm {
            name: self.name.clone(),
            agent: self.agent.into(),
            mode: self.mode,
            tasks: self.tasks.len(),
            rewards: (0..loops).filter_map(|index| Estimate::of(&after(index))).collect(),
            tokens: mean(self.tasks.keys().filter_map(|task| self.tokens(task))).unwrap_or(0.0),
            dominance: self.dominance(pool),
            tester: Some(self.confusion(pass_at)).filter(|counts| *counts != Confusion::default()),
        }
    }

    /// Against every other arm on each task, a win is 1, a tie 0.5 and a loss 0. These are averaged
    /// for each task, then within a domain, then across domains.
    fn dominance(&self, pool: &[Self]) -> Option<f64> {
        let mut domains: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
        for (task, cells) in &self.tasks {
            let others = pool.iter().filter(|other| other.name != self.name);
            let points = others.filter_map(|other| self.lead(other, task)).map(|lead| match lead {
                0.0 => 0.5,
                _ => f64::from(lead > 0.0),
            });
            domains.entry(&cells[0].cell.domain).or_default().extend(mean(points));
        }
        mean(domains.into_values().filter_map(mean))
    }

    fn confusion(&self, pass_at: f64) -> Confusion {
        let mut counts = Confusion::default();
        for (each, reward) in self.cells().flat_map(|cell| cell.loops.iter().zip(&cell.rewards)) {
            match (each.accepted, *reward >= pass_at - TIE) {
                (Some(true), true) => counts.true_passes += 1,
                (Some(true), false) => counts.false_passes += 1,
                (Some(false), false) => counts.true_fails += 1,
                (Some(false), true) => counts.false_fails += 1,
                (None, _) => {}
            }
        }
        counts
    }

    fn against(&self, baseline: &Self) -> Option<Pair> {
        let shared = self.tasks.keys().filter_map(|&task| Some((task, self.lead(baseline, task)?)));
        let (tasks, leads): (Vec<&str>, Vec<f64>) = shared.unzip();
        let difference = Estimate::of(&leads)?;
        let extra = mean(tasks.iter().filter_map(|t| Some(self.tokens(t)? - baseline.tokens(t)?)))?;
        let lost = tasks.iter().zip(&leads).filter(|(_, lead)| **lead < 0.0);
        Some(Pair {
            arm: self.name.clone(),
            baseline: baseline.name.clone(),
            difference,
            wins: leads.iter().filter(|lead| **lead > 0.0).count(),
            ties: leads.iter().filter(|lead| **lead == 0.0).count(),
            worse: lost.map(|(task, _)| (*task).into()).collect(),
            points_per_extra_million_tokens: (extra > 0.0).then(|| difference.mean * 1e8 / extra),
        })
    }
}
