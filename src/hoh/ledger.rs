//! The issues of a run, and the claims that stand.

use std::collections::BTreeMap;

use serde::Serialize;

use super::answer::{GiveUp, Retirement, Severity};
use super::excerpt;
use super::record::{CheckResult, Evidence, Gap, Judgement, Proof, Replay, Rule, Verified};
use crate::policy::words;
use crate::store::CandidateId;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Ledger {
    /// In the order of their numbers.
    pub issues: Vec<Issue>,
    /// The verified claims that have not been retired, by id.
    pub claims: BTreeMap<String, TrackedClaim>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Issue {
    /// From 1. It never changes, also when the issue is reopened.
    pub number: usize,
    /// `check:ID` for a check.
    pub claim_id: String,
    pub claim: String,
    pub severity: Severity,
    pub status: IssueStatus,
    pub cause: Cause,
    /// What was seen last.
    pub detail: String,
    pub first_seen: u32,
    pub last_seen: u32,
    pub reopened: u32,
    pub history: Vec<Transition>,
    /// The id of the check that failed, if the issue is about one.
    #[serde(skip)]
    check: Option<String>,
    /// A Tester saw the gap while the replayed commands passed, so they cannot close it.
    #[serde(skip)]
    beyond_replay: bool,
}

words! {
    pub(crate) enum IssueStatus {
        Open = "open",
        Closed = "closed",
        Retired = "retired",
    }
}

words! {
    pub(crate) enum Cause {
        /// The Tester reported it.
        Gap = "gap",
        /// The Tester gave the claim as verified, and its records did not stand.
        Unproven = "unproven",
        Regression = "regression",
        Check = "check",
        /// The Developer gave up.
        Developer = "developer",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) struct Transition {
    #[serde(rename = "loop")]
    pub index: u32,
    pub change: IssueChange,
}

words! {
    pub(crate) enum IssueChange {
        Opened = "opened",
        Closed = "closed",
        Reopened = "reopened",
        Retired = "retired",
    }
}

/// A claim that was verified once.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct TrackedClaim {
    pub claim: String,
    pub proof: Proof,
    /// The loop that verified it first.
    pub since: u32,
    /// The first witness and the latest. The first stays, so a weaker one cannot displace it.
    pub witnesses: Vec<Witness>,
    /// The loop since which its replay fails.
    pub regressed: Option<u32>,
}

/// Commands that passed, and the evidence folder that they had.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Witness {
    pub commands: Vec<String>,
    pub evidence: String,
    /// Of the files in that folder, if the run recorded them.
    #[serde(skip)]
    pub evidence_digest: Option<String>,
    /// Where they passed. Replay takes its tests.
    #[serde(skip)]
    pub candidate: Option<CandidateId>,
    #[serde(rename = "loop")]
    pub index: u32,
}

impl Issue {
    pub(crate) fn is_open(&self) -> bool {
        self.status == IssueStatus::Open
    }

    fn change_status(&mut self, index: u32, change: IssueChange) {
        self.status = match change {
            IssueChange::Opened | IssueChange::Reopened => IssueStatus::Open,
            IssueChange::Closed => IssueStatus::Closed,
            IssueChange::Retired => IssueStatus::Retired,
        };
        self.reopened += u32::from(change == IssueChange::Reopened);
        self.beyond_replay = false;
        self.history.push(Transition { index, change });
    }
}

/// A fault, as one loop saw it.
struct Observation<'a> {
    claim_id: &'a str,
    claim: &'a str,
    severity: Severity,
    cause: Cause,
    detail: String,
}

/// Everything that is known about one candidate.
pub(super) struct RoundResults<'a> {
    pub rule: Rule,
    pub candidate: Option<CandidateId>,
    pub give_up: Option<&'a GiveUp>,
    pub checks: &'a [CheckResult],
    pub replay: &'a Replay,
    pub judgement: &'a Judgement,
    /// What each of the Tester's calls left.
    pub evidence: &'a [&'a Evidence],
}

impl Ledger {
    pub(crate) fn open_issues(&self) -> impl Iterator<Item = &Issue> {
        self.issues.iter().filter(|issue| issue.is_open())
    }

    /// The open issues that no candidate is accepted with.
    pub(crate) fn blocking_issues(&self) -> impl Iterator<Item = &Issue> {
        self.open_issues().filter(|issue| issue.severity.blocks())
    }

