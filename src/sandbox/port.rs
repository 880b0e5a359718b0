//! A published port.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::hosts::Publish;

/// A port of the sandbox that is offered on the host's loopback.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PublishedPort {
    /// The port on the host. It is 0 only before the start, where a free one is to be picked.
    pub host: u16,
    /// The port in the sandbox.
    pub inside: u16,
}

impl From<Publish> for PublishedPort {
    fn from(Publish { host, inside }: Publish) -> Self {
        Self { host, inside }
    }
}

impl std::fmt::Display for PublishedPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "port {} is published at 127.0.0.1:{}", self.inside, self.host)
    }
}
