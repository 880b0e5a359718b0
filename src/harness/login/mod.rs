//! Subscription logins, which cannot go through the gateway.
//!
//! The CLI inside gets a file of placeholders. The proxy puts the real access token into its
//! requests, and that token is refreshed here, in the file of the host's CLI.

mod account;
mod exposed;
mod file;
mod gemini;
mod jwt;
mod keeper;
mod lock;
mod refresh;
mod service;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use self::account::{Account, Found};
use self::keeper::Keeper;
use super::drivers::{Login, in_home};
use super::{Agent, Harness};
use crate::policy::host::{Host, ResolvedPath};
use crate::policy::secrets::{Headers, Secret};
use crate::policy::{Mount, Policy};
use crate::text::printable;
use crate::{Error, Result};

/// The host's file, as it is now.
struct Saved {
    harness: Harness,
    login: &'static Login,
    /// The path at which the CLI looks.
    named: PathBuf,
    path: ResolvedPath,
    content: Value,
    found: Found,
}

impl Saved {
    fn of(agent: &Agent) -> Result<Self> {
        let driver = agent.driver()?;
        let harness = driver.harness;
        let login = (driver.login.as_ref())
            .ok_or_else(|| Error::invalid(format!("the {harness} harness has no login")))?;
        let named = on_host(harness, login);
        let unreadable = |cause: String| {
            let named = printable(&named);
            let help = format!("log in with `{harness}` on the host, keeping the login in a file");
            Error::invalid(format!("cannot read the {harness} login in {named}: {cause}"))
                .with_help(help)
        };
        let path = ResolvedPath::existing(&named).map_err(|cause| unreadable(cause.to_string()))?;
        check_out_of_reach(&path, &agent.writable)?;
        let content = file::read(&path.real).map_err(|cause| unreadable(cause.to_string()))?;
        let found = Account::find(harness, agent.model.as_deref().unwrap_or_default(), &content)?;
        if matches!(&found, Found::Outside(account) if account.access_token(&content).is_none()) {
            return Err(unreadable("it holds no access token".into()));
        }
        Ok(Self { harness, login, named, path, content, found })
    }
}

/// What a sandbox needs to use the user's login: its grants, and its files. Nothing is refreshed.
pub(super) fn grant(agent: &Agent) -> Result<(Policy, Vec<Mount>)> {
    let Saved { harness, login, named, path, content, found } = Saved::of(agent)?;
    // A grant may show the directory that holds it.
    let mut policy = Policy::new().hide(&path.real);
    let inside = match found {
        Found::Outside(account) => {
            let placeholder = account.placeholder(&content);
            let inside = account.file_inside(&content, &placeholder);
            let routes = account.routes().iter().map(|it| it.parse().map_err(Error::invalid));
            let routes = routes.collect::<Result<_>>()?;
            let is_key = account.service.is_none();
            let keeper = Keeper::new(harness, account, named, path.real.clone());
            let source = Arc::new(move || keeper.token());
            let mut secret = Secret::new(&format!("{harness} login"), placeholder, routes, source);
            secret.headers = if is_key { Headers::Any } else { Headers::Authorization };
            secret.companions = Arc::new(move || {
                let latest = file::read(&path.real).unwrap_or_default();
                [&content, &latest].into_iter().flat_map(file::credentials).collect()
            });
            policy.held_secrets.push(secret);
            inside
        }
        Found::Inside(exposed) => {
            if harness == Harness::Codex {
                policy = policy.allow_host("chatgpt.com:443")?;
            }
            exposed.copy
        }
    };
    let file = Mount::file(in_home(login.file), inside.to_string(), "the agent's own file");
    Ok((policy, vec![file]))
}

/// Why the sandbox would get the token itself, if it would.
pub(super) fn exposure(agent: &Agent) -> Option<String> {
    match Saved::of(agent).ok()?.found {
        Found::Inside(exposed) => Some(exposed.cause),
        Found::Outside(_) => None,
    }
}

/// What the user should know before a run with a login. If that cannot be read, `grant` says why.
pub(super) fn warnings(agent: &Agent) -> Vec<String> {
    if !agent.logs_in() {
        return Vec::new();
    }
    let mut warnings = vec![format!(
        "with `login`, usage is {agent}'s own count, which a budget checks only between calls"
    )];
    if let Some(cause) = exposure(agent) {
        warnings.push(format!(
            "this login CANNOT BE KEPT OUTSIDE, since {cause}: {agent} and all that it runs can \
             read its token or key, and it is not refreshed. A key in `api_key_env` stays outside"
        ));
    }
    warnings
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
    if let Some(folder) = login.moved_by.and_then(|name| host.var(name)) {
        return Path::new(folder).join(usual.file_name().unwrap_or_default());
    }
    let home = host.var("GEMINI_CLI_HOME").filter(|_| harness == Harness::Gemini);
    let moved = home.map(|home| Path::new(home).join(usual));
    moved.or_else(|| host.in_home(usual)).unwrap_or_else(|| Path::new("/").join(usual))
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
