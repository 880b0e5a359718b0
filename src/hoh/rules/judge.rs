//! Turns what the Tester says into what stands.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::decision;
use crate::harness::EVIDENCE;
use crate::hoh::answer::{Assessment, Claim};
use crate::hoh::command_run::CommandRun;
use crate::hoh::ledger::TrackedClaim;
use crate::hoh::record::{
    Answer, Evidence, EvidenceFile, Finding, Gap, Judgement, Proof, Replay, ReplayFailure, Verified,
};
use crate::hoh::state::Round;

/// What Coldroom saw when it ran one cited command.
#[derive(Debug, Clone)]
pub(crate) struct CitedCommand {
    pub command: CommandRun,
    pub passes_on_empty: bool,
    pub fails_on_control: bool,
}

pub(crate) struct ClaimJudge<'a> {
    pub evidence: &'a Evidence,
    /// By command.
    pub seen: &'a BTreeMap<&'a str, CitedCommand>,
    pub replay: &'a Replay,
    pub require_witnessed: bool,
}

impl ClaimJudge<'_> {
    /// `earlier` is the judgement of the answer that this one repairs. What it found stays unless
    /// the new answer speaks of the same claim, so a failed claim cannot be hidden by dropping it.
    pub(crate) fn judge(&self, answer: &Assessment, earlier: Option<&Judgement>) -> Judgement {
        let mut judgement = earlier.cloned().unwrap_or_default();
        let claims = || answer.verified_records.iter().chain(&answer.gap_records);
        let unmentioned = |old: &Finding| claims().all(|claim| claim.claim_id != old.claim_id);
        judgement.verified.retain(|old| unmentioned(&old.finding));
        judgement.gaps.retain(|old| unmentioned(&old.finding));

        for claim in &answer.verified_records {
            let finding = self.finding(claim);
            match self.proof(claim) {
                Ok(proof) => {
                    let proven = claim.commands().any(|run| self.seen[run].fails_on_control);
                    judgement.verified.push(Verified { finding, proof, proven });
                }
                Err(reason) => judgement.gaps.push(Gap {
                    finding,
                    severity: Default::default(),
                    rejected: Some(reason),
                }),
            }
        }
        judgement.gaps.extend(answer.gap_records.iter().map(|claim| Gap {
            finding: self.finding(claim),
            severity: claim.severity.unwrap_or_default(),
            rejected: None,
        }));
        judgement
    }

    fn proof(&self, claim: &Claim) -> Result<Proof, String> {
        if let Some(regression) = regression(self.replay, &claim.claim_id) {
            let failure = regression.describe();
            return Err(format!("it has regressed, and no other proof clears that: {failure}"));
        }
        if let Some(path) = claim.paths().find(|path| self.file(path).is_none()) {
            let skipped = self.evidence.skipped.iter();
            let cause = skipped.rev().find(|(name, _)| in_evidence(path).starts_with(name));
            let cause = cause.map_or("is not in the evidence folder", |(_, cause)| cause);
            return Err(format!("the file `{path}` {cause}"));
        }
        let seen: Vec<_> = claim.commands().map(|run| &self.seen[run]).collect();
        if let Some(CitedCommand { command, .. }) = seen.iter().find(|seen| !seen.command.passed())
        {
            let failure =
                format!("{} when Coldroom ran it\n{}", command.describe(), command.output);
            Err(failure.trim_end().into())
        } else if seen.iter().any(|seen| !seen.passes_on_empty) {
            Ok(Proof::Witnessed)
        } else if !seen.is_empty() {
            Err("its command also passes on an empty project, so it shows nothing".into())
        } else if claim.paths().next().is_none() {
            Err("it cites no command and no file".into())
        } else if self.require_witnessed {
            Err("it cites no command, and this run demands one for every claim".into())
        } else {
            Ok(Proof::Attested)
        }
    }

    fn file(&self, path: &str) -> Option<&EvidenceFile> {
        let path = in_evidence(path);
        self.evidence.files.iter().find(|file| Path::new(&file.path) == path)
    }

    fn finding(&self, claim: &Claim) -> Finding {
        Finding {
            claim_id: claim.claim_id.clone(),
            claim: claim.claim.clone(),
            records: claim.execution_records.clone(),
            files: claim.paths().filter_map(|path| self.file(path).cloned()).collect(),
            evidence: self.evidence.folder.clone(),
        }
    }
}

/// A cited path as the evidence folder names it. Agents also cite the path that they wrote to.
fn in_evidence(path: &str) -> PathBuf {
    let path = Path::new(path);
    let path = path.strip_prefix(EVIDENCE).unwrap_or(path);
    path.components().filter(|part| *part != Component::CurDir).collect()
}

fn regression<'a>(replay: &'a Replay, claim_id: &str) -> Option<&'a ReplayFailure> {
    replay.regressions.iter().find(|failure| failure.claim_id == claim_id)
}

/// What a repair request holds against the Tester's last answer.
pub(crate) fn objections(round: &Round) -> Vec<String> {
    if let Some(Answer::Invalid(errors)) = round.tester_calls.last().map(|call| &call.answer) {
        return errors.clone();
    }
    let Some(judgement) = &round.judgement else { return Vec::new() };
    let mut objections = Vec::new();
    for gap in &judgement.gaps {
        let id = &gap.finding.claim_id;
        let has_regressed = round.replay.as_ref().is_some_and(|it| regression(it, id).is_some());
        // No repair can clear a regression, so none is asked for.
        if let Some(reason) = &gap.rejected
            && !has_regressed
        {
            objections.push(format!("{id}: {reason}"));
        }
    }
    // No proof would save a candidate that is known to be wrong.
    let has_objected =
        judgement.gaps.iter().any(|gap| gap.rejected.is_none() && gap.severity.blocks());
    let is_wrong = has_objected || round.has_failing_test() || round.give_up().is_some();
    if judgement.control.is_some() && !is_wrong {
        objections.splice(..0, decision::lack_of_proof(judgement));
    }
    objections
}

/// One command of an earlier claim that failed, and how it did when it was run again.
pub(crate) struct Retried {
    pub first: CommandRun,
    pub second: CommandRun,
    /// If it passes with today's tests: the files whose tests or settings have changed.
    pub changed_tests: Vec<String>,
}

/// Records an earlier claim as held, flaky or regressed.
pub(crate) fn record_replay(
    replay: &mut Replay,
    index: u32,
    claim_id: &str,
    tracked: &TrackedClaim,
    failures: &[Retried],
) {
    let failure = |retried: &Retried| ReplayFailure {
        claim_id: claim_id.into(),
        claim: tracked.claim.clone(),
        since: tracked.regressed.unwrap_or(index),
        command: if retried.second.passed() { &retried.first } else { &retried.second }.clone(),
        changed_tests: retried.changed_tests.clone(),
    };
    match (failures.iter().find(|retried| !retried.second.passed()), failures.first()) {
        (Some(twice), _) => replay.regressions.push(failure(twice)),
        // A pass on the second try is too little to clear a regression.
        (None, Some(once)) if tracked.regressed.is_some() => replay.regressions.push(failure(once)),
        (None, Some(once)) => replay.flaky.push(failure(once)),
        (None, None) => replay.held.push(claim_id.into()),
    }
}
