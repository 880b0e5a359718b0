//! Subscription logins, which cannot go through the gateway.
//!
//! The CLI inside gets a file of placeholders. The proxy puts the real access token into its
//! requests, and that token is refreshed here, in the file of the host's CLI.

mod account;
mod file;
mod gemini;
mod jwt;
mod keeper;
mod lock;
mod refresh;
mod service;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::account::Account;
use self::keeper::Keeper;
use super::drivers::{Login, in_home};
use super::{Agent, Harness};
use crate::policy::host::{Host, ResolvedPath};
use crate::policy::secrets::{Headers, Secret};
use crate::policy::{Mount, Policy};
use crate::text::printable;
use crate::{Error, Result};

/// What a sandbox needs to use the user's login: its grants, and its files. Nothing is refreshed.
pub(super) fn grant(agent: &Agent) -> Result<(Policy, Vec<Mount>)> {
    let driver = agent.driver()?;
    let harness = driver.harness;
    let login = (driver.login.as_ref())
        .ok_or_else(|| Error::invalid(format!("the {harness} harness has no login")))?;
    let named = on_host(harness, login);
    let unreadable = |cause: String| {
        Error::invalid(format!("cannot read the {harness} login in {}: {cause}", printable(&named)))
            .with_help(format!("log in with `{harness}` on the host, keeping the login in a file"))
    };
    let found = ResolvedPath::existing(&named).map_err(|cause| unreadable(cause.to_string()))?;
    check_out_of_reach(&found, &agent.writable)?;
    let saved = file::read(&found.real).map_err(|cause| unreadable(cause.to_string()))?;
    let account = Account::find(harness, agent.model.as_deref().unwrap_or_default(), &saved)?;
    if account.access_token(&saved).is_none() {
        return Err(unreadable("it holds no access token".into()));
    }

    let placeholder = account.placeholder(&saved);
    let inside = account.file_inside(&saved, &placeholder).to_string();
    let routes = account.routes().iter().map(|it| it.parse().map_err(Error::invalid));
    let routes = routes.collect::<Result<_>>()?;
    let headers = if account.service.is_some() { Headers::Authorization } else { Headers::Any };
    // A grant may show the directory that holds it.
    let mut policy = Policy::new().hide(&found.real);
    let keeper = Keeper::new(harness, account, named.clone(), found.real);
    let name = format!("{harness} login");
    let mut secret = Secret::new(&name, placeholder, routes, Arc::new(move || keeper.token()));
    secret.headers = headers;
    policy.held_secrets.push(secret);
    Ok((policy, vec![Mount::file(in_home(login.file), inside, "the agent's own file")]))
}

/// Lasts as long as a sandbox that may have a login.
pub(super) struct InUse(());

impl InUse {
    /// Refreshes the login if it is due, since a CLI would retry for minutes before it said why not.
    pub(super) fn begin(policy: &Policy) -> Result<Self> {
        policy.held_secrets.iter().try_for_each(|secret| secret.value().map(drop))?;
        Ok(Self(()))
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        keeper::wait_for_refreshes();
    }
}

fn on_host(harness: Harness, login: &Login) -> PathBuf {
    let host = Host::current();
    let usual = Path::new(login.file);
    let moved = login.moved_by.and_then(|name| host.var(name));
    match (moved, host.var("GEMINI_CLI_HOME").filter(|_| harness == Harness::Gemini)) {
        (Some(folder), _) => Path::new(folder).join(usual.file_name().unwrap_or_default()),
        (None, Some(home)) => Path::new(home).join(usual),
        (None, None) => host.in_home(usual).unwrap_or_else(|| Path::new("/").join(usual)),
    }
}

/// There a sandbox could read new tokens as they are written, or have them written elsewhere.
fn check_out_of_reach(file: &ResolvedPath, writable: &[PathBuf]) -> Result<()> {
    for top in writable.iter().flat_map(|path| ResolvedPath::of(path)) {
        let mut steps = file.links.iter().map(|(link, _)| link).chain([&file.real]);
        if let Some(step) = steps.find(|step| step.starts_with(&top.real)) {
            let step = printable(step);
            let message = format!("the login cannot be kept outside: a sandbox can write {step}");
            return Err(Error::refused(message)
                .with_help("keep it out of the workspace, and grant narrower paths with `rw`"));
        }
    }
    Ok(())
}
