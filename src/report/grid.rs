//! Claims against loops.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::hoh::record::Proof;
use crate::hoh::state::State;

#[derive(Serialize)]
pub(super) struct Row<'a> {
    id: String,
    claim: &'a str,
    /// One for each loop that has a candidate.
    cells: Vec<Option<Mark>>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Mark {
    Passed,
    Failed,
    Held,
    Flaky,
    Proven,
    Witnessed,
    Attested,
    Minor,
    Gap,
    Unproven,
    Regressed,
    Retired,
}

/// Checks first, then claims in the order of their first appearance.
pub(super) fn rows(state: &State) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    let mut row_of_id = HashMap::new();
    let mut checks = HashSet::new();
    let width = state.results().count();
    for (column, (each, round)) in state.results().enumerate() {
        // A later mark replaces an earlier one, so the worst news comes last.
        let mut mark = |id: &str, claim, mark| {
            let row = *row_of_id.entry(id.to_owned()).or_insert_with(|| {
                rows.push(Row { id: id.into(), claim, cells: vec![None; width] });
                rows.len() - 1
            });
            rows[row].cells[column] = Some(mark);
        };
        for retired in each.planned.iter().flat_map(|planned| &planned.plan.retire) {
            mark(&retired.claim_id, "", Mark::Retired);
        }
        for check in round.checks.iter().flatten() {
            let result = if check.command.passed() { Mark::Passed } else { Mark::Failed };
            mark(&check.claim_id(), check.command.run.as_str(), result);
            if round.judgement.as_ref().is_some_and(|it| it.proven_checks.contains(&check.id)) {
                mark(&check.claim_id(), "", Mark::Proven);
            }
            checks.insert(check.claim_id());
        }
        for id in round.replay.iter().flat_map(|replay| &replay.held) {
            mark(id, "", Mark::Held);
        }
        for verified in round.judgement.iter().flat_map(|judgement| &judgement.verified) {
            let proof = match verified.proof {
                Proof::Witnessed if verified.proven => Mark::Proven,
                Proof::Witnessed => Mark::Witnessed,
                Proof::Attested => Mark::Attested,
            };
            mark(&verified.finding.claim_id, &verified.finding.claim, proof);
        }
        for flaky in round.replay.iter().flat_map(|replay| &replay.flaky) {
            mark(&flaky.claim_id, &flaky.claim, Mark::Flaky);
        }
        for gap in round.judgement.iter().flat_map(|judgement| &judgement.gaps) {
            let kind = match (&gap.rejected, gap.severity.blocks()) {
                (Some(_), _) => Mark::Unproven,
                (None, true) => Mark::Gap,
                (None, false) => Mark::Minor,
            };
            mark(&gap.finding.claim_id, &gap.finding.claim, kind);
        }
        for regression in round.replay.iter().flat_map(|replay| &replay.regressions) {
            mark(&regression.claim_id, &regression.claim, Mark::Regressed);
        }
    }
    rows.sort_by_key(|row| !checks.contains(&row.id));
    rows
}
