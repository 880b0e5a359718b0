//! What a results folder holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::harness::Usage;
use crate::hoh::settings::Mode;
use crate::policy::{Version, words};
use crate::store::CandidateId;

/// `matrix.json`.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct MatrixFile {
    pub version: Version,
    pub cells: Vec<Cell>,
}

/// One run of one agent on one task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cell {
    pub task: String,
    pub domain: String,
    pub agent: String,
    pub mode: Mode,
    /// From 1.
    pub repeat: u32,
    /// A digest of the task and the configuration. Results of unlike ones are never mixed.
    pub inputs: String,
}

impl Cell {
    /// Its name, which is also its folder.
    pub(crate) fn id(&self) -> String {
        format!("{}/{}/{}/{}", self.task, self.agent, self.mode, self.repeat)
    }
}

/// `result.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CellResult {
    pub version: Version,
    #[serde(flatten)]
    pub cell: Cell,
    /// The loop's run, in the store of the machine that ran it.
    pub run: String,
    /// One for each of `loops`, or none if the task has no grader.
    pub rewards: Vec<f64>,
    pub loops: Vec<Graded>,
    pub usage: Usage,
    pub seconds: f64,
    /// Why the run ended.
    pub stop: String,
}

/// One loop's candidate.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Graded {
    pub candidate: CandidateId,
    /// The digest of the machine whose workdir that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Present if the Developer left processes running in a machine that the tests share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub processes: Option<Processes>,
    /// `None` where no Tester judged it.
    pub accepted: Option<bool>,
    /// Those of this loop alone.
    pub tokens: u64,
    pub metrics: BTreeMap<String, f64>,
    /// The score's receipt, or the submission. It starts at the results folder.
    pub file: String,
}

words! {
    /// What became of the processes that a Developer left.
    pub(crate) enum Processes {
        /// The tests ran beside them.
        Live = "live",
        /// The tests ran on a fork, which has only the files.
        Lost = "lost",
    }
}

/// `failure.json`. Such a cell is in no figure.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CellFailure {
    pub version: Version,
    #[serde(flatten)]
    pub cell: Cell,
    pub error: String,
    /// Whether trying again could help.
    pub transient: bool,
}
