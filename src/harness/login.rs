//! Subscription logins, which cannot go through the gateway.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::drivers::{Driver, Login, in_home};
use crate::policy::{Mount, Policy};
use crate::text::printable;
use crate::{Error, Result};

const LARGEST: u64 = 1 << 20;

/// What a sandbox needs to use the user's login: its grants, and its files.
pub(super) fn grant(driver: &Driver) -> Result<(Policy, Vec<Mount>)> {
    let (login, tokens) = read(driver)?;
    let policy = login.hosts.iter().try_fold(Policy::new(), |all, host| all.allow_host(host))?;
    let file = Mount::file(in_home(login.file), tokens.to_string(), "the agent's own file");
    Ok((policy, vec![file]))
}

/// The copy of the user's login that a sandbox gets.
fn read(driver: &Driver) -> Result<(&Login, Value)> {
    let harness = driver.harness;
    let login = (driver.login.as_ref())
        .ok_or_else(|| Error::invalid(format!("the {harness} harness has no login")))?;
    let usual = Path::new(login.file);
    let path = match login.moved_by.and_then(std::env::var_os).filter(|dir| !dir.is_empty()) {
        Some(folder) => PathBuf::from(folder).join(usual.file_name().unwrap_or_default()),
        None => std::env::home_dir().unwrap_or_default().join(usual),
    };
    let unreadable = |cause: String| {
        Error::invalid(format!("cannot read the {harness} login in {}: {cause}", printable(&path)))
            .with_help(format!("log in with `{harness}` on the host, keeping the login in a file"))
    };
    let file = File::open(&path).map_err(|cause| unreadable(cause.to_string()))?;
    let mut tokens = serde_json::from_reader(BufReader::new(file.take(LARGEST)))
        .map_err(|cause| unreadable(cause.to_string()))?;
    blank_refresh_tokens(&mut tokens);
    Ok((login, tokens))
}

/// A refresh token would outlive the run, and its use inside would sign the user out on the host.
fn blank_refresh_tokens(value: &mut Value) {
    for (key, inner) in value.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "refresh" | "refresh_token" | "refreshToken" => *inner = "".into(),
            _ => blank_refresh_tokens(inner),
        }
    }
}
