//! From what an agent sent to what the upstream is sent.

use bytes::Bytes;
use hyper::Method;
use hyper::header::{HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use url::Url;

use super::credential::Secret;
use super::object::Object;
use super::protocol::Route;
use super::{Gateway, Protocol};

pub(super) const BETAS: &str = "anthropic-beta";
/// Says that Codex has put its tools and instructions among the input.
pub(super) const RESPONSES_LITE: &str = "x-openai-internal-codex-responses-lite";
/// Anthropic takes a subscription's token only with this beta.
const OAUTH_BETA: &str = "oauth-2025-04-20";

/// How the names of the headers that pass begin. Others could choose another account, host or
/// method, or an encoding in which the gateway cannot count.
const HEADERS: [&str; 19] = [
    "anthropic-",
    "content-type",
    "conversation",
    "http-referer",
    "openai-beta",
    "originator",
    "session",
    "thread-id",
    "user-agent",
    "x-app",
    "x-claude-code-session-id",
    "x-client-request-id",
    "x-codex-",
    "x-goog-api-client",
    RESPONSES_LITE,
    "x-openai-subagent",
    "x-session-",
    "x-stainless-",
    "x-title",
];

/// How the names begin with which Codex has fields left out of a reply. Its usage could be one.
const EXCLUSIONS: &str = "x-codex-exclude";

const QUERIES: [&str; 3] = ["alt=sse", "beta=true", "client_version="];

/// A request as the upstream gets it, but for the key.
pub(super) struct Outgoing {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Outgoing {
    pub(super) fn betas(&self) -> Vec<String> {
        let lists = self.headers.get_all(BETAS).iter().filter_map(|list| list.to_str().ok());
        let betas = lists.flat_map(|list| list.split(',')).map(str::trim);
        betas.filter(|beta| !beta.is_empty()).map(Into::into).collect()
    }
}

impl Gateway {
    pub(super) fn route(&self, head: &Parts) -> Option<Route> {
        let path = head.uri.path().strip_prefix(self.root())?;
        let route = self.protocol.route(&head.method, path)?;
        self.cloud.is_none_or(|cloud| cloud.serves(route, path)).then_some(route)
    }

    /// What to send for a request that has a route. An error is for the agent.
    pub(super) fn outgoing(
        &self,
        route: Route,
        head: &Parts,
        body: Bytes,
    ) -> Result<Outgoing, String> {
        let mut request = Outgoing {
            method: head.method.clone(),
            url: self.target(head),
            headers: passed(&head.headers),
            body: if route == Route::Generate { self.metered(body)? } else { body },
        };
        if let Some(cloud) = self.cloud {
            let path = &head.uri.path()[self.root().len()..];
            cloud.translate(self.protocol, self.root(), path, &mut request)?;
        }
        Ok(request)
    }

    /// A request's headers, with the secret.
    pub(super) fn authorized(&self, request: &Outgoing, secret: Option<&Secret>) -> HeaderMap {
        let mut headers = request.headers.clone();
        let Some(secret) = secret else { return headers };
        for (name, value) in secret.headers(self.protocol, self.cloud) {
            let mut value = HeaderValue::try_from(value).expect("a secret fits a header");
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        if secret.is_claude_subscription() {
            let mut betas = request.betas();
            betas.retain(|beta| beta != OAUTH_BETA);
            betas.push(OAUTH_BETA.into());
            headers.insert(BETAS, betas.join(",").try_into().expect("they were in a header"));
        }
        headers
    }

    /// The request's own scheme and host play no part.
    fn target(&self, head: &Parts) -> Url {
        let asked = head.uri.query().unwrap_or_default().split('&');
        let known = asked.filter(|pair| QUERIES.iter().any(|start| pair.starts_with(start)));
        let query = self.base.query().into_iter().chain(known).collect::<Vec<_>>().join("&");
        let mut url = self.base.clone();
        url.set_path(head.uri.path());
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        url
    }

    /// The body of a request to generate, such that the reply will state its usage.
    pub(super) fn metered(&self, body: Bytes) -> Result<Bytes, String> {
        if matches!(self.protocol, Protocol::Messages | Protocol::Gemini) {
            return Ok(body);
        }
        let mut fields = Object::parse(&body)?;
        if fields.is_on("background") {
            return Err("a background request is refused: its tokens cannot be counted".into());
        }
        if self.protocol == Protocol::Chat && fields.is_on("stream") {
            // Mistral has refused the field as unknown, and states its usage unasked.
            if self.base.host_str() == Some("api.mistral.ai") {
                fields.remove("stream_options");
            } else {
                fields.set("stream_options", serde_json::json!({"include_usage": true}));
            }
        }
        Ok(fields.to_bytes())
    }
}

fn passed(sent: &HeaderMap) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in sent {
        let starts = |start: &str| name.as_str().starts_with(start);
        if name == "accept" || (HEADERS.into_iter().any(starts) && !starts(EXCLUSIONS)) {
            headers.append(name, value.clone());
        }
    }
    headers.insert("accept-encoding", HeaderValue::from_static("identity"));
    headers
}
