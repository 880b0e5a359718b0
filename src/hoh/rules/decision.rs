//! Whether a candidate is accepted, and which is the best.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::hoh::record::{Decision, Proof};
use crate::hoh::settings::Mode;
use crate::hoh::state::{Loop, Round, State};

pub(crate) fn decide(mode: Mode, round: &Round) -> Decision {
    let mut reasons = Vec::new();
    let mut object = |what: &str, ids: Vec<&str>| {
        if !ids.is_empty() {
            reasons.push(format!("{what}: {}", ids.join(", ")));
        }
    };
    object("checks failed", failed_checks(round).collect());
    object("regressed", regressions(round).collect());
    object("blocking gaps", blocking_gaps(round).collect());

    if round.tester_calls.iter().any(|call| call.void) {
        reasons.push("the candidate changed while the Tester ran, so its answer is void".into());
    } else if !mode.has_roles() {
        reasons.push(format!("the mode {mode} has no Tester"));
    } else if round.build_failed() {
        reasons.push("no Tester was called".into());
    } else if round.judgement.is_none() {
        reasons.push("the Tester gave no valid answer".into());
    } else if witnessed(round).next().is_none() {
        reasons.push("no claim of the Tester's was witnessed".into());
    }
    Decision { accepted: reasons.is_empty(), reasons }
}

/// The loop with the best candidate. Of equals, the latest wins.
pub(crate) fn best(state: &State) -> Option<&Loop> {
    let concluded = state.results().filter(|(_, round)| round.decision.is_some());
    let best = concluded.max_by_key(|(_, round)| {
        let replayed = round.replay.iter().flat_map(|replay| {
            replay.held.iter().chain(replay.flaky.iter().map(|failure| &failure.claim_id))
        });
        let holding: BTreeSet<_> = replayed.map(String::as_str).chain(witnessed(round)).collect();
        (
            round.accepted(),
            !round.build_failed(),
            Reverse(failed_checks(round).count()),
            holding.len(),
            Reverse(regressions(round).count() + blocking_gaps(round).count()),
        )
    });
    best.map(|(each, _)| each)
}

fn failed_checks(round: &Round) -> impl Iterator<Item = &str> {
    round.checks.iter().flatten().filter(|check| !check.command.passed()).map(|check| &*check.id)
}

fn regressions(round: &Round) -> impl Iterator<Item = &str> {
    round.replay.iter().flat_map(|replay| &replay.regressions).map(|failure| &*failure.claim_id)
}

fn blocking_gaps(round: &Round) -> impl Iterator<Item = &str> {
    let gaps = round.judgement.iter().flat_map(|judgement| &judgement.gaps);
    gaps.filter(|gap| gap.severity.blocks()).map(|gap| &*gap.finding.claim_id)
}

fn witnessed(round: &Round) -> impl Iterator<Item = &str> {
    let verified = round.judgement.iter().flat_map(|judgement| &judgement.verified);
    verified.filter(|claim| claim.proof == Proof::Witnessed).map(|claim| &*claim.finding.claim_id)
}
