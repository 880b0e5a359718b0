//! What the journal holds. Everything else about a run is a fold over these records.
//!
//! A record belongs to the loop that was opened last, and to that loop's last round.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Config;
use super::answer::{Assessment, Errors, ExecutionRecord, GiveUp, Plan, Severity};
use super::command_run::CommandRun;
use super::settings::Settings;
use crate::audit::{Time, Violation};
use crate::harness::{AgentRole, Usage};
use crate::policy::{Version, words};
use crate::proof::{CodeList, Control, Reaction, Trials};
use crate::store::CandidateId;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    Started(Start),
    Resumed {
        settings: Settings,
        /// The run's copy of the spec, which the user may have edited.
        spec: String,
        /// For the next Planner.
        note: Option<String>,
    },
    Opened {
        index: u32,
        /// The candidate that replaces the workspace first.
        origin: Option<StartingPoint>,
    },
    /// The workspace as it was before it was replaced.
    Saved {
        candidate: CandidateId,
    },
    Restored,
    Called(Box<CallRecord>),
    Planned(Planned),
    Baseline(Baseline),
    /// The Developer left something that no candidate can hold, and is asked once to remove it.
    Unfrozen {
        cause: String,
    },
    Frozen(FreezeRecord),
    Checked {
        checks: Vec<CheckResult>,
    },
    Replayed(Replay),
    Judged(Judgement),
    Tried(Trials),
    Concluded(Decision),
    /// The Developer gets another round in this loop.
    Repairing,
    Closed(Closing),
    Stopped(Stop),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Start {
    pub version: Version,
    pub workspace: PathBuf,
    /// Who plays each role, such as "codex (gpt-5.5)".
    pub agents: BTreeMap<AgentRole, String>,
    /// The run's copy of the spec. Its name holds its digest.
    pub spec: String,
    /// The workspace before the first loop.
    pub initial: CandidateId,
    /// The image before the first loop, where candidates are whole machines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    pub settings: Settings,
    pub note: Option<String>,
}

