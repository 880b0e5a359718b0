//! The clouds that serve a protocol under routes of their own. An agent speaks the protocol as its
//! maker does, and each request is translated here.

use hyper::header::HeaderValue;
use url::Url;

use super::Protocol;
use super::object::Object;
use super::protocol::Route;
use super::request::{BETAS, Outgoing, RESPONSES_LITE};
use crate::policy::words;
use crate::{Error, Result};

words! {
    /// A cloud that serves models under routes of its own.
    pub(crate) enum Cloud {
        /// Azure OpenAI and Microsoft Foundry.
        Azure = "azure",
        /// Claude on Amazon Bedrock.
        Bedrock = "bedrock",
        /// Claude and Gemini on Google's Vertex AI.
        Vertex = "vertex",
    }
}

const AZURE_DOMAINS: [&str; 4] = [
    ".openai.azure.com",
    ".openai.azure.us",
    ".services.ai.azure.com",
    ".cognitiveservices.azure.com",
];

/// How the betas that Bedrock and Vertex know begin. They refuse a request that names another.
const KNOWN_BETAS: [&str; 6] = [
    "computer-use-",
    "context-1m-",
    "context-management-",
    "effort-",
    "interleaved-thinking-",
    "tool-search-tool-",
];

impl Cloud {
    /// The cloud that a URL's host belongs to, whatever its path.
    pub(crate) fn hosting(url: &Url) -> Option<Self> {
        let host = url.host_str()?;
        let is_bedrock = host.split('.').any(|label| label.starts_with("bedrock-runtime"))
            && host.ends_with(".amazonaws.com");
        let is_vertex = host.split('.').any(|label| label.ends_with("aiplatform"))
            && host.ends_with(".googleapis.com");
        if AZURE_DOMAINS.iter().any(|domain| host.ends_with(domain)) {
            Some(Self::Azure)
        } else if is_bedrock {
            Some(Self::Bedrock)
        } else {
            is_vertex.then_some(Self::Vertex)
        }
    }

    /// The cloud that a URL belongs to. Bedrock and Vertex also have paths that need no translation.
    pub(crate) fn at(url: &Url) -> Option<Self> {
        Self::hosting(url).filter(|cloud| {
            matches!(
                (cloud, &segments(url)[..]),
                (Self::Azure, _)
                    | (Self::Bedrock, [] | ["model", ..])
                    | (Self::Vertex, [] | [_] | [_, "projects", _, "locations", _])
                    | (Self::Vertex, [.., "publishers", _, "models", _])
            )
        })
    }

    /// The protocol to speak where neither the user nor the CLI has chosen one.
    pub(crate) fn usual_protocol(self, url: &Url, model: &str) -> Protocol {
        match self {
            Self::Azure if segments(url).contains(&"anthropic") => Protocol::Messages,
            Self::Azure => Protocol::Chat,
            Self::Bedrock => Protocol::Messages,
            Self::Vertex if model.starts_with("claude") => Protocol::Messages,
            Self::Vertex => Protocol::Gemini,
        }
    }

    /// Completes a URL that names only the host, and refuses one that cannot serve `protocol`.
    pub(super) fn base(self, protocol: Protocol, mut url: Url) -> Result<Url> {
        use Protocol::{Chat, Gemini, Messages, Responses};

        let has_version = url.query_pairs().any(|(name, _)| name == "api-version");
        let wrong = |why: &str, help: &str| {
            Err(Error::invalid(format!("on {self}, {why}")).with_help(help.to_owned()))
        };
        let default_path = match (self, protocol, &segments(&url)[..]) {
            (Self::Bedrock, _, ["model", ..])
            | (Self::Vertex, _, [.., "publishers", _, "models", _]) => {
                return wrong(
                    "this `base_url` is one model's endpoint",
                    "end it before /model or /publishers, and name the model in `model`",
                );
            }
            (Self::Azure, Responses | Chat, ["api", "projects", project]) => {
                &format!("/api/projects/{project}/openai/v1")
            }
            (Self::Azure, Messages, []) => "/anthropic",
            (Self::Azure, Responses | Chat, []) if has_version => "/openai",
            (Self::Azure, Responses | Chat, []) => "/openai/v1",
            (Self::Azure, Responses, [.., "deployments", _]) => {
                return wrong(
                    "the responses API is not under a deployment's URL",
                    "end `base_url` at the host, and name the deployment in `model`",
                );
            }
            (Self::Azure, Responses | Chat, [.., "openai"] | [.., "deployments", _])
                if !has_version =>
            {
                return wrong(
                    "this `base_url` needs an `api-version`",
                    "add `?api-version=...` to it, or end it with /openai/v1",
                );
            }
            (Self::Vertex, Gemini, []) => "/v1",
            (Self::Azure, Responses | Chat | Messages, _)
            | (Self::Bedrock, Messages, _)
            | (Self::Vertex, Gemini, _)
            | (Self::Vertex, Messages, [.., "projects", _, "locations", _]) => return Ok(url),
            (Self::Vertex, Messages, _) => {
                return wrong(
                    "Claude needs a project and a location",
                    "end `base_url` with /v1/projects/PROJECT/locations/LOCATION",
                );
            }
            _ => {
                return wrong(
                    &format!("the gateway does not translate the {protocol} API"),
                    "use another harness or `api`; for an OpenAI-compatible URL, leave `cloud` out",
                );
            }
        };
        url.set_path(default_path);
        Ok(url)
    }

