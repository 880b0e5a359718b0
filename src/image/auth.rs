//! Logins that other container tools saved, and a registry's requests for one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs};

use serde::Deserialize;

use crate::Result;
use crate::error::Context;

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

#[derive(Deserialize)]
struct Saved {
    #[serde(default)]
    auths: BTreeMap<String, Login>,
}

#[derive(Deserialize)]
struct Login {
    /// `user:password`, in base64.
    auth: Option<String>,
}

/// The Basic `Authorization` for a registry, from the first file that has a login for it.
pub(super) fn login(registry: &str) -> Result<Option<String>> {
    for path in files() {
        let Ok(text) = fs::read_to_string(&path) else { continue };
        // serde's own message may quote the secret.
        let saved: Saved = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("it is not a file of logins, at line {}", error.line()))
            .cannot_at("read", &path)?;
        let own =
            saved.auths.into_iter().filter(|(key, _)| host(key).eq_ignore_ascii_case(registry));
        if let Some(secret) = own.filter_map(|(_, login)| login.auth).find(|it| !it.is_empty()) {
            return Ok(Some(format!("Basic {}", secret.trim())));
        }
    }
    Ok(None)
}

fn files() -> Vec<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = |folder| Some(env::home_dir()?.join(folder));
    if let Some(named) = set("REGISTRY_AUTH_FILE") {
        return vec![named];
    }
    let runtime = set("XDG_RUNTIME_DIR").map(|dir| dir.join("containers"));
    let uid = rustix::process::getuid().as_raw();
    let folders = [
        runtime.or_else(|| Some(format!("/run/containers/{uid}").into())),
        set("XDG_CONFIG_HOME").or_else(|| home(".config")).map(|dir| dir.join("containers")),
    ];
    let docker =
        set("DOCKER_CONFIG").or_else(|| home(".docker")).map(|dir| dir.join("config.json"));
    folders.into_iter().flatten().map(|dir| dir.join("auth.json")).chain(docker).collect()
}

/// The registry that a key of `auths` is for. Docker writes its own as a URL.
fn host(key: &str) -> &str {
    let host =
        key.split_once("://").map_or(key, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    if host == "index.docker.io" { "docker.io" } else { host }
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
        assert_eq!(host("https://index.docker.io/v1/"), "docker.io");
        assert_eq!(host("localhost:5000"), "localhost:5000");
    }
}
