//! Warnings about settings that have no effect on the way that a sandbox is used.

use std::path::Path;

use super::{Audit, Layer, Policy};

/// What is done with a sandbox on a live workspace, or on none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freezing {
    Never,
    /// The sandbox stays up, and its workspace can be frozen under its policy.
    OnRequest,
}

pub(crate) fn warning(setting: &str, reason: &str) -> String {
    format!("`{setting}` has no effect: {reason}")
}

pub(crate) fn for_any_role(policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    if policy.audit == Some(Audit::All) && policy.without.contains(&Layer::Seccomp) {
        warnings.push(warning("audit = all", "without seccomp, no read is seen"));
    }
    if policy.docker_lenient == Some(true) && policy.docker != Some(true) {
        warnings.push(warning("docker_lenient", "the sandbox has no engine without `docker`"));
    }
    if policy.root_size.is_some()
        && policy.writable_root != Some(true)
        && policy.docker != Some(true)
    {
        warnings.push(warning("root_size", "the root is read-only without `writable_root`"));
    }
    if !policy.network_aliases.is_empty() && policy.network.is_none() {
        warnings.push(warning("network_aliases", "the sandbox joins no `network`"));
    }
    // Whoever takes checkpoints has taken this setting out.
    if policy.checkpoint == Some(true) {
        let reason = "only `run` and `agent` take checkpoints, of a developer's project";
        warnings.push(warning("checkpoint", reason));
    }
    warnings
}

pub(crate) fn without_base(policy: &Policy) -> Vec<String> {
    let settings = [
        ("test_files", !policy.test_files.is_empty()),
        ("source_files", !policy.source_files.is_empty()),
        ("trial_budget", policy.trial_budget.is_some()),
    ];
    let given = settings.into_iter().filter(|(_, is_given)| *is_given);
    given.map(|(key, _)| warning(key, "only a tester with a base makes a proof")).collect()
}

pub(crate) fn without_candidate(policy: &Policy, freezing: Freezing) -> Vec<String> {
    const NO_FREEZE: &str = "this sandbox freezes no candidate";
    const NO_SCRATCH: &str = "only a tester has scratch folders";

    let mut warnings = for_any_role(policy);
    warnings.extend(without_base(policy));
    if freezing == Freezing::Never {
        if !policy.exclude.is_empty() {
            warnings.push(warning("exclude", NO_FREEZE));
        }
        if !policy.include.is_empty() {
            warnings.push(warning("include", NO_FREEZE));
        }
        if !policy.scratch.is_empty() {
            warnings.push(warning("scratch", NO_SCRATCH));
        }
    }
    if policy.scratch_size.is_some() {
        warnings.push(warning("scratch_size", NO_SCRATCH));
    }
    warnings
}

/// Whether an entry of `hide` or `protect` starts at the workspace.
pub(crate) fn is_in_project(path: &Path) -> bool {
    path.is_relative() && !path.starts_with("~")
}

pub(crate) fn without_project(policy: &Policy) -> Vec<String> {
    let may_write = !policy.rw.is_empty() || policy.writable_root == Some(true);
    let mut warnings = Vec::new();
    if !may_write && policy.protect.iter().any(|path| is_in_project(path)) {
        warnings.push(warning("protect", "this sandbox has no project, and no writable grant"));
    }
    warnings
}
