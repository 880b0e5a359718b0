//! The name of a network that sandboxes share.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::printable;

const LONGEST: usize = 63;

/// In lower case, and safe as the name of a file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct NetworkName(String);

impl FromStr for NetworkName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_ascii_lowercase();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if !starts_well || name.len() > LONGEST || !name.chars().all(is_plain) {
            return Err(format!(
                "a network's name is a letter or digit, then up to {} letters, digits, `-`, `_` \
                 and `.`, not `{}`",
                LONGEST - 1,
                printable(text)
            ));
        }
        // Whoever writes one of Docker's modes does not mean to join all others who wrote it.
        let instead = match name.as_str() {
            "none" => "a sandbox has no network unless it is granted one, so leave this out",
            "host" => "grant the host's ports with `--host-port`, and offer yours with `--publish`",
            "bridge" => "grant other hosts with `--allow-host`, or choose another name",
            _ => return Ok(Self(name)),
        };
        Err(format!("`{name}` is a mode of Docker's, and cannot name a network: {instead}"))
    }
}

impl fmt::Display for NetworkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl TryFrom<String> for NetworkName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<NetworkName> for String {
    fn from(name: NetworkName) -> Self {
        name.0
    }
}
