//! What each model service rejects. Each file names the sources that its rules come from.
//!
//! The statuses are the services' own. The messages are ours, and no product code may rely on them.

mod chat;
mod gemini;
mod messages;
mod responses;
mod tests;

use serde_json::{Value, json};

use super::model::Request;

pub use self::chat::thinks_aloud;

#[derive(Debug, Clone)]
pub struct Rejection {
    pub status: u16,
    pub reason: String,
}

type Verdict = Result<(), Rejection>;

#[derive(Clone, Copy)]
pub enum Service {
    Responses,
    Chat,
    Messages,
    Gemini,
}

impl Service {
    pub fn at(path: &str) -> Option<Self> {
        match path.rsplit(['/', ':']).next()? {
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::Chat),
            "messages" => Some(Self::Messages),
            "generateContent" | "streamGenerateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    pub fn check(self, request: &Request) -> Verdict {
        match self {
            Self::Responses => responses::check(request),
            Self::Chat => chat::check(request),
            Self::Messages => messages::check(request),
            Self::Gemini => gemini::check(request),
        }
    }

    /// The base64 data of each image, where this service looks for images.
    pub fn images(self, body: &Value) -> Vec<&str> {
        match self {
            Self::Responses => responses::images(body),
            Self::Chat => chat::images(body),
            Self::Messages => messages::images(body),
            Self::Gemini => gemini::images(body),
        }
    }

    pub fn error(self, Rejection { status, reason }: &Rejection) -> Value {
        match (self, status) {
            (Self::Responses | Self::Chat, _) => {
                json!({"error": {"type": "invalid_request_error", "message": reason}})
            }
            (Self::Messages, 401) => json!({"type": "error",
                "error": {"type": "authentication_error", "message": reason}}),
            (Self::Messages, _) => json!({"type": "error",
                "error": {"type": "invalid_request_error", "message": reason}}),
            (Self::Gemini, 403) => {
                json!({"error": {"code": 403, "status": "PERMISSION_DENIED", "message": reason}})
            }
            (Self::Gemini, _) => {
                json!({"error": {"code": status, "status": "INVALID_ARGUMENT", "message": reason}})
            }
        }
    }
}

fn require(holds: bool, status: u16, reason: impl Into<String>) -> Verdict {
    if holds { Ok(()) } else { Err(Rejection { status, reason: reason.into() }) }
}

/// Every key that the tests issue says that it is made up. The gateway's placeholder does not.
fn is_issued(key: Option<&str>) -> bool {
    key.is_some_and(|key| key.contains("made-up"))
}

fn bearer(request: &Request) -> Option<&str> {
    request.header("authorization")?.strip_prefix("Bearer ")
}

/// OpenAI takes a bearer token. Azure serves the same protocols, and also takes `api-key`.
fn require_openai_key(request: &Request) -> Verdict {
    require(is_issued(bearer(request).or(request.header("api-key"))), 401, "no valid key")
}

fn require_fields(object: &Value, names: &[&str]) -> Verdict {
    let present =
        |name: &&str| require(!object[name].is_null(), 400, format!("`{name}` is missing"));
    names.iter().try_for_each(present)
}

/// `known` is a list of words.
fn require_known_fields(object: &Value, known: &str, status: u16) -> Verdict {
    object.as_object().into_iter().flatten().try_for_each(|(name, _)| {
        require(
            known.split_whitespace().any(|it| it == name),
            status,
            format!("`{name}` is unknown"),
        )
    })
}

/// A value that is left out passes. `known` is a list of words.
fn require_among(value: &Value, known: &str, what: &str) -> Verdict {
    let is_known = value.is_null() || known.split_whitespace().any(|word| value == word);
    require(is_known, 400, format!("the {what} {value} is unknown"))
}

/// Each tool call has one result, and each result has a call.
fn require_paired<'a>(
    calls: impl IntoIterator<Item = &'a Value>,
    results: impl IntoIterator<Item = &'a Value>,
) -> Verdict {
    let mut open = Vec::from_iter(calls);
    for result in results {
        let call = open.iter().position(|call| *call == result);
        require(call.is_some(), 400, format!("the result {result} has no call"))?;
        open.remove(call.unwrap());
    }
    require(open.is_empty(), 400, format!("a call has no result: {open:?}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn of_type<'a>(items: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    list(items).iter().filter(move |item| item["type"] == name)
}

fn data_of_url(url: &Value) -> Option<&str> {
    Some(url.as_str()?.strip_prefix("data:image/")?.split_once(";base64,")?.1)
}