impl Start {
    pub(super) fn new(
        config: &Config,
        initial: CandidateId,
        spec: String,
        note: Option<String>,
    ) -> crate::Result<Self> {
        let agents =
            config.roles().iter().map(|role| (*role, config.role(*role).agent.to_string()));
        let workspace = config.real_workspace()?;
        let settings = config.settings.clone();
        Ok(Self {
            version: Version,
            workspace,
            agents: agents.collect(),
            spec,
            initial,
            snapshot: config.machines.as_ref().map(|machines| machines.first.clone()),
            settings,
            note,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartingPoint {
    /// The loop that made the candidate, or `None` for the initial workspace.
    pub index: Option<u32>,
    pub candidate: CandidateId,
}

/// One call of a role's agent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    pub role: AgentRole,
    pub started: Time,
    pub duration_ms: u64,
    pub usage: Usage,
    pub answer: Answer,
    /// The folder, in the run's, with the prompt, message, transcript, report and evidence.
    pub folder: String,
    /// The first few. The report has the rest.
    pub violations: Vec<Violation>,
    /// The paths in the candidate that a Tester tried to change.
    pub tampering: Vec<String>,
    /// The candidate differed after the Tester had run.
    pub void: bool,
    pub evidence: Option<Evidence>,
    /// The machine as a Developer left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Whether processes still ran in that machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_processes: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Plan(Plan),
    Summary(String),
    GaveUp {
        summary: String,
        give_up: GiveUp,
    },
    Assessment(Assessment),
    /// The agent failed, or its message is not an answer.
    Invalid(Errors),
    /// Something other than the agent ended the call. It is no result, and a resume repeats it.
    Aborted(String),
}

/// What a Tester left in its evidence folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The frozen copy, in the run's folder.
    pub folder: String,
    pub files: Vec<EvidenceFile>,
    /// What was not collected, and why.
    pub skipped: Vec<(String, String)>,
}

impl Evidence {
    /// The same for folders that hold the same files.
    pub(super) fn digest(&self) -> String {
        crate::audit::digest(serde_json::json!(self.files).to_string())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EvidenceFile {
    /// Starts at the evidence folder.
    pub path: String,
    pub sha256: String,
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Planned {
    pub plan: Plan,
    pub source: PlanSource,
}

words! {
    pub(crate) enum PlanSource {
        Planner = "planner",
        /// The Planner gave no valid answer, so the scaffold stands.
        Fallback = "fallback",
        /// The first loop's, in the mode `no-plan-update`.
        Reused = "reused",
    }
}

/// The workspace, and the checks on it, before the Developer starts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub candidate: CandidateId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    pub checks: Vec<CheckResult>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FreezeRecord {
    pub candidate: CandidateId,
    /// The machine whose workdir that is. The two together are what is judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// How many paths differ from the baseline.
    pub changed: usize,
    /// Changes that can make tests pass without making the project better.
    pub suspect: Vec<String>,
    /// What a control will disable. It is empty if no source changed.
    #[serde(default)]
    pub changed_code: CodeList,
}

/// The check that stands for the policy's `build`. No check of the user's can have this name.
pub(crate) const BUILD: &str = "(build)";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckResult {
    pub id: String,
    #[serde(flatten)]
    pub command: CommandRun,
    /// The hash of a hidden check's directory. The output of such a check is only in the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<CandidateId>,
}

impl CheckResult {
    /// Its name among claims and issues. No claim's own id has a `:`.
    pub(crate) fn claim_id(&self) -> String {
        format!("check:{}", self.id)
    }
}

/// What became of the claims that earlier candidates had witnessed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replay {
    pub held: Vec<String>,
    /// Failed, then passed.
    pub flaky: Vec<ReplayFailure>,
    pub regressions: Vec<ReplayFailure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplayFailure {
    pub claim_id: String,
    pub claim: String,
    /// The loop in which it began to fail.
    pub since: u32,
    #[serde(flatten)]
    pub command: CommandRun,
    /// If it passes with today's tests: the files whose tests or settings have changed.
    #[serde(default)]
    pub changed_tests: Vec<String>,
}

impl ReplayFailure {
    pub(crate) fn describe(&self) -> String {
        let failure = self.command.describe();
        match &self.changed_tests[..] {
            [] => failure,
            files => format!(
                "it passes only with today's {}; with the earlier tests {failure}",
                files.join(", ")
            ),
        }
    }
}

/// The Tester's claims as Coldroom judged them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Judgement {
    pub verified: Vec<Verified>,
    pub gaps: Vec<Gap>,
    /// The checks that fail on the control.
    #[serde(default)]
    pub proven_checks: Vec<String>,
    /// Absent if the run asked for no proof.
    #[serde(default)]
    pub control: Option<Control>,
}

impl Judgement {
    pub(crate) fn is_proven(&self) -> bool {
        !self.proven_checks.is_empty() || self.verified.iter().any(|claim| claim.proven)
    }

    /// A command may notice the control for a claim that does not stand, and an earlier answer's
    /// claim may stand in a repaired one. The result follows the claims.
    pub(super) fn set_control(&mut self, control: Option<Control>) {
        let is_proven = self.is_proven();
        self.control = control.map(|control| {
            let result =
                if is_proven { Reaction::Noticed } else { control.result.min(Reaction::Unnoticed) };
            Control { result, ..control }
        });
    }
}

/// A claim with its records, whose paths start at `evidence`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub claim_id: String,
    pub claim: String,
    pub records: Vec<ExecutionRecord>,
    /// The cited files that were collected.
    pub files: Vec<EvidenceFile>,
    /// The frozen evidence folder, in the run's folder.
    pub evidence: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verified {
    #[serde(flatten)]
    pub finding: Finding,
    pub proof: Proof,
    /// It is witnessed, and one of its commands fails on the control.
    #[serde(default)]
    pub proven: bool,
}

words! {
    pub(crate) enum Proof {
        /// Its commands exited 0 on this candidate when Coldroom ran them.
        Witnessed = "witnessed",
        /// The Tester's word, and a file.
        Attested = "attested",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gap {
    #[serde(flatten)]
    pub finding: Finding,
    pub severity: Severity,
    /// Why a claim that the Tester gave as verified does not stand.
    pub rejected: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub accepted: bool,
    /// Why not.
    pub reasons: Vec<String>,
    #[serde(default)]
    pub rule: Rule,
}

words! {
    /// What a verdict was judged by.
    #[derive(Default)]
    pub(crate) enum Rule {
        /// A witnessed claim, no blocking gap of this Tester's, and replay with today's tests.
        #[default]
        Release010 = "0.1.0",
        /// A witnessed claim, no open issue that blocks, and pinned replay.
        Witnessed = "witnessed",
        /// All that, and a claim or a check that fails on a control.
        Proven = "proven",
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Closing {
    /// In the run's folder.
    pub receipt: String,
    /// The candidate's commit on the configured branch.
    pub commit: Option<String>,
}

/// Why a run is not going on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", content = "detail", rename_all = "snake_case")]
pub(crate) enum Stop {
    /// It has run all its loops.
    Loops,
    /// The Planner said that the spec is met.
    Done,
    NoProgress,
    /// This budget is spent.
    Budget(BudgetKind),
    /// Coldroom, or the model's provider, refused or failed.
    Failed(String),
}

words! {
    pub(crate) enum BudgetKind {
        Tokens = "tokens",
        Calls = "calls",
        Time = "time",
    }
}

impl std::fmt::Display for Stop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Loops => f.write_str("all loops have run"),
            Self::Done => f.write_str("the Planner says that the spec is met"),
            Self::NoProgress => f.write_str("too many loops without progress"),
            Self::Budget(kind) => write!(f, "the budget of {kind} is spent"),
            Self::Failed(cause) => write!(f, "failed: {}", crate::text::printable_lines(cause)),
        }
    }
}
