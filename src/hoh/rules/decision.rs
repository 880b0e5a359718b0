//! Whether a candidate is accepted, and which is the best.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::hoh::record::{Decision, Judgement, Proof, Rule};
use crate::hoh::state::{Loop, Round, State};
use crate::proof::Reaction;

/// The verdict on the round under way in `current`.
pub(crate) fn decide(state: &State, current: &Loop) -> Decision {
    let mode = state.settings.mode;
    let round = current.round();
    let rule = if state.settings.require_proven { Rule::Proven } else { Rule::Witnessed };
    let mut ledger = state.ledger.clone();
    round.enter_in(&mut ledger, current.index, rule);
    let checks: Vec<_> = round.checks.iter().flatten().map(|check| check.claim_id()).collect();
    let named: BTreeSet<&str> = regressions(round)
        .chain(blocking_gaps(round))
        .chain(checks.iter().map(String::as_str))
        .collect();
    let still_open = ledger.blocking_issues().map(|issue| &*issue.claim_id);

    let mut reasons = Vec::new();
    let mut object = |what: &str, ids: Vec<&str>| {
        if !ids.is_empty() {
            reasons.push(format!("{what}: {}", ids.join(", ")));
        }
    };
    object("checks failed", failed_checks(round).collect());
    object("regressed", regressions(round).collect());
    object("blocking gaps", blocking_gaps(round).collect());
    object("open issues", still_open.filter(|id| !named.contains(id)).collect());
    if let Some(give_up) = round.give_up() {
        reasons.push(format!("the Developer says that {}", give_up.because.in_words()));
    }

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
    } else if rule == Rule::Proven {
        reasons.extend(round.judgement.as_ref().and_then(lack_of_proof));
    }
    Decision { accepted: reasons.is_empty(), reasons, rule }
}

pub(super) fn lack_of_proof(judgement: &Judgement) -> Option<String> {
    if judgement.is_proven() {
        return None;
    }
    Some(match &judgement.control {
        Some(control) if control.result == Reaction::Unusable => format!(
            "nothing is proven: there was no usable control {}, since it does not build or the \
             commands object to its text",
            control.in_words()
        ),
        Some(control) => {
            format!("nothing is proven: no claim or check fails {}", control.in_words())
        }
        None => "nothing is proven: no control was run".into(),
    })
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
