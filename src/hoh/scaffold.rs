//! The plan that Coldroom writes by itself. The Planner starts from it, and it stands if the
//! Planner gives no valid answer.

use std::cmp::Reverse;

use super::answer::{Plan, Priority};
use super::ledger::{Cause, Issue};
use super::state::State;

/// The open issues, most urgent first: by severity, then regressions, then by age.
pub(super) fn agenda(state: &State) -> Vec<&Issue> {
    let mut issues: Vec<_> = state.ledger.open_issues().collect();
    issues.sort_by_key(|issue| (Reverse(issue.severity), issue.cause != Cause::Regression));
    issues
}

pub(super) fn plan(state: &State) -> Plan {
    let issues = if state.settings.mode.shares_evidence() { agenda(state) } else { Vec::new() };
    let mut priorities: Vec<_> = (issues.iter().take(3))
        .map(|issue| Priority {
            title: format!("Close issue {} ({})", issue.number, issue.claim_id),
            instructions: match issue.cause {
                Cause::Developer => format!("Look for another way, since {}.", issue.claim),
                Cause::Check => format!("Mend the code, by the spec, until {}.", issue.claim),
                _ => format!("Reproduce it, and mend its cause: {}", issue.claim),
            },
            done_when: "A command shows that it holds.".into(),
        })
        .collect();
    let objective = if priorities.is_empty() {
        priorities.push(Priority {
            title: "The next part of the spec".into(),
            instructions: "Find the most important requirement that the project does not meet \
                           yet, and build it completely."
                .into(),
            done_when: "A command shows the requirement working.".into(),
        });
        "Build the next small, complete part of the spec."
    } else {
        "Close the most urgent open issues."
    };
    Plan {
        objective: objective.into(),
        priorities,
        preserve: vec!["Everything that works now.".into()],
        acceptance: vec!["Every check passes, and nothing regresses.".into()],
        ..Plan::default()
    }
}
