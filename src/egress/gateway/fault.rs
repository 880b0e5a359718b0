//! Why a request to a model gave no whole reply.

use std::fmt;
use std::time::Duration;

use hyper::HeaderMap;

use super::server_error::ServerError;

/// Texts in it are one printable line, and never hold the key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fault {
    Status {
        code: u16,
        reason: Reason,
        retry_after: Option<Duration>,
        message: String,
    },
    /// An error event in a reply that began well.
    InStream {
        reason: Reason,
        message: String,
    },
    Unreachable(String),
    /// The token command failed.
    NoToken(String),
    /// The connection broke in mid-reply, or the reply was damaged.
    Cut,
    /// The reply ended cleanly, but without its protocol's last event.
    EndedEarly,
    Stalled,
    TokenLimit,
    RequestLimit,
}

/// What a model server's error is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Key,
    /// The account or the subscription has nothing left, and a short wait will not help.
    Quota,
    /// What the conversation holds: a filter refused it, or it has grown too long.
    Content,
    /// The request, which would be refused again.
    Request,
    /// The same request may succeed later.
    Passing,
}

impl Reason {
    /// What a status says by itself.
    pub(crate) fn of_status(status: u16) -> Self {
        match status {
            401 | 403 => Self::Key,
            402 => Self::Quota,
            408 | 409 | 425 | 429 | 500 | 502.. => Self::Passing,
            _ => Self::Request,
        }
    }
}

impl Fault {
    pub(super) fn status(code: u16, headers: &HeaderMap, body: &str) -> Self {
        let error = ServerError::read(headers, body);
        let reason = error.reason(Some(code));
        Self::Status { code, reason, retry_after: error.wait, message: error.summary() }
    }

    pub(super) fn in_stream(event: &str) -> Self {
        let error = ServerError::read(&HeaderMap::new(), event);
        Self::InStream { reason: error.reason(None), message: error.summary() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { code, message, .. } if message.is_empty() => {
                write!(f, "the model server answered {code}")
            }
            Self::Status { code, message, .. } => {
                write!(f, "the model server answered {code}: {message}")
            }
            Self::InStream { message, .. } => {
                write!(f, "the model server failed in mid-reply: {message}")
            }
            Self::Unreachable(cause) => write!(f, "the model server cannot be reached: {cause}"),
            Self::NoToken(cause) => write!(f, "`token_command` gave no token: {cause}"),
            Self::Cut => write!(f, "the model's reply was cut off"),
            Self::EndedEarly => write!(f, "the model's reply ended early"),
            Self::Stalled => write!(f, "the model's reply stalled"),
            Self::TokenLimit => write!(f, "the token limit is reached"),
            Self::RequestLimit => write!(f, "the request limit is reached"),
        }
    }
}
