//! Logins that other container tools saved, and a registry's requests for one.

mod helper;

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::iter::successors;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::Result;
use crate::error::Context;

/// What Docker keeps Docker Hub's login under.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

/// A `WWW-Authenticate` header.
#[derive(Debug, PartialEq)]
pub(super) enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

impl Challenge {
    pub(super) fn parse(header: &str) -> Option<Self> {
        let (scheme, rest) = header.split_once(' ').unwrap_or((header, ""));
        let mut quoted = false;
        let pairs = rest.split(|c| {
            quoted ^= c == '"';
            c == ',' && !quoted
        });
        let mut values: BTreeMap<String, String> = (pairs.filter_map(|pair| pair.split_once('=')))
            .map(|(key, value)| (key.trim().to_lowercase(), value.trim().trim_matches('"').into()))
            .collect();
        match scheme.to_lowercase().as_str() {
            "basic" => Some(Self::Basic),
            "bearer" => Some(Self::Bearer {
                realm: values.remove("realm")?,
                service: values.remove("service"),
            }),
            _ => None,
        }
    }
}

/// What the user has for one repository. It has no `Debug`, so that no log can show it.
#[derive(Clone, Default)]
pub(super) struct Login {
    /// The value of an `Authorization` header.
    pub(super) basic: Option<String>,
    /// An OAuth 2 refresh token, for the registry's token service.
    pub(super) identity_token: Option<String>,
    /// Why a credential helper gave nothing.
    pub(super) trouble: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    auths: Option<BTreeMap<String, Entry>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    /// `user:password`, in base64.
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
}

/// From the first file that has a login for the repository.
pub(super) fn login(registry: &str, repository: &str) -> Result<Login> {
    // A helper that is broken must not keep a public image away.
    let mut trouble = None;
    for path in files() {
        let Some(text) = read_settings(&path)? else { continue };
        // serde's own message may quote the secret.
        let saved: Saved = serde_json::from_str(&text)
            .map_err(|error| format!("it is not a file of logins, at line {}", error.line()))
            .cannot_at("read", &path)?;
        if let Some(name) = saved.helper_for(registry) {
            let server = if registry == "docker.io" { DOCKER_HUB_KEY } else { registry };
            match helper::ask(name, server, &path) {
                Ok(Some(login)) => return Ok(login),
                Ok(None) => {}
                Err(cause) => trouble = Some(cause),
            }
        }
        if let Some(login) = saved.login_for(registry, repository) {
            return Ok(Login { trouble, ..login });
        }
    }
    Ok(Login { trouble, ..Login::default() })
}

impl Saved {
    fn helper_for(&self, registry: &str) -> Option<&str> {
        let mut helpers = self.cred_helpers.iter().flatten();
        let own = helpers.find(|(key, _)| scope_of(key).eq_ignore_ascii_case(registry));
        let name = own.map(|(_, name)| name).or(self.creds_store.as_ref())?;
        Some(name.as_str()).filter(|name| !name.is_empty())
    }

    /// The repository's own, or that of the nearest namespace above it, or the registry's.
    fn login_for(&self, registry: &str, repository: &str) -> Option<Login> {
        let whole = format!("{registry}/{repository}");
        let mut scopes = successors(Some(whole.as_str()), |it| Some(it.rsplit_once('/')?.0));
        scopes.find_map(|scope| {
            let entries = self.auths.iter().flatten();
            let mut own = entries.filter(|(key, _)| scope_of(key).eq_ignore_ascii_case(scope));
            own.find_map(|(_, entry)| entry.login())
        })
    }
}

impl Login {
    /// From JSON with the keys of an entry of `auths`.
    pub(super) fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Entry>(json).ok()?.login()
    }
}

impl Entry {
    fn login(&self) -> Option<Login> {
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        let encoded = given(&self.auth).map(|secret| format!("Basic {}", secret.trim()));
        let basic =
            encoded.or_else(|| Some(basic(&given(&self.username)?, &given(&self.password)?)));
        let identity_token = given(&self.identitytoken);
        let is_empty = basic.is_none() && identity_token.is_none();
        (!is_empty).then_some(Login { basic, identity_token, trouble: None })
    }
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

fn files() -> Vec<PathBuf> {
    if let Some(named) = variable("REGISTRY_AUTH_FILE") {
        return vec![named];
    }
    let runtime = variable("XDG_RUNTIME_DIR").map(|dir| dir.join("containers"));
    let uid = rustix::process::getuid().as_raw();
    let folders = [
        runtime.or_else(|| Some(format!("/run/containers/{uid}").into())),
        config_home().map(|dir| dir.join("containers")),
    ];
    let docker = variable("DOCKER_CONFIG").or_else(|| Some(env::home_dir()?.join(".docker")));
    let docker = docker.map(|dir| dir.join("config.json"));
    folders.into_iter().flatten().map(|dir| dir.join("auth.json")).chain(docker).collect()
}

/// The registry or namespace that a key is for. Docker writes a registry as a URL.
fn scope_of(key: &str) -> &str {
    let scope =
        key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    match scope.trim_end_matches('/') {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        scope => scope,
    }
}

pub(super) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(super) fn config_home() -> Option<PathBuf> {
    variable("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")))
}

/// The text of another tool's file, unless it is missing, blank or not this user's to read.
pub(super) fn read_settings(path: &Path) -> Result<Option<String>> {
    let Some(file) = File::open(path).ok().filter(|_| !path.is_dir()) else { return Ok(None) };
    let bytes = super::blob::document(file, &path.to_string_lossy())?;
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}');
    Ok((!text.trim().is_empty()).then(|| text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_quotes_does_not_end_a_challenges_value() {
        let header = r#"bearer scope="a:pull,realm=x", Realm="https://t.test/a?b=c",service=s"#;
        let realm = "https://t.test/a?b=c".into();
        let service = Some("s".into());
        assert_eq!(Challenge::parse(header), Some(Challenge::Bearer { realm, service }));
        assert_eq!(Challenge::parse(r#"Basic realm="r""#), Some(Challenge::Basic));
        assert_eq!(Challenge::parse("Bearer"), None);
    }

    #[test]
    fn dockers_own_key_is_for_docker_io() {
        assert_eq!(scope_of("https://index.docker.io/v1/"), "docker.io");
        assert_eq!(scope_of("localhost:5000"), "localhost:5000");
    }
}