    /// Whether the Planner can retire this claim. A check is the user's.
    pub(crate) fn can_retire(&self, claim_id: &str) -> bool {
        self.claims.contains_key(claim_id)
            || self.open_issues().any(|i| i.claim_id == claim_id && i.cause != Cause::Check)
    }

    pub(super) fn retire(&mut self, index: u32, Retirement { claim_id, reason }: &Retirement) {
        self.claims.remove(claim_id);
        if let Some(issue) = self.open_issue(claim_id) {
            issue.change_status(index, IssueChange::Retired);
            issue.detail.clone_from(reason);
        }
    }

    /// Forgets what was verified after loop `kept`, whose candidate loop `index` goes on from.
    /// What only an abandoned candidate did has not regressed, and is not mended either.
    pub(super) fn roll_back(&mut self, index: u32, kept: u32) {
        self.claims.retain(|_, tracked| {
            tracked.witnesses.retain(|witness| witness.index <= kept);
            if tracked.witnesses.is_empty() {
                tracked.proof = Proof::Attested;
                tracked.regressed = None;
            }
            tracked.since <= kept
        });
        for issue in &mut self.issues {
            let then = issue.history.iter().rfind(|transition| transition.index <= kept);
            let was_open = then
                .is_some_and(|t| matches!(t.change, IssueChange::Opened | IssueChange::Reopened));
            if was_open && issue.status == IssueStatus::Closed {
                issue.change_status(index, IssueChange::Reopened);
            }
        }
    }

    /// Retires the issues of checks that the user has since removed.
    pub(super) fn drop_checks(&mut self, index: u32, kept: impl Fn(&str) -> bool) {
        for issue in self.issues.iter_mut().filter(|issue| issue.is_open()) {
            if issue.check.as_deref().is_some_and(|id| !kept(id)) {
                issue.change_status(index, IssueChange::Retired);
                issue.detail = "the check was removed from the configuration".into();
            }
        }
    }

    pub(super) fn enter(&mut self, index: u32, results: &RoundResults) {
        let RoundResults { checks, replay, judgement, give_up, .. } = *results;
        for check @ CheckResult { id, command, hidden } in checks {
            let claim_id = &check.claim_id();
            let claim = &format!("the check {id} passes");
            if command.passed() {
                self.close(index, claim_id);
            } else {
                let severity = Severity::Blocker;
                let cause = Cause::Check;
                let detail = match hidden {
                    Some(_) => "It is hidden, and tests what the spec asks for.".into(),
                    None => with_output(command.describe(), &command.output),
                };
                let observation = Observation { claim_id, claim, severity, cause, detail };
                self.observe(index, observation).check = Some(id.clone());
            }
        }
        for claim_id in &replay.held {
            let mended = self.claims.get_mut(claim_id).and_then(|claim| claim.regressed.take());
            let disputed = judgement.gaps.iter().any(|gap| gap.finding.claim_id == *claim_id)
                || self.open_issue(claim_id).is_some_and(|issue| issue.beyond_replay);
            if mended.is_some() && !disputed {
                self.close(index, claim_id);
            }
        }
        for gap in &judgement.gaps {
            self.enter_gap(index, gap, results);
        }
        // After the gaps, so that a Tester's `note` cannot play a regression down.
        for regression in &replay.regressions {
            let claim_id = &regression.claim_id;
            let claim = &regression.claim;
            if let Some(tracked) = self.claims.get_mut(claim_id) {
                tracked.regressed = Some(regression.since);
            }
            let reported = judgement.gaps.iter().find(|gap| gap.finding.claim_id == *claim_id);
            let severity = reported.map_or(Severity::Major, |g| g.severity.max(Severity::Major));
            let cause = Cause::Regression;
            let detail = with_output(regression.describe(), &regression.command.output);
            self.observe(index, Observation { claim_id, claim, severity, cause, detail });
        }
        for verified in &judgement.verified {
            self.enter_verified(index, verified, results);
        }
        // Last, so that this loop's Tester cannot close what no Planner has seen.
        if let Some(GiveUp { because, reason }) = give_up {
            let claim_id = &format!("gave-up-{index}");
            let claim = &format!("the Developer says that {}", because.in_words());
            let severity = Severity::Major;
            let cause = Cause::Developer;
            let detail = reason.clone();
            self.observe(index, Observation { claim_id, claim, severity, cause, detail });
        }
    }

