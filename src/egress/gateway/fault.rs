//! Why a request to a model gave no whole reply.

use std::fmt;
use std::time::{Duration, SystemTime};

use hyper::HeaderMap;
use serde_json::Value;

use crate::text::printable;

const LONGEST_MESSAGE: usize = 400;

/// Texts in it are one printable line, and never hold the key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Fault {
    Status {
        code: u16,
        retry_after: Option<Duration>,
        message: String,
    },
    /// An error event in a reply that began well.
    InStream(String),
    Unreachable(String),
    /// The connection broke in mid-reply.
    Cut,
    /// The reply ended cleanly, but without its protocol's last event.
    EndedEarly,
    Stalled,
    TokenLimit,
    RequestLimit,
}

impl Fault {
    pub(super) fn status(code: u16, headers: &HeaderMap, body: &str) -> Self {
        Self::Status { code, retry_after: retry_after(headers), message: summary(body) }
    }

    pub(crate) fn is_rejected_key(&self) -> bool {
        // Gemini answers a bad key with 400.
        matches!(self, Self::Status { code: 401 | 403, .. })
            || self.mentions(&["api_key_invalid", "api key not valid", "api key expired"])
    }

    /// Whether waiting will not help. The bare word "quota" is also used for limits per minute.
    pub(crate) fn is_spent_quota(&self) -> bool {
        matches!(self, Self::Status { code: 402, .. })
            || self.mentions(&[
                "insufficient_quota",
                "billing_hard_limit",
                "usage_limit_reached",
                "billing_error",
                "credit balance",
                "api usage limits",
                "perday",
            ])
    }

    fn mentions(&self, phrases: &[&str]) -> bool {
        let (Self::Status { message, .. } | Self::InStream(message)) = self else { return false };
        let message = message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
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
            Self::InStream(message) => write!(f, "the model server failed in mid-reply: {message}"),
            Self::Unreachable(cause) => write!(f, "the model server cannot be reached: {cause}"),
            Self::Cut => write!(f, "the model's reply was cut off"),
            Self::EndedEarly => write!(f, "the model's reply ended early"),
            Self::Stalled => write!(f, "the model's reply stalled"),
            Self::TokenLimit => write!(f, "the token limit is reached"),
            Self::RequestLimit => write!(f, "the request limit is reached"),
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get("retry-after")?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => {
            let date = httpdate::parse_http_date(value).ok()?;
            Some(date.duration_since(SystemTime::now()).unwrap_or_default())
        }
    }
}

/// An error body as one short line, with the codes first so that cutting it loses none.
pub(super) fn summary(body: &str) -> String {
    let document: Value = serde_json::from_str(body).unwrap_or_default();
    let places = ["/error", "/0/error", "/response/error"];
    let error = places.iter().find_map(|place| document.pointer(place)).unwrap_or(&document);
    let details = error["details"].as_array().into_iter().flatten();
    let mut parts: Vec<&str> = [&error["type"], &error["code"], &error["status"]]
        .into_iter()
        .chain(details.flat_map(|detail| [&detail["reason"], &detail["violations"][0]["quotaId"]]))
        .chain([&error["message"], error])
        .filter_map(Value::as_str)
        .collect();
    parts.dedup();
    let text = if parts.is_empty() { body.to_owned() } else { parts.join(": ") };
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(line.chars().take(LONGEST_MESSAGE).collect::<String>())
}
