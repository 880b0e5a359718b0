//! Whether an agent's run gave a message. Its exit status and its events each mislead alone.

use super::agent_sandbox::AgentSandbox;
use super::stream::AgentOutput;
use super::transcript::Tail;
use super::{Failure, FailureKind, Harness, retry};
use crate::sandbox::{Limit, Outcome, Report};

pub(super) fn of(
    sandbox: &AgentSandbox,
    report: &Report,
    output: &AgentOutput,
    stderr: &Tail,
) -> Result<String, Failure> {
    let outcome = report.outcome;
    let is_cli = sandbox.driver.harness != Harness::Command;
    let name = if is_cli { sandbox.driver.harness.to_string() } else { "the agent".into() };
    let made_no_request =
        sandbox.gateway.as_ref().is_some_and(|gateway| gateway.meter().requests() == 0);
    let kind = match (outcome, &output.end) {
        (Outcome::Timeout, _) => FailureKind::Timeout,
        (_, Some(Err(error))) if sandbox.agent.logs_in() => retry::kind_in_words(error),
        _ if report.not_executed.is_some() || (is_cli && made_no_request) => FailureKind::Setup,
        _ => FailureKind::Agent,
    };
    let cause = match (output.conclusion(), &output.end) {
        (Ok(message), _) if outcome.success() => return Ok(message.into()),
        _ if report.limits_hit.contains(&Limit::Idle) => {
            format!("{name} printed nothing for its whole `idle_timeout`")
        }
        _ if outcome == Outcome::Timeout => format!("{name} {outcome}"),
        (_, Some(Err(error))) => format!("{name} failed: {error}"),
        (Err(lack), _) if outcome.success() => {
            stderr.after(format_args!("{name} ended, but {lack}"))
        }
        _ => match &report.not_executed {
            Some(cause) => cause.clone(),
            None => stderr.after(format_args!("{name} {outcome}")),
        },
    };
    Err(kind.because(cause))
}
