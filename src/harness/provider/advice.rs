//! What to tell a user whose settings for a server look wrong.

use super::Endpoint;
use super::known::{PROVIDERS, Provider, same_origin};
use crate::egress::gateway::{Cloud, Protocol};
use crate::harness::{Agent, Harness};

impl Endpoint {
    /// What to do when the variable `name` holds no key.
    pub(super) fn help_for_key(&self, name: &str, is_set: impl Fn(&str) -> bool) -> String {
        if self.cloud == Some(Cloud::Vertex) && self.api == Protocol::Messages {
            return "Claude on Vertex takes an access token, not an API key: set `token_command` \
                    (--token-command) to `gcloud auth print-access-token`"
                .into();
        }
        let mut of_server = PROVIDERS.iter().filter(|other| same_origin(&self.url, other.url));
        if let Some(other) = of_server.find(|other| other.key_env != name && is_set(other.key_env))
        {
            return format!("{} is set: name it with `api_key_env` (--api-key-env)", other.key_env);
        }
        let last = match Provider::at(&self.url) {
            Some(provider) if provider.api != Protocol::Chat => {
                "use a subscription with `login` (--login)"
            }
            _ => "set a `token_command` (--token-command)",
        };
        format!(
            "export the API key in it, name another variable with `api_key_env` (--api-key-env), or {last}"
        )
    }
}

/// Settings that are most likely a mistake, though some server may take them.
pub(in crate::harness) fn warnings(agent: &Agent) -> Vec<String> {
    let Ok(Some(endpoint)) = Endpoint::of(agent) else { return Vec::new() };
    let mut warnings = Vec::new();
    let server = endpoint.url.origin().ascii_serialization();
    let has_credential = endpoint.key_env.is_some() || endpoint.token_command.is_some();
    match (endpoint.url.scheme(), has_credential) {
        _ if crate::http::is_loopback(&endpoint.url) => {}
        ("http", true) => warnings.push(format!("the key goes to {server} in clear text")),
        ("https", false) => warnings.push(format!(
            "no key is sent to {server}: if it needs one, set `api_key_env` or `token_command`"
        )),
        _ => {}
    }
    match (endpoint.cloud, agent.model.as_deref()) {
        (Some(Cloud::Azure), None) if agent.harness != Some(Harness::Command) => {
            warnings.push(format!(
                "without a `model`, {agent} asks Azure for a deployment named after its default model"
            ));
        }
        // An ARN need not say which model is behind it.
        (Some(Cloud::Bedrock), Some(id)) if !id.contains("claude") && !id.starts_with("arn:") => {
            warnings.push(format!(
                "on Bedrock only Claude is translated, and {agent} names another model: if \
                 Bedrock serves it under /openai/v1, end `base_url` with that"
            ));
        }
        _ => {}
    }
    warnings
}
