//! The `env` of a policy: variables to set, or to pass on from the caller.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::Host;
use crate::text::printable;
use crate::{Error, Result};

/// These tell a toolchain where libraries are, or how to build.
const BUILD_VARIABLES: [&str; 22] = [
    "BUNDLE_GEMFILE",
    "BUNDLE_PATH",
    "CFLAGS",
    "CLASSPATH",
    "CMAKE_PREFIX_PATH",
    "CPATH",
    "CPPFLAGS",
    "CXXFLAGS",
    "GEM_HOME",
    "GEM_PATH",
    "GOFLAGS",
    "LDFLAGS",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "LUA_PATH",
    "NODE_PATH",
    "PERL5LIB",
    "PKG_CONFIG_PATH",
    "PYTHONPATH",
    "RUBYLIB",
    "RUSTFLAGS",
    "R_LIBS",
];

/// What to say when a command fails without such variables that the caller has.
pub(crate) fn hint(host: &Host, inside: &BTreeMap<OsString, OsString>) -> Option<String> {
    let is_dropped = |name: &&str| {
        host.var(name).is_some_and(|value| !value.is_empty())
            && !inside.contains_key(OsStr::new(name))
    };
    let dropped: Vec<&str> = BUILD_VARIABLES.into_iter().filter(is_dropped).collect();
    let flags: Vec<String> = dropped.iter().map(|name| format!("--env {name}")).collect();
    (!dropped.is_empty()).then(|| {
        format!(
            "the command did not get your {}: if that matters, pass {}",
            dropped.join(", "),
            flags.join(" ")
        )
    })
}

/// Each name, with its value or with `None` for the caller's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Typed", into = "Vec<String>")]
pub(crate) struct Variables(pub(crate) BTreeMap<OsString, Option<OsString>>);

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a list of \"NAME\" and \"NAME=VALUE\", or a table of strings"
)]
enum Typed {
    List(Vec<String>),
    Table(BTreeMap<String, String>),
}

impl Variables {
    /// Adds `NAME` or `NAME=VALUE`.
    pub(crate) fn add(&mut self, entry: impl AsRef<OsStr>) {
        let parts = entry.as_ref().as_bytes().splitn(2, |&byte| byte == b'=');
        let mut parts = parts.map(|part| OsStr::from_bytes(part).to_owned());
        self.0.insert(parts.next().unwrap_or_default(), parts.next());
    }

    /// Each name with its value, which is `None` where it should come from a caller that has none.
    pub(crate) fn values(
        &self,
        caller: impl Fn(&OsStr) -> Option<OsString>,
    ) -> Result<Vec<(OsString, Option<OsString>)>> {
        let entries = self.0.iter().map(|(name, value)| {
            match name.is_empty() || name.as_bytes().contains(&b'=') {
                true => {
                    Err(Error::invalid(format!("`{}` cannot name a variable", printable(name))))
                }
                false => Ok((name.clone(), value.clone().or_else(|| caller(name)))),
            }
        });
        entries.collect()
    }

    /// The warning for a name that has no value.
    pub(crate) fn unset(name: &OsStr) -> String {
        format!("{} is not set, so it is not passed", printable(name))
    }
}

impl From<Typed> for Variables {
    fn from(typed: Typed) -> Self {
        let mut variables = Self::default();
        match typed {
            Typed::List(entries) => entries.iter().for_each(|entry| variables.add(entry)),
            Typed::Table(table) => {
                variables.0.extend(table.into_iter().map(|(k, v)| (k.into(), Some(v.into()))));
            }
        }
        variables
    }
}

impl From<Variables> for Vec<String> {
    fn from(variables: Variables) -> Self {
        let entries = variables.0.into_iter().map(|(name, value)| match value {
            Some(value) => format!("{}={}", name.display(), value.display()),
            None => name.display().to_string(),
        });
        entries.collect()
    }
}