    fn enter_gap(&mut self, index: u32, gap: &Gap, results: &RoundResults) {
        let RoundResults { rule, replay, .. } = *results;
        let claim_id = &gap.finding.claim_id;
        let claim = &gap.finding.claim;
        let (cause, detail) = match &gap.rejected {
            Some(reason) => (Cause::Unproven, reason.clone()),
            None => (Cause::Gap, observations(gap)),
        };
        // A Tester cannot get an issue out of the way by calling it minor.
        let earlier = self.open_issue(claim_id).map(|issue| issue.severity);
        let stays = earlier.is_some_and(Severity::blocks) && rule != Rule::Release010;
        let severity = if stays { gap.severity.max(Severity::Major) } else { gap.severity };
        let observation = Observation { claim_id, claim, severity, cause, detail };
        self.observe(index, observation).beyond_replay |= replay.held.contains(claim_id);
        if self.claims.get(claim_id).is_some_and(|tracked| tracked.witnesses.is_empty()) {
            self.claims.remove(claim_id);
        }
    }

    fn enter_verified(&mut self, index: u32, verified: &Verified, results: &RoundResults) {
        let Verified { finding, proof, .. } = verified;
        let RoundResults { rule, candidate, evidence, .. } = *results;
        let evidence_digest =
            evidence.iter().find(|it| it.folder == finding.evidence).map(|it| it.digest());
        self.close(index, &finding.claim_id);
        let tracked = self.claims.entry(finding.claim_id.clone()).or_insert_with(|| TrackedClaim {
            claim: finding.claim.clone(),
            proof: *proof,
            since: index,
            witnesses: Vec::new(),
            regressed: None,
        });
        if *proof == Proof::Witnessed {
            let commands: Vec<_> = finding.records.iter().filter_map(|r| r.run.clone()).collect();
            // The same commands may run other scripts when the evidence folder holds other files.
            // And they run other tests on another candidate, where replay is pinned.
            let is_known = tracked.witnesses.iter().any(|known| {
                known.commands == commands
                    && known.evidence_digest == evidence_digest
                    && (rule == Rule::Release010 || known.candidate == candidate)
            });
            if !is_known {
                tracked.witnesses.truncate(1);
                let evidence = finding.evidence.clone();
                tracked.witnesses.push(Witness {
                    commands,
                    evidence,
                    evidence_digest,
                    candidate,
                    index,
                });
            }
            tracked.proof = Proof::Witnessed;
        }
    }

    fn open_issue(&mut self, claim_id: &str) -> Option<&mut Issue> {
        self.issues.iter_mut().find(|issue| issue.claim_id == claim_id && issue.is_open())
    }

    fn close(&mut self, index: u32, claim_id: &str) {
        if let Some(issue) = self.open_issue(claim_id) {
            issue.change_status(index, IssueChange::Closed);
        }
    }

    fn observe(&mut self, index: u32, observation: Observation) -> &mut Issue {
        let Observation { claim_id, claim, severity, cause, detail } = observation;
        let known = self.issues.iter().position(|issue| issue.claim_id == claim_id);
        let at = known.unwrap_or(self.issues.len());
        if known.is_none() {
            self.issues.push(Issue {
                number: at + 1,
                claim_id: claim_id.into(),
                claim: String::new(),
                severity,
                status: IssueStatus::Open,
                cause,
                detail: String::new(),
                first_seen: index,
                last_seen: index,
                reopened: 0,
                history: vec![Transition { index, change: IssueChange::Opened }],
                check: None,
                beyond_replay: false,
            });
        }
        let issue = &mut self.issues[at];
        if !issue.is_open() {
            issue.change_status(index, IssueChange::Reopened);
        }
        issue.claim = claim.into();
        issue.severity = severity;
        issue.cause = cause;
        issue.detail = detail;
        issue.last_seen = index;
        issue
    }
}

fn with_output(failure: String, output: &str) -> String {
    format!("{failure}\n{output}").trim_end().into()
}

fn observations(gap: &Gap) -> String {
    let lines = gap.finding.records.iter().map(|record| match &record.run {
        Some(run) => format!("`{run}`: {}", record.observation),
        None => record.observation.clone(),
    });
    excerpt::head(&lines.collect::<Vec<_>>().join("\n"), 4000)
}
