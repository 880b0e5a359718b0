//! Reads a model server's error, in any provider's shape, for what it is about.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hyper::HeaderMap;
use serde_json::Value;

use super::Reason;
use crate::text::printable;

const LONGEST_MESSAGE: usize = 400;

// Each list holds parts of codes and messages, in lower case.

const FILTERED: &[&str] = &[
    "bio_policy",
    "content_filter",
    "content_policy",
    "cyber_policy",
    "invalid_prompt",
    "policy_violation",
    "requires moderation",
];
const TOO_LONG: &[&str] = &[
    "context length",
    "context size",
    "context window",
    "context_length",
    "context_size",
    "input is too long",
    "prompt is too long",
];
/// The bare word "quota" is also used for limits per minute.
const SPENT: &[&str] = &[
    "api usage limits",
    "billing_error",
    "billing_hard_limit",
    "budget_exceeded",
    "credit balance",
    "insufficient_quota",
    "openrouter_guardrail_budget",
    "openrouter_key_limit",
    "openrouter_workspace_budget",
    "perday",
    "quota_exhausted",
    "spend_limit_exceeded",
    "spending cap",
    "spending limit",
    "too many tokens per day",
    "usage_limit_reached",
    "usage_not_included",
];
/// Gemini answers a bad key with 400.
const BAD_KEY: &[&str] = &["api key expired", "api key not valid", "api_key_invalid"];
const BAD_REQUEST: &[&str] = &["invalid_request", "validationexception"];

pub(super) struct ServerError {
    /// Every type, code and quota that it names.
    codes: Vec<String>,
    message: String,
    /// The status that the body states.
    status: Option<u16>,
    is_moderation: bool,
    /// Whether a Claude subscription has met its session or weekly limit.
    is_plan_spent: bool,
    resets: Option<SystemTime>,
    pub(super) wait: Option<Duration>,
}

impl ServerError {
    pub(super) fn read(headers: &HeaderMap, body: &str) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        let document: Value = serde_json::from_str(body).unwrap_or_default();
        let places = ["/error", "/0/error", "/response/error"];
        let error = places.iter().find_map(|place| document.pointer(place)).unwrap_or(&document);
        let metadata = &error["metadata"];
        let details = items(&error["details"]);

        let violations = details.iter().flat_map(|detail| items(&detail["violations"]));
        let mut codes: Vec<String> = [&error["type"], &error["code"], &error["status"]]
            .into_iter()
            .chain([&metadata["error_type"], &metadata["limit_source"]])
            .chain(details.iter().map(|detail| &detail["reason"]))
            .chain(violations.map(|violation| &violation["quotaId"]))
            .filter_map(Value::as_str)
            // Azure repeats the status as its code.
            .filter(|code| !code.parse().is_ok_and(|status: u16| (400..600).contains(&status)))
            .chain(header("x-amzn-errortype").and_then(|kind| kind.split(':').next()))
            .map(Into::into)
            .collect();
        codes.dedup();
        let message = [&error["message"], &error["Message"], error].map(Value::as_str);
        let fallback = if codes.is_empty() { body } else { "" };

        let is_plan_spent = header("anthropic-ratelimit-unified-status") == Some("rejected");
        let resets = header("anthropic-ratelimit-unified-reset").filter(|_| is_plan_spent);
        let resets = resets.and_then(|time| time.parse().ok()).or(error["resets_at"].as_u64());
        let delay = details.iter().find_map(|detail| detail["retryDelay"].as_str());
        let waits = [
            header("retry-after").and_then(|value| seconds(value).or_else(|| until(value))),
            header("retry-after-ms").and_then(seconds).map(|wait| wait / 1000),
            delay.and_then(|delay| seconds(delay.strip_suffix('s')?)),
        ];
        Self {
            message: message.into_iter().flatten().next().unwrap_or(fallback).into(),
            codes,
            status: error["code"].as_u64().filter(|c| (400..600).contains(c)).map(|c| c as u16),
            is_moderation: metadata["reasons"].is_array(),
            is_plan_spent,
            // Later times cannot all be printed.
            resets: resets
                .filter(|&time| time <= u32::MAX.into())
                .map(|time| UNIX_EPOCH + Duration::from_secs(time)),
            wait: waits.into_iter().flatten().max(),
        }
    }

    /// An error inside a stream has no `status`.
    pub(super) fn reason(&self, status: Option<u16>) -> Reason {
        let text = format!("{} {}", self.codes.join(" "), self.message).to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let has_wait = self.wait.is_some();
        match status.or(self.status) {
            _ if self.is_moderation || says(FILTERED) => Reason::Content,
            // OpenRouter, while the cost of other requests is held against the balance.
            Some(402) if has_wait => Reason::Passing,
            Some(429) if self.is_plan_spent => Reason::Quota,
            _ if says(SPENT) => Reason::Quota,
            // Gemini says this of a limit per minute too, but then gives a delay.
            _ if says(&["exhausted your capacity"]) && !has_wait => Reason::Quota,
            _ if says(BAD_KEY) => Reason::Key,
            _ if status.is_none() && says(TOO_LONG) => Reason::Content,
            // Bedrock's 424, which it asks to have repeated.
            _ if says(&["modelstreamerrorexception"]) => Reason::Passing,
            Some(status) => Reason::of_status(status),
            None if says(BAD_REQUEST) => Reason::Request,
            None => Reason::Passing,
        }
    }

    pub(super) fn summary(&self) -> String {
        let mut parts = self.codes.clone();
        parts.extend(Some(self.message.clone()).filter(|message| !message.is_empty()));
        parts.dedup();
        let line = one_line(&parts.join(": "));
        match self.resets {
            Some(time) => format!("{line} (resets at {})", humantime::format_rfc3339_seconds(time)),
            None => line,
        }
    }
}

