//! From what an agent sent to what the upstream is sent.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use serde_json::value::{RawValue, to_raw_value};
use url::Url;

use super::protocol::Route;
use super::{Gateway, Protocol};

/// How the names of the headers that pass begin. Others could choose another account, host or
/// method, or an encoding in which the gateway cannot count.
const HEADERS: [&str; 14] = [
    "anthropic-",
    "content-type",
    "conversation",
    "http-referer",
    "openai-beta",
    "originator",
    "session",
    "user-agent",
    "x-app",
    "x-codex-",
    "x-goog-api-client",
    "x-session-",
    "x-stainless-",
    "x-title",
];

const QUERIES: [&str; 3] = ["alt=sse", "beta=true", "client_version="];

impl Gateway {
    pub(super) fn route(&self, head: &Parts) -> Option<Route> {
        self.protocol.route(&head.method, head.uri.path().strip_prefix(self.root())?)
    }

    /// Where a request with a route goes. Its own scheme and host play no part.
    pub(super) fn target(&self, head: &Parts) -> Url {
        let asked = head.uri.query().unwrap_or_default().split('&');
        let known = asked.filter(|pair| QUERIES.iter().any(|start| pair.starts_with(start)));
        let query = self.base.query().into_iter().chain(known).collect::<Vec<_>>().join("&");
        let mut url = self.base.clone();
        url.set_path(head.uri.path());
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        url
    }

    pub(super) fn headers(&self, head: &Parts) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (name, value) in &head.headers {
            if name == "accept" || HEADERS.iter().any(|start| name.as_str().starts_with(start)) {
                headers.append(name, value.clone());
            }
        }
        headers.insert("accept-encoding", HeaderValue::from_static("identity"));
        if let Some((name, value)) = self.key.as_ref().map(|key| self.protocol.credential(key)) {
            let mut value = HeaderValue::try_from(value).expect("`new` checked the key");
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        headers
    }

    /// The body of a request to generate, such that the reply will state its usage.
    pub(super) fn metered(&self, body: Bytes) -> Result<Bytes, String> {
        if matches!(self.protocol, Protocol::Messages | Protocol::Gemini) {
            return Ok(body);
        }
        let unreadable = |cause| format!("the request is not a JSON object: {cause}");
        let with_usage = to_raw_value(&serde_json::json!({"include_usage": true}));
        let with_usage = with_usage.map_err(unreadable)?;
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&body).map_err(unreadable)?;
        let is_on = |name| fields.get(name).is_some_and(|v| !["false", "null"].contains(&v.get()));
        if is_on("background") {
            return Err("a background request is refused: its tokens cannot be counted".into());
        }
        if self.protocol == Protocol::Chat && is_on("stream") {
            fields.insert("stream_options".into(), &with_usage);
        }
        serde_json::to_vec(&fields).map(Bytes::from).map_err(unreadable)
    }
}
