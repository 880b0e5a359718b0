//! Warnings about the settings of a builder that a session leaves unused.

use crate::policy::unused::{Freezing, warning, without_candidate, without_project};
use crate::sandbox::{Input, Invocation, Output, Sandbox};

const PER_COMMAND: &str = "in a session, each `Exec` has its own";

pub(super) fn by_sandbox(sandbox: &Sandbox) -> Vec<String> {
    let invocation = &sandbox.invocation;
    let freezing = if sandbox.has_project() { Freezing::OnRequest } else { Freezing::Never };
    let mut warnings = without_candidate(&invocation.spec.policy, freezing);
    if !sandbox.has_project() {
        warnings.extend(without_project(&invocation.spec.policy));
    }
    warnings.extend(of_one_command(invocation));
    if invocation.cancel.is_some() {
        warnings.push(warning("cancel_on", PER_COMMAND));
    }
    warnings
}

pub(super) fn by_tester(invocation: &Invocation) -> Vec<String> {
    let mut warnings = of_one_command(invocation);
    // A build can be cancelled.
    if invocation.cancel.is_some() && invocation.spec.policy.build.is_none() {
        warnings.push(warning("cancel_on", PER_COMMAND));
    }
    warnings
}

fn of_one_command(invocation: &Invocation) -> Vec<String> {
    let mut warnings = Vec::new();
    if !invocation.command.is_empty() {
        warnings.push(warning("command", PER_COMMAND));
    }
    if !matches!(invocation.streams.stdin, Input::Null) {
        warnings.push(warning("stdin", PER_COMMAND));
    }
    if !matches!(invocation.streams.stdout, Output::Capture) {
        warnings.push(warning("stdout", PER_COMMAND));
    }
    if !matches!(invocation.streams.stderr, Output::Capture) {
        warnings.push(warning("stderr", PER_COMMAND));
    }
    if invocation.idle_timeout.is_some() {
        warnings.push(warning("idle_timeout", "it is for `run`, and a session has no one command"));
    }
    warnings
}