pub(super) fn one_line(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(line.chars().take(LONGEST_MESSAGE).collect::<String>())
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}

fn until(date: &str) -> Option<Duration> {
    let date = httpdate::parse_http_date(date).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::Reason::*;
    use super::*;

    fn read(headers: &[(&'static str, &str)], error: &Value) -> ServerError {
        let headers =
            headers.iter().map(|(name, text)| (name.parse().unwrap(), text.parse().unwrap()));
        ServerError::read(&headers.collect(), &json!({"error": error}).to_string())
    }

    #[test]
    fn each_providers_status_is_told_apart() {
        let wait = &[("retry-after", "3")][..];
        let plan = &[("anthropic-ratelimit-unified-status", "rejected")][..];
        let broken = &[("x-amzn-errortype", "ModelStreamErrorException:http://a.test/")][..];
        let minute = json!({"quotaId": "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"});
        let mut violations = vec![minute; 9];
        violations.push(json!({"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}));
        let capacity = "You have exhausted your capacity on this model.";
        for (status, headers, error, expected) in [
            (401, &[][..], json!("no"), Key),
            (403, &[], json!({"message": "forbidden"}), Key),
            (400, &[], json!({"details": [{"reason": "API_KEY_INVALID"}]}), Key),
            (429, &[], json!({"message": "x".repeat(999), "code": "insufficient_quota"}), Quota),
            (429, &[], json!({"message": "Quota exceeded per minute"}), Passing),
            (429, &[], json!({"details": [{"violations": violations[..9]}]}), Passing),
            (429, &[], json!({"details": [{"violations": violations}]}), Quota),
            (429, &[], json!({"message": capacity}), Quota),
            (429, &[], json!({"message": capacity, "details": [{"retryDelay": "2s"}]}), Passing),
            (429, &[], json!({"type": "usage_limit_reached"}), Quota),
            (429, &[], json!({"message": "Too many tokens per day, please wait"}), Quota),
            (429, &[], json!({"message": "Too many tokens, please wait"}), Passing),
            (429, wait, json!({"type": "rate_limit_error"}), Passing),
            (429, plan, json!({"type": "rate_limit_error"}), Quota),
            (402, &[], json!({"code": 402}), Quota),
            (402, wait, json!({"code": 402}), Passing),
            (403, &[], json!({"metadata": {"reasons": ["violence"]}}), Content),
            (403, &[], json!({"metadata": {"limit_source": "openrouter_key_limit"}}), Quota),
            (400, &[], json!({"code": "content_filter"}), Content),
            (404, &[], json!({"code": "DeploymentNotFound"}), Request),
            (424, broken, json!({}), Passing),
        ] {
            assert_eq!(read(headers, &error).reason(Some(status)), expected, "{status} {error}");
        }
    }

    #[test]
    fn an_error_in_a_stream_passes_unless_it_says_otherwise() {
        for (error, expected) in [
            (json!({"type": "overloaded_error"}), Passing),
            (json!({"code": "server_error"}), Passing),
            (json!({"code": 502, "message": "Provider disconnected"}), Passing),
            (json!({"type": "throttlingException"}), Passing),
            (json!({"code": "invalid_prompt"}), Content),
            (json!({"code": "cyber_policy"}), Content),
            (json!({"code": "context_length_exceeded"}), Content),
            (json!({"message": "This model's maximum context length is 8192 tokens"}), Content),
            (json!({"type": "invalid_request_error"}), Request),
            (json!({"type": "validationException"}), Request),
            (json!({"code": 400}), Request),
            (json!({"code": "insufficient_quota"}), Quota),
        ] {
            assert_eq!(read(&[], &error).reason(None), expected, "{error}");
        }
    }

    #[test]
    fn the_wait_is_the_longest_that_the_headers_or_the_body_ask_for() {
        let delay = json!({"details": [{"reason": "X"}, {"retryDelay": "34.5s"}]});
        for (headers, error, millis) in [
            (&[("retry-after", "2")][..], &json!({}), 2000),
            (&[("retry-after-ms", "2500")], &json!({}), 2500),
            (&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], &json!({}), 0),
            (&[("retry-after", "2")], &delay, 34_500),
        ] {
            assert_eq!(read(headers, error).wait, Some(Duration::from_millis(millis)));
        }
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn any_error_is_one_printable_line(text: String, number: u64, delay: f64) {
            let details = json!([{"retryDelay": format!("{delay}s"), "violations": text}, text]);
            let error = json!({"message": text, "code": number, "resets_at": number, "details": details});
            for error in [read(&[], &error), ServerError::read(&HeaderMap::new(), &text)] {
                prop_assert!(!error.summary().contains(char::is_control));
            }
        }
    }
}
