//! What differs between the four model APIs: routes, usage and the last event.

use hyper::Method;
use serde_json::Value;

use super::Usage;
use crate::policy::words;

words! {
    /// The protocol of a model server.
    #[schemars(rename = "Api")]
    pub(crate) enum Protocol {
        /// OpenAI Responses.
        Responses = "responses",
        /// OpenAI Chat Completions.
        Chat = "chat",
        /// Anthropic Messages.
        Messages = "messages",
        /// Google's Gemini API.
        Gemini = "gemini",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    /// Spends tokens, so it is counted and limited.
    Generate,
    /// Lists models or counts a prompt's tokens.
    Ask,
}

/// How far a reply has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    Partial,
    /// The answer is whole, though its usage may follow.
    MayEnd,
    Ended,
}

impl Protocol {
    /// What this protocol's own clients add to a base URL, and other clients expect in it.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::Responses | Self::Chat => "",
            Self::Messages => "/v1",
            Self::Gemini => "/v1beta",
        }
    }

    /// If `path` is a whole endpoint, as consoles show it: its protocol, and its base URL's path.
    pub(crate) fn of_endpoint(path: &str) -> Option<(Self, &str)> {
        let path = path.trim_end_matches('/');
        let mut starts = path.match_indices('/').map(|(start, _)| start);
        starts.find_map(|start| {
            let (base, route) = path.split_at(start);
            let protocol = [Self::Responses, Self::Chat, Self::Messages, Self::Gemini]
                .into_iter()
                .find(|protocol| protocol.route(&Method::POST, route) == Some(Route::Generate))?;
            Some((protocol, base))
        })
    }

    /// A base URL's path, without a version that this protocol's routes repeat.
    pub(super) fn root(self, path: &str) -> &str {
        let path = path.trim_end_matches('/');
        path.strip_suffix(self.version()).unwrap_or(path)
    }

    /// The same key also opens files, batches and fine-tuning, so all other routes are closed.
    pub(super) fn route(self, method: &Method, path: &str) -> Option<Route> {
        match (self, method.as_str(), path) {
            (Self::Responses, "POST", "/responses" | "/responses/compact")
            | (Self::Chat, "POST", "/chat/completions")
            | (Self::Messages, "POST", "/v1/messages") => Some(Route::Generate),
            (Self::Responses | Self::Chat, "GET", "/models")
            | (Self::Responses, "POST", "/responses/input_tokens")
            | (Self::Messages, "GET", "/v1/models")
            | (Self::Messages, "POST", "/v1/messages/count_tokens")
            | (Self::Gemini, "GET", "/v1beta/models") => Some(Route::Ask),
            (Self::Gemini, "POST", _) => gemini_route(path),
            _ => None,
        }
    }

    /// The running total that an event or a whole reply states. A part that it omits is zero.
    pub(super) fn usage(self, event: &Value) -> Usage {
        let places = ["/usage", "/response/usage", "/message/usage", "/usageMetadata"];
        let usage = places.iter().find_map(|place| event.pointer(place).filter(|u| u.is_object()));
        let count = |paths: &[&str]| {
            let found = paths.iter().filter_map(|path| usage?.pointer(path)?.as_u64());
            found.fold(0, u64::saturating_add)
        };
        // xAI leaves reasoning out of the output, so it shows only in the total.
        let output = |input: &str, output: &str| match count(&[input]) {
            0 => count(&[output]),
            input => count(&[output]).max(count(&["/total_tokens"]).saturating_sub(input)),
        };
        let stated = match self {
            Self::Responses => Usage {
                input: count(&["/input_tokens"]),
                cached: count(&["/input_tokens_details/cached_tokens"]),
                output: output("/input_tokens", "/output_tokens"),
                reasoning: count(&["/output_tokens_details/reasoning_tokens"]),
            },
            Self::Chat => Usage {
                input: count(&["/prompt_tokens"]),
                cached: count(&["/prompt_tokens_details/cached_tokens"]),
                output: output("/prompt_tokens", "/completion_tokens"),
                reasoning: count(&["/completion_tokens_details/reasoning_tokens"]),
            },
            Self::Messages => Usage {
                input: count(&[
                    "/input_tokens",
                    "/cache_read_input_tokens",
                    "/cache_creation_input_tokens",
                ]),
                cached: count(&["/cache_read_input_tokens"]),
                output: count(&["/output_tokens"]),
                reasoning: count(&["/output_tokens_details/thinking_tokens"]),
            },
            Self::Gemini => Usage {
                input: count(&["/promptTokenCount", "/toolUsePromptTokenCount"]),
                cached: count(&["/cachedContentTokenCount"]),
                output: count(&["/candidatesTokenCount", "/thoughtsTokenCount"]),
                reasoning: count(&["/thoughtsTokenCount"]),
            },
        };
        stated.combine(bedrock_usage(&event["amazon-bedrock-invocationMetrics"]), u64::max)
    }

    pub(super) fn progress(self, event: &Value) -> Progress {
        let has = |path| event.pointer(path).and_then(Value::as_str).is_some_and(|s| !s.is_empty());
        match (self, event["type"].as_str()) {
            (Self::Responses, Some("response.completed" | "response.incomplete"))
            | (Self::Messages, Some("message_stop")) => Progress::Ended,
            (Self::Chat, _) if has("/choices/0/finish_reason") => Progress::MayEnd,
            (Self::Gemini, _)
                if has("/candidates/0/finishReason") || has("/promptFeedback/blockReason") =>
            {
                Progress::MayEnd
            }
            _ => Progress::Partial,
        }
    }
}

/// What Bedrock bills, which it adds to the last event.
fn bedrock_usage(metrics: &Value) -> Usage {
    let count = |name: &str| metrics[name].as_u64().unwrap_or(0);
    let cached = count("cacheReadInputTokenCount");
    let uncached = count("inputTokenCount").saturating_add(count("cacheWriteInputTokenCount"));
    let input = uncached.saturating_add(cached);
    Usage { input, cached, output: count("outputTokenCount"), reasoning: 0 }
}

/// Whether an event of any of the protocols reports a failure.
pub(super) fn is_error(event: &Value) -> bool {
    !event["error"].is_null() || matches!(event["type"].as_str(), Some("error" | "response.failed"))
}

fn gemini_route(path: &str) -> Option<Route> {
    let rest = ["/v1beta/models/", "/v1/models/"].iter().find_map(|p| path.strip_prefix(p))?;
    let (model, action) = rest.rsplit_once(':')?;
    let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"-._/:@".contains(&c);
    match action {
        _ if model.contains("..") || !model.bytes().all(is_plain) => None,
        "generateContent" | "streamGenerateContent" => Some(Route::Generate),
        "countTokens" => Some(Route::Ask),
        _ => None,
    }
}
