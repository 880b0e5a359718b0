//! The JSON document of `loop --json` and `status --json`.

use std::path::Path;

use serde::Serialize;

use super::answer::{GiveUp, Retirement};
use super::ledger::Issue;
use super::record::{CheckResult, Gap, PlanSource, ReplayFailure, Rule, Stop, Verified};
use super::rules::decision;
use super::run::Run;
use super::settings::Mode;
use super::state::{Loop, Round};
use crate::harness::Usage;
use crate::policy::Version;
use crate::proof::{Control, Trials};
use crate::store::CandidateId;

#[derive(Debug, Serialize)]
pub(crate) struct RunSummary<'a> {
    pub version: Version,
    pub run: &'a str,
    pub dir: &'a Path,
    pub workspace: &'a Path,
    pub mode: Mode,
    /// Whether the last candidate is.
    pub accepted: bool,
    /// The index of the loop with the best candidate.
    pub best: Option<u32>,
    /// `None` while it runs, and after a kill.
    pub stop: Option<&'a Stop>,
    /// The loops that have a candidate.
    pub loops: Vec<LoopSummary<'a>>,
    pub issues: &'a [Issue],
    pub usage: Usage,
    pub calls: u32,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct LoopSummary<'a> {
    pub index: u32,
    pub name: String,
    pub candidate: CandidateId,
    /// The digest of the machine whose workdir the candidate is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<&'a String>,
    pub accepted: bool,
    /// Why it is not accepted.
    pub reasons: Vec<&'a str>,
    /// What it was judged by, once it is.
    pub rule: Option<Rule>,
    pub retired: &'a [Retirement],
    pub give_up: Option<&'a GiveUp>,
    pub plan: Option<PlanSource>,
    pub rounds: usize,
    pub checks: &'a [CheckResult],
    pub verified: &'a [Verified],
    pub gaps: &'a [Gap],
    pub proven_checks: &'a [String],
    pub control: Option<&'a Control>,
    pub trials: Option<&'a Trials>,
    /// The earlier claims whose replay passed.
    pub held: &'a [String],
    pub flaky: &'a [ReplayFailure],
    pub regressions: &'a [ReplayFailure],
    /// The paths in the candidate that the Tester tried to change.
    pub tampering: Vec<String>,
    pub receipt: Option<&'a str>,
    pub commit: Option<&'a str>,
    pub usage: Usage,
}

impl Run {
    pub(crate) fn summary(&self) -> RunSummary<'_> {
        let state = &self.state;
        RunSummary {
            version: Version,
            run: &self.name,
            dir: &self.dir,
            workspace: &state.start.workspace,
            mode: state.settings.mode,
            accepted: state.accepted(),
            best: decision::best(state).map(|best| best.index),
            stop: state.stop.as_ref(),
            loops: state
                .results()
                .filter_map(|(each, round)| LoopSummary::of(each, round))
                .collect(),
            issues: &state.ledger.issues,
            usage: state.usage,
            calls: state.calls,
            seconds: state.elapsed.as_secs_f64(),
        }
    }
}

impl<'a> LoopSummary<'a> {
    pub(crate) fn of(each: &'a Loop, round: &'a Round) -> Option<Self> {
        let judgement = round.judgement.as_ref();
        let replay = round.replay.as_ref();
        Some(Self {
            index: each.index,
            name: each.name()?,
            candidate: round.candidate()?,
            snapshot: round.snapshot(),
            accepted: round.accepted(),
            reasons: match &round.decision {
                Some(decision) => decision.reasons.iter().map(String::as_str).collect(),
                None => vec!["it has not been judged yet"],
            },
            rule: round.decision.as_ref().map(|decision| decision.rule),
            retired: each.planned.as_ref().map_or(&[], |planned| &planned.plan.retire),
            give_up: round.give_up(),
            plan: each.planned.as_ref().map(|planned| planned.source),
            rounds: each.rounds.len(),
            checks: round.checks.as_deref().unwrap_or_default(),
            verified: judgement.map_or(&[], |judgement| &judgement.verified),
            gaps: judgement.map_or(&[], |judgement| &judgement.gaps),
            proven_checks: judgement.map_or(&[], |judgement| &judgement.proven_checks),
            control: judgement.and_then(|judgement| judgement.control.as_ref()),
            trials: round.trials.as_ref(),
            held: replay.map_or(&[], |replay| &replay.held),
            flaky: replay.map_or(&[], |replay| &replay.flaky),
            regressions: replay.map_or(&[], |replay| &replay.regressions),
            tampering: round.tampering(),
            receipt: each.closing.as_ref().map(|closing| &*closing.receipt),
            commit: each.closing.as_ref().and_then(|closing| closing.commit.as_deref()),
            usage: each.usage,
        })
    }
}
