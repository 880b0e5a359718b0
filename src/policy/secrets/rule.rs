//! One entry of `secrets`: `VARIABLE=ROUTE`, or `[VARIABLE=]SERVICE[:[NAME@]PLACE]`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Route;
use crate::policy::words;

words! {
    /// A service whose hosts and clients Coldroom knows.
    pub enum Service {
        /// gh, and git over HTTPS.
        GitHub = "github",
        /// An npm registry.
        Npm = "npm",
        /// A Python package index.
        Pip = "pip",
        /// A cargo registry.
        Cargo = "cargo",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct SecretRule {
    pub(crate) variable: String,
    pub(super) target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Target {
    Route(Route),
    /// With no server, the service's public one.
    Service(Service, Option<Server>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Server {
    /// A scope for npm, a user for pip, and the registry's name for cargo.
    pub(super) name: Option<String>,
    /// Its path is a repository for GitHub, and the registry's own for the others.
    pub(super) place: Route,
}

impl Target {
    fn parse(text: &str) -> Result<Self, String> {
        let (word, rest) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        // `npm:8443` is a host that happens to have the name.
        let is_port =
            |rest: &str| rest.split('/').next().is_some_and(|it| it.parse::<u16>().is_ok());
        match (word.parse(), rest) {
            (Ok(service), None) => Ok(Self::Service(service, None)),
            (Ok(service), Some(rest)) if !is_port(rest) => {
                Ok(Self::Service(service, Some(Server::parse(service, rest)?)))
            }
            _ => text.parse().map(Self::Route),
        }
    }

    fn usual_variable(&self) -> Option<String> {
        let Self::Service(service, server) = self else { return None };
        Some(match (service, server) {
            (Service::GitHub, Some(server)) if !server.is_github_com() => {
                "GH_ENTERPRISE_TOKEN".into()
            }
            (Service::GitHub, _) => "GH_TOKEN".into(),
            (Service::Npm, _) => "NPM_TOKEN".into(),
            (Service::Pip, _) => "PYPI_TOKEN".into(),
            (Service::Cargo, None) => "CARGO_REGISTRY_TOKEN".into(),
            (Service::Cargo, Some(server)) => server.cargo_variable("TOKEN"),
        })
    }
}

impl Server {
    fn parse(service: Service, text: &str) -> Result<Self, String> {
        let text = text.strip_prefix('@').filter(|_| service == Service::Npm).unwrap_or(text);
        let before_path = text.split('/').next().unwrap_or_default();
        let (name, place) = match before_path.rfind('@') {
            Some(at) => (Some(&text[..at]), &text[at + 1..]),
            None => (None, text),
        };
        let place: Route = place.parse()?;
        let marks: &[u8] = if service == Service::Pip { b"-_.@+" } else { b"-_." };
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
        };
        let fits = match service {
            Service::GitHub => name.is_none() && [0, 2].contains(&place.path.matches('/').count()),
            Service::Npm | Service::Pip => name.is_none_or(is_name),
            Service::Cargo => name.is_some_and(|name| is_name(name) && !name.contains('.')),
        };
        if !fits || !place.methods.is_empty() || place.path.contains('*') {
            let form = match service {
                Service::GitHub => "HOST[:PORT][/OWNER/REPO]",
                Service::Npm => "[SCOPE@]HOST[:PORT][/PATH]",
                Service::Pip => "[USER@]HOST[:PORT][/PATH]",
                Service::Cargo => "NAME@HOST[:PORT][/PATH]",
            };
            return Err(format!("write {service}:{form}"));
        }
        Ok(Self { name: name.map(str::to_owned), place })
    }

    pub(super) fn is_github_com(&self) -> bool {
        self.place.authority() == "github.com"
    }

    /// The variable for one of a cargo registry's settings.
    pub(super) fn cargo_variable(&self, setting: &str) -> String {
        let name = self.name.as_deref().unwrap_or_default().to_uppercase().replace('-', "_");
        format!("CARGO_REGISTRIES_{name}_{setting}")
    }
}

impl FromStr for SecretRule {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        const FORMS: &str = "write VARIABLE=HOST[:PORT], or one of github, npm, pip and cargo";

        // A slip such as `TOKEN=$TOKEN` puts the value here, so no error quotes the text.
        let wrong = |why: &str| format!("a rule for a secret is wrong: {why}");
        if cfg!(not(feature = "network")) {
            return Err(wrong("this build of Coldroom lacks the `network` feature"));
        }
        let (variable, target) = match typed.trim().split_once('=') {
            Some((variable, target)) => (Some(variable), target.trim()),
            None => (None, typed.trim()),
        };
        let target = Target::parse(target).map_err(|why| wrong(&why))?;
        let variable = variable.map(str::to_owned).or_else(|| target.usual_variable());
        let is_name = |name: &String| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
        };
        Ok(Self { variable: variable.filter(is_name).ok_or_else(|| wrong(FORMS))?, target })
    }
}

impl fmt::Display for SecretRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}=", self.variable)?;
        match &self.target {
            Target::Route(route) => write!(f, "{route}"),
            Target::Service(service, None) => write!(f, "{service}"),
            Target::Service(service, Some(Server { name: None, place })) => {
                write!(f, "{service}:{place}")
            }
            Target::Service(service, Some(Server { name: Some(name), place })) => {
                write!(f, "{service}:{name}@{place}")
            }
        }
    }
}

impl TryFrom<String> for SecretRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<SecretRule> for String {
    fn from(rule: SecretRule) -> Self {
        rule.to_string()
    }
}

#[cfg(all(test, feature = "network"))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        /// Approvals and receipts keep a rule as it is printed.
        #[test]
        fn a_printed_rule_reads_back_the_same(
            typed in r"(KEY=)?(GET,PUT |github:|npm:@?(me@)?|pip:(me@)?|cargo:own@)?(A\.test|npm|github\.com|\[::1\])(:8443)?(/|/a|/%61|/\*){0,3}",
        ) {
            if let Ok(rule) = typed.parse::<SecretRule>() {
                prop_assert_eq!(rule.to_string().parse(), Ok(rule));
            }
        }
    }
}
