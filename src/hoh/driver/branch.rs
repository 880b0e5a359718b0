//! Commits candidates to a git branch. The repository is the Developer's to write, so git runs in
//! a Developer's sandbox and never on the host.

use crate::harness::AgentRole;
use crate::hoh::Config;
use crate::hoh::summary::LoopSummary;
use crate::policy::{Access, Role};
use crate::sandbox::Sandbox;
use crate::store::{Candidate, Store};
use crate::{Error, Result};

const TREE: &str = "/coldroom/candidate";

pub(super) fn check(store: &Store, config: &Config, branch: &str) -> Result<()> {
    git(sandbox(store, config), branch, &[]).map(drop)
}

pub(super) fn commit(
    store: &Store,
    config: &Config,
    branch: &str,
    candidate: &Candidate,
    run: &str,
    summary: &LoopSummary,
) -> Result<String> {
    let decision = if summary.accepted { "accepted" } else { "not accepted" };
    let message =
        format!("{}: {decision}\n\nRun: {run}\nCandidate: {}", summary.name, candidate.id());
    let (view, _) = candidate.checked_view()?;
    git(sandbox(store, config).mount(view.path(), TREE, Access::Read), branch, &[TREE, &message])
}

fn sandbox(store: &Store, config: &Config) -> Sandbox {
    let policy = config.policy(AgentRole::Developer).timeout(config.check_timeout);
    Sandbox::new(Role::Developer, &config.workspace).store(store).policy(policy)
}

fn git(sandbox: Sandbox, branch: &str, arguments: &[&str]) -> Result<String> {
    let script = ["sh", "-ec", include_str!("commit.sh"), "sh", branch];
    let report = sandbox.command(script.iter().chain(arguments)).run()?;
    let said = |stream| crate::hoh::excerpt::tail(String::from_utf8_lossy(stream).trim(), 1000);
    if report.success() {
        return Ok(said(report.stdout()));
    }
    Err(Error::failed(format!("cannot commit to the branch `{branch}`: {}", said(report.stderr()))))
}
