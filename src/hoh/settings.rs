//! The settings that steer the rules. The journal records them, so it can be read without the
//! configuration.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::units::HumanDuration;
use crate::policy::words;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub mode: Mode,
    pub loops: u32,
    /// The file's `loops`, where a flag replaced it.
    pub loops_in_file: Option<u32>,
    /// Further Developer and Tester rounds inside a loop whose candidate was not accepted.
    pub repair_rounds: u32,
    /// Stop after this many loops in a row without progress.
    pub patience: Option<u32>,
    pub continue_from: ContinueFrom,
    /// A claim that cites only files is a gap.
    pub require_witnessed: bool,
    /// Acceptance needs a claim or a check that fails on a control. Release 0.1.0 had no controls.
    #[serde(default)]
    pub require_proven: bool,
    pub budget: Budget,
    pub checks: Vec<Check>,
}

impl Settings {
    /// Applies `--loops`. Without the flag, a resumed run keeps the one that it was given, unless
    /// the file's `loops` has changed since.
    pub(crate) fn override_loops(&mut self, flag: Option<u32>, resumed: Option<&Self>) {
        let earlier = resumed.filter(|earlier| earlier.loops_in_file == Some(self.loops));
        if let Some(loops) = flag.or(earlier.map(|earlier| earlier.loops)) {
            self.loops_in_file = Some(std::mem::replace(&mut self.loops, loops));
        }
    }

    /// Whether candidates get controls.
    pub(crate) fn asks_for_proof(&self) -> bool {
        self.require_proven && self.mode.has_roles()
    }

    /// How many loops the run has at most.
    pub(crate) fn last_loop(&self) -> u32 {
        if self.mode == Mode::Vanilla { 1 } else { self.loops }
    }
}

words! {
    /// The whole method, a baseline to compare it with, or the method with one part cut out.
    #[derive(Default)]
    pub(crate) enum Mode {
        /// Planner, Developer and Tester in every loop.
        #[default]
        Hoh = "hoh",
        /// One Developer call.
        Vanilla = "vanilla",
        /// One Developer call in each loop, told only to continue.
        Continuation = "continuation",
        /// The first plan is used in every loop.
        NoPlanUpdate = "no-plan-update",
        /// Neither the Planner nor the Developer sees what the Tester found.
        NoEvidence = "no-evidence",
        /// Each loop starts from the initial workspace.
        NoWarmStart = "no-warm-start",
    }
}

impl Mode {
    /// Whether there is a Planner and a Tester.
    pub(crate) fn has_roles(self) -> bool {
        !matches!(self, Self::Vanilla | Self::Continuation)
    }

    /// Whether the Tester's findings reach the Planner and the Developer.
    pub(crate) fn shares_evidence(self) -> bool {
        matches!(self, Self::Hoh | Self::NoWarmStart)
    }
}

words! {
    /// Which candidate the next loop builds on.
    #[derive(Default)]
    pub(crate) enum ContinueFrom {
        /// The one that the last loop made.
        #[default]
        Latest = "latest",
        /// The best so far.
        Best = "best",
    }
}

/// What a whole run may spend, resumes included.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Budget {
    /// Input and output tokens.
    pub tokens: Option<u64>,
    /// Calls of any role, repair requests included.
    pub calls: Option<u32>,
    /// Time spent running, such as "8h".
    pub time: Option<HumanDuration>,
}

/// A command of the user's that every accepted candidate passes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Check {
    /// The check's name in reports.
    pub id: String,
    /// Run by `sh -c`, in a fresh Tester sandbox.
    pub run: String,
    /// Replaces `check_timeout` for this check.
    pub timeout: Option<HumanDuration>,
    /// A directory outside the project that only this check sees, as $COLDROOM_HIDDEN. The roles
    /// learn only whether the check passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<PathBuf>,
}
