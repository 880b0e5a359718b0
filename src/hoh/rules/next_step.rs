//! Which step comes next, and when a run stops. A resume needs nothing else.

use super::decision;
use crate::harness::AgentRole;
use crate::hoh::answer::Plan;
use crate::hoh::record::{Answer, BudgetKind, PlanSource, Planned, StartingPoint, Stop};
use crate::hoh::scaffold;
use crate::hoh::settings::{ContinueFrom, Mode};
use crate::hoh::state::{Loop, Round, State};

/// A call and one repair request.
const ATTEMPTS: usize = 2;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    Open { index: u32, origin: Option<StartingPoint> },
    Restore(StartingPoint),
    Call(AgentRole),
    Adopt(Planned),
    Baseline,
    Freeze,
    Check,
    Replay,
    Judge,
    TryFunctions,
    Conclude,
    Repair,
    Close,
    Stop(Stop),
}

pub(crate) fn next(state: &State) -> Step {
    let step = state.current().map_or_else(|| open(state), |current| within(state, current));
    match (&step, spent(state)) {
        (Step::Open { .. } | Step::Call(_), Some(budget)) => Step::Stop(Stop::Budget(budget)),
        (Step::Repair, Some(_)) => Step::Close,
        _ => step,
    }
}

/// A budget that is used up.
fn spent(state: &State) -> Option<BudgetKind> {
    let budget = &state.settings.budget;
    if budget.tokens.is_some_and(|limit| state.usage.total() >= limit) {
        Some(BudgetKind::Tokens)
    } else if budget.calls.is_some_and(|limit| state.calls >= limit) {
        Some(BudgetKind::Calls)
    } else if budget.time.is_some_and(|limit| state.elapsed >= limit.0) {
        Some(BudgetKind::Time)
    } else {
        None
    }
}

/// Whether the Planner's `done` would end the run.
pub(crate) fn may_end(state: &State) -> bool {
    state.accepted() && state.ledger.blocking_issues().next().is_none()
}

fn open(state: &State) -> Step {
    let settings = &state.settings;
    let index = state.loops.last().map_or(1, |last| last.index + 1);
    if index > settings.last_loop() {
        return Step::Stop(Stop::Loops);
    }
    if settings.patience.is_some_and(|patience| state.stalled >= patience) {
        return Step::Stop(Stop::NoProgress);
    }
    let origin = if settings.mode == Mode::NoWarmStart {
        (index > 1).then_some(StartingPoint { index: None, candidate: state.start.initial })
    } else if settings.continue_from == ContinueFrom::Best {
        decision::best(state).filter(|best| best.index + 1 < index).and_then(|best| {
            Some(StartingPoint { index: Some(best.index), candidate: best.candidate()? })
        })
    } else {
        None
    };
    Step::Open { index, origin }
}

fn within(state: &State, current: &Loop) -> Step {
    let mode = state.settings.mode;
    let round = current.round();
    if let Some(origin) = current.origin
        && !current.restored
    {
        Step::Restore(origin)
    } else if mode.has_roles() && current.planned.is_none() {
        plan(state, current)
    } else if current.baseline.is_none() {
        Step::Baseline
    } else if round.developer_call.is_none() {
        Step::Call(AgentRole::Developer)
    } else if round.frozen.is_none() {
        Step::Freeze
    } else if round.checks.is_none() {
        Step::Check
    } else if round.decision.is_none() {
        if mode.has_roles() && !round.build_failed() {
            assess(state, round)
        } else {
            Step::Conclude
        }
    } else if !round.accepted()
        && round.give_up().is_none()
        && mode.shares_evidence()
        && current.rounds.len() <= state.settings.repair_rounds as usize
    {
        Step::Repair
    } else {
        Step::Close
    }
}

fn plan(state: &State, current: &Loop) -> Step {
    let adopt = |plan: Plan, source| Step::Adopt(Planned { plan, source });
    if state.settings.mode == Mode::NoPlanUpdate
        && let Some(first) = &state.loops[0].planned
    {
        return adopt(first.plan.clone(), PlanSource::Reused);
    }
    match current.planner_calls.last().map(|call| &call.answer) {
        Some(Answer::Plan(plan)) if plan.done && may_end(state) => Step::Stop(Stop::Done),
        Some(Answer::Plan(plan)) => adopt(plan.clone(), PlanSource::Planner),
        _ if current.planner_calls.len() < ATTEMPTS => Step::Call(AgentRole::Planner),
        _ => adopt(scaffold::plan(state), PlanSource::Fallback),
    }
}

fn assess(state: &State, round: &Round) -> Step {
    let calls = &round.tester_calls;
    let has_control = round.judgement.as_ref().is_some_and(|it| it.control.is_some());
    // A run may have been resumed under another rule.
    let is_judged = round.judged == calls.len() && has_control == state.settings.asks_for_proof();
    let wants_repair = match calls.last().map(|call| &call.answer) {
        _ if round.replay.is_none() => return Step::Replay,
        Some(Answer::Assessment(_)) if !is_judged => return Step::Judge,
        Some(Answer::Assessment(_)) => !super::judge::objections(round).is_empty(),
        _ => true,
    };
    let void = calls.iter().any(|call| call.void);
    if wants_repair && !void && calls.len() < ATTEMPTS {
        Step::Call(AgentRole::Tester)
    } else if has_control && round.trials.is_none() && !round.has_failing_test() {
        // A test that fails cannot be tried on a control, and what it covers would seem untested.
        Step::TryFunctions
    } else {
        Step::Conclude
    }
}
