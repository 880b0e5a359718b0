//! The part of a report that only a Tester has.

use schemars::JsonSchema;
use serde::Serialize;

use super::{Outcome, Verdict};
use crate::proof::ProofReport;
use crate::store::CandidateId;

/// What `qa` adds to a report.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct QaReport {
    #[schemars(with = "String")]
    pub(crate) candidate: CandidateId,
    #[schemars(with = "String")]
    pub(crate) hash_before: CandidateId,
    #[schemars(with = "String")]
    pub(crate) hash_after: CandidateId,
    pub(crate) verdict: Verdict,
    /// The paths whose change voided the verdict.
    pub(crate) changed: Vec<String>,
    /// Whether this was the weaker mode, in which the Tester could write in the tree.
    pub(crate) overlay: bool,
    pub(crate) build: Option<BuildReport>,
    /// With a base: whether the command passed, and failed on a control.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) proven: Option<bool>,
    /// With a base, if the command passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) proof: Option<ProofReport>,
}

impl QaReport {
    /// The candidate that was tested.
    pub fn candidate(&self) -> CandidateId {
        self.candidate
    }

    /// The hash of its files before the command.
    pub fn hash_before(&self) -> CandidateId {
        self.hash_before
    }

    /// The hash of its files after the command.
    pub fn hash_after(&self) -> CandidateId {
        self.hash_after
    }

    /// What the command says of the candidate.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The paths whose change voided the verdict.
    pub fn changed(&self) -> &[String] {
        &self.changed
    }

    /// Whether this was the weaker mode, in which the Tester could write in the tree.
    pub fn overlay(&self) -> bool {
        self.overlay
    }

    /// The policy's `build`, if it had one.
    pub fn build(&self) -> Option<&BuildReport> {
        self.build.as_ref()
    }

    /// What the comparison with a [base](crate::Qa::base) showed, if the command passed.
    pub fn proof(&self) -> Option<&ProofReport> {
        self.proof.as_ref()
    }
}

/// The build that ran before a Tester's command.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[schemars(rename = "Build")]
#[non_exhaustive]
pub struct BuildReport {
    pub(crate) command: String,
    pub(crate) outcome: Outcome,
    /// The hash of what it added, if it succeeded.
    #[serde(rename = "layer")]
    #[schemars(with = "Option<String>")]
    pub(crate) additions: Option<CandidateId>,
}

impl BuildReport {
    /// The shell command.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// How it ended.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// The hash of what it added, if it succeeded.
    pub fn additions(&self) -> Option<CandidateId> {
        self.additions
    }
}
