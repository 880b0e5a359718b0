//! What could be added to a policy, to allow something.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One addition to a policy, under its key in a policy file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Grant {
    Ro(String),
    Rw(String),
    Scratch(String),
    Device(String),
    #[serde(rename = "allow_hosts")]
    AllowHost(String),
    #[serde(rename = "host_ports")]
    HostPort(u16),
    Network(String),
}

impl Grant {
    /// These grants, without any that another one includes.
    pub(crate) fn smallest<'a>(grants: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let all: BTreeSet<&Self> = grants.into_iter().collect();
        let is_needed =
            |grant: &Self| !all.iter().any(|&other| other != grant && other.includes(grant));
        all.iter().filter(|grant| is_needed(grant)).map(|&grant| grant.clone()).collect()
    }

    /// The command that gives this to the running sandbox `name`, if one can, ready to paste.
    pub(crate) fn as_command(&self, name: &str) -> Option<String> {
        match self {
            // An escape would name another path, and fish reads a backslash even between quotes.
            Self::Ro(value) | Self::AllowHost(value)
                if value.contains('\\') || crate::text::printable(value) != *value =>
            {
                None
            }
            // It would be taken for a flag.
            Self::AllowHost(host) if host.starts_with('-') => None,
            Self::Ro(_) | Self::AllowHost(_) | Self::HostPort(_) => {
                Some(format!("coldroom allow {name} {self}"))
            }
            Self::Rw(_) | Self::Scratch(_) | Self::Device(_) | Self::Network(_) => None,
        }
    }

    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Rw(wide), Self::Rw(narrow) | Self::Ro(narrow))
            | (Self::Ro(wide), Self::Ro(narrow))
            | (Self::Scratch(wide), Self::Scratch(narrow)) => Path::new(narrow).starts_with(wide),
            _ => false,
        }
    }
}

/// Writes the flag, ready to paste into a shell.
impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flag, value) = match self {
            Self::Ro(path) => ("ro", path),
            Self::Rw(path) => ("rw", path),
            Self::Scratch(path) => ("scratch", path),
            Self::Device(path) => ("device", path),
            Self::AllowHost(host) => ("allow-host", host),
            Self::HostPort(port) => ("host-port", &port.to_string()),
            Self::Network(name) => ("network", name),
        };
        let value = crate::text::printable(value);
        if value.chars().all(|c| c.is_alphanumeric() || "/._-:+@".contains(c)) {
            write!(f, "--{flag} {value}")
        } else {
            write!(f, "--{flag} '{}'", value.replace('\'', r"'\''"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_that_a_wider_one_includes_is_left_out() {
        let ro = |p: &str| Grant::Ro(p.into());
        let rw = |p: &str| Grant::Rw(p.into());
        let wanted = [ro("/a"), rw("/a/b"), rw("/a/b"), ro("/a/b"), rw("/a/b/c"), rw("/a/bc")];
        assert_eq!(Grant::smallest(&wanted), [ro("/a"), rw("/a/b"), rw("/a/bc")]);
    }

    #[test]
    fn a_command_is_offered_only_where_it_means_what_was_denied() {
        let command = |grant: Grant| grant.as_command("box");
        let quoted = command(Grant::Ro("/a b/$(c)'".into()));
        assert_eq!(quoted.unwrap(), r"coldroom allow box --ro '/a b/$(c)'\'''");
        for path in ["/a\n", "/a\x1b[2J", r"/a\'; b"] {
            assert_eq!(command(Grant::Ro(path.into())), None, "{path:?}");
        }
        assert_eq!(command(Grant::AllowHost("--help".into())), None);
        assert_eq!(command(Grant::Rw("/a".into())), None);
    }

    #[test]
    fn a_flag_is_one_word_to_a_shell_whatever_the_name() {
        assert_eq!(Grant::Rw("/srv/data".into()).to_string(), "--rw /srv/data");
        assert_eq!(Grant::Ro("/a'; $(b)\n".into()).to_string(), r"--ro '/a'\''; $(b)\n'");
    }
}