    /// Whether the cloud has an equal of `path`, which is one of `protocol`'s routes.
    pub(super) fn serves(self, route: Route, path: &str) -> bool {
        match self {
            Self::Azure => true,
            Self::Bedrock => route == Route::Generate,
            Self::Vertex => !path.ends_with("/models"),
        }
    }

    /// Turns a request for `path`, below `root`, into the cloud's own. An error is for the agent.
    pub(super) fn translate(
        self,
        protocol: Protocol,
        root: &str,
        path: &str,
        request: &mut Outgoing,
    ) -> Result<(), String> {
        let path = match (self, protocol) {
            (Self::Azure, _) => azure(root, path, request)?,
            (Self::Bedrock, _) => bedrock(request)?,
            (Self::Vertex, Protocol::Messages) => vertex_claude(path, request)?,
            (Self::Vertex, _) => vertex_gemini(path, request)?,
        };
        request.url.set_path(&format!("{root}{path}"));
        Ok(())
    }
}

fn segments(url: &Url) -> Vec<&str> {
    url.path().split('/').filter(|segment| !segment.is_empty()).collect()
}

fn azure(root: &str, path: &str, request: &mut Outgoing) -> Result<String, String> {
    // Azure refuses Codex's tools if it is told of this mode.
    request.headers.remove(RESPONSES_LITE);
    if !(root.ends_with("/openai") && path == "/chat/completions") {
        return Ok(path.into());
    }
    let deployment = model_in(&Object::parse(&request.body)?, "")?;
    Ok(format!("/deployments/{deployment}{path}"))
}

fn bedrock(request: &mut Outgoing) -> Result<String, String> {
    let (mut body, betas) = claude(request, "bedrock-2023-05-31")?;
    // An inference profile's ARN is one segment.
    let model = model_in(&body, ":/")?.replace('/', "%2F");
    let action = if body.is_on("stream") { "invoke-with-response-stream" } else { "invoke" };
    body.remove("model");
    body.remove("stream");
    if !betas.is_empty() {
        body.set("anthropic_beta", betas);
    }
    request.body = body.to_bytes();
    request.headers.insert("accept", HeaderValue::from_static("application/json"));
    Ok(format!("/model/{model}/{action}"))
}

fn vertex_claude(path: &str, request: &mut Outgoing) -> Result<String, String> {
    let (mut body, betas) = claude(request, "vertex-2023-10-16")?;
    let call = if path.ends_with("/count_tokens") {
        "count-tokens:rawPredict".into()
    } else {
        let model = model_in(&body, "@")?;
        body.remove("model");
        format!("{model}:{}", if body.is_on("stream") { "streamRawPredict" } else { "rawPredict" })
    };
    if !betas.is_empty() {
        request.headers.insert(BETAS, betas.join(",").try_into().expect("they were in a header"));
    }
    request.body = body.to_bytes();
    Ok(format!("/publishers/anthropic/models/{call}"))
}

/// What Bedrock and Vertex have in common. Gives the body, and the betas that they know.
fn claude(request: &mut Outgoing, version: &str) -> Result<(Object, Vec<String>), String> {
    let mut body = Object::parse(&request.body)?;
    body.set("anthropic_version", version);
    // It only makes a tool's arguments arrive sooner, and not every model there knows it.
    body.edit_each("tools", |tool| tool.remove("eager_input_streaming"));
    let mut betas = request.betas();
    betas.retain(|beta| KNOWN_BETAS.iter().any(|start| beta.starts_with(start)));
    request.headers.remove(BETAS);
    let query = request.url.query().unwrap_or_default().split('&');
    let query = query.filter(|pair| !pair.starts_with("beta=")).collect::<Vec<_>>().join("&");
    request.url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    Ok((body, betas))
}

fn vertex_gemini(path: &str, request: &mut Outgoing) -> Result<String, String> {
    let call = path.split_once("/models/").and_then(|(_, call)| call.rsplit_once(':'));
    let (model, action) = call.unwrap_or_default();
    check_model(model, "@")?;
    let mut body = Object::parse(&request.body)?;
    // Vertex pairs a call with its result by name and order, and refuses an id.
    body.edit_each("contents", |content| {
        content.edit_each("parts", |part| {
            part.edit("functionCall", |call| call.remove("id"));
            part.edit("functionResponse", |response| response.remove("id"));
        });
    });
    request.body = body.to_bytes();
    Ok(format!("/publishers/google/models/{model}:{action}"))
}

fn model_in(body: &Object, marks: &str) -> Result<String, String> {
    let model: String = body.get("model").unwrap_or_default();
    check_model(&model, marks)?;
    Ok(model)
}

/// The agent chooses the name, and it becomes part of a URL that gets the key.
fn check_model(model: &str, marks: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c) || marks.contains(c);
    if model.starts_with(|c: char| c.is_ascii_alphanumeric())
        && model.len() <= 2048
        && model.chars().all(is_plain)
        && !model.contains("..")
    {
        return Ok(());
    }
    Err(format!("on this cloud a model's name is letters and digits, with any of -._{marks}"))
}
