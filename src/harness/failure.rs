//! Why a call gave no message.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A cause is quoted in the journal and on the terminal, and an agent may have written it.
const LONGEST_CAUSE: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) cause: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FailureKind {
    /// The model server refused the key.
    Rejected,
    /// The account has nothing left to spend.
    Quota,
    /// The model server kept failing through every retry.
    Unavailable,
    /// The CLI, an MCP server or the model could not be started.
    Setup,
    /// The tokens that were left are spent.
    Budget,
    /// The caller ended the call.
    Cancelled,
    /// The agent went past its time or its number of requests.
    Timeout,
    /// The agent ended without a final message.
    Agent,
}

impl FailureKind {
    /// Whether the fault is not the role's, so that it must never count as a result.
    pub(crate) fn stops_run(self) -> bool {
        matches!(self, Self::Rejected | Self::Quota | Self::Unavailable | Self::Setup)
    }

    pub(super) fn because(self, cause: impl fmt::Display) -> Failure {
        let mut cause = cause.to_string();
        if cause.len() > LONGEST_CAUSE {
            cause.replace_range(cause.floor_char_boundary(LONGEST_CAUSE).., "...");
        }
        Failure { kind: self, cause }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::printable(&self.cause))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let error = Self::failed(failure.to_string());
        match failure.kind {
            FailureKind::Rejected => error.with_help(
                "check the key or `token_command`, and `base_url`; with `login`, run the CLI once on the host to renew it",
            ),
            FailureKind::Quota => error.with_help("wait until the limit resets, add credit to the account, or use another key"),
            FailureKind::Unavailable => error.with_help("try again later; raise `retries` only if the server asks for no wait over 15 minutes"),
            _ => error,
        }
    }
}
