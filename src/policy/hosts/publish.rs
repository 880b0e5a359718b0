//! `[HOSTPORT:]PORT`: a server in the sandbox, offered on the host's loopback.

use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "String")]
pub(crate) struct Publish {
    /// With 0, any free port.
    pub(crate) host: u16,
    pub(crate) inside: u16,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a port, or \"HOSTPORT:PORT\"")]
enum Written {
    Number(i64),
    Text(String),
}

pub(in crate::policy) fn port(text: &str) -> Result<u16, String> {
    let port = text.parse().map(NonZeroU16::get);
    port.map_err(|_| format!("a port is a number from 1 to 65535, not `{}`", printable(text)))
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, inside) = text.split_once(':').unwrap_or((text, text));
        let port = |part: &str| {
            port(part.trim())
                .map_err(|why| format!("write PORT or HOSTPORT:PORT to publish: {why}"))
        };
        if text.trim() == "0" {
            return Err("to publish on a free port, write 0:PORT with the sandbox's port".into());
        }
        let host = if host.trim() == "0" { 0 } else { port(host)? };
        Ok(Self { host, inside: port(inside)? })
    }
}

impl fmt::Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.inside)
    }
}

impl TryFrom<Written> for Publish {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Number(port) => port.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
    }
}

impl From<Publish> for String {
    fn from(publish: Publish) -> Self {
        publish.to_string()
    }
}
