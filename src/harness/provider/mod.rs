//! Which model server an agent talks to, in which protocol, and with which key.

mod advice;
mod inherited;
mod known;
#[cfg(test)]
mod tests;

use url::Url;

pub(super) use self::advice::warnings;
pub(super) use self::inherited::{credential_follows, server_has_credential};
use self::known::{PROVIDERS, same_origin};
use super::agent::{Agent, Harness};
use super::token_command::TokenCommand;
use crate::egress::gateway::{Cloud, Gateway, Protocol};
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Endpoint {
    pub(super) api: Protocol,
    pub(super) url: Url,
    pub(super) cloud: Option<Cloud>,
    /// A local server may need no key.
    pub(super) key_env: Option<String>,
    pub(super) token_command: Option<TokenCommand>,
}

impl Endpoint {
    /// `None` for an agent that does not go through the gateway.
    pub(super) fn of(agent: &Agent) -> Result<Option<Self>> {
        let driver = agent.driver()?;
        let harness = driver.harness;
        let key_env = agent.api_key_env.as_deref();
        check_keys(agent)?;
        let names_server = agent.base_url.is_some() || key_env.is_some() || agent.api.is_some();
        if agent.logs_in() || (harness == Harness::Command && !names_server) {
            return Ok(None);
        }
        if key_env.is_some_and(|name| !is_variable_name(name) || is_pasted_key(name)) {
            // What was typed is not repeated, since it may well be the key.
            return Err(Error::invalid("`api_key_env` is not the name of a variable that is set")
                .with_help("put the key in a variable, and name that, such as OPENAI_API_KEY"));
        }
        let typed = agent.base_url.as_deref().map(parse).transpose()?;
        let asked = agent.api.or(driver.only_api);
        let provider = PROVIDERS.iter().find(|provider| match (&typed, key_env) {
            (Some(typed), _) => same_origin(typed, provider.url),
            (None, Some(named)) => named == provider.key_env,
            (None, None) => {
                asked.is_none_or(|asked| asked == provider.api || asked == Protocol::Chat)
            }
        });
        let cloud = agent.cloud.or_else(|| typed.as_ref().and_then(Cloud::at));
        let model = agent.model.as_deref().unwrap_or_default();
        let usual = cloud.zip(typed.as_ref()).map(|(cloud, url)| cloud.usual_protocol(url, model));
        let pasted = typed.as_ref().and_then(|url| Protocol::of_endpoint(url.path()));
        let usual = pasted.map(|(api, _)| api).or(usual).or(provider.map(|provider| provider.api));
        let api = asked.or(usual).unwrap_or(Protocol::Chat);
        if let Some(cloud @ (Cloud::Bedrock | Cloud::Vertex)) = cloud
            && harness == Harness::Claude
            && model.is_empty()
        {
            return Err(Error::invalid(format!("on {cloud}, claude needs a `model`"))
                .with_help("name one by the id that the cloud lists for it"));
        }
        if let Some(only) = driver.only_api.filter(|only| *only != api) {
            return Err(Error::invalid(format!("{harness} speaks only the {only} API, not {api}"))
                .with_help("opencode and pi speak all four"));
        }
        let mut url = match (typed, provider) {
            (Some(url), _) => url,
            (None, Some(provider)) => parse(provider.url)?,
            // A key of unknown origin is never sent to a server that the user did not name.
            (None, None) => {
                let name = key_env.unwrap_or_default();
                return Err(Error::invalid(format!("Coldroom does not know whose key {name} is"))
                    .with_help("name its server with `base_url`"));
            }
        };
        if let Some(path) = provider.and_then(|provider| provider.messages_path)
            && api == Protocol::Messages
            && matches!(url.path(), "/" | "/v1" | "/v1/")
        {
            url.set_path(path);
        }
        let token_command = TokenCommand::of(agent);
        // Bedrock takes the same key on the paths that need no translation.
        let keyed_by = cloud.or(Cloud::hosting(&url).filter(|cloud| *cloud == Cloud::Bedrock));
        let usual_key = keyed_by.map(usual_key_env).or(provider.map(|provider| provider.key_env));
        let key_env = key_env.or(usual_key).filter(|_| token_command.is_none()).map(Into::into);
        let endpoint = Self { api, url, cloud, key_env, token_command };
        if agent.replaces_credential && endpoint.key_env.as_deref() != usual_key {
            endpoint.check_inherited_server()?;
        }
        Ok(Some(endpoint))
    }

    fn check_host(&self) -> Result<()> {
        let labels: Vec<_> = self.url.host_str().unwrap_or_default().split('.').collect();
        if let ["bedrock", region, "amazonaws", "com"] = labels[..] {
            return Err(Error::invalid(
                "`base_url` is Bedrock's control plane, which runs no model",
            )
            .with_help(format!("use https://bedrock-runtime.{region}.amazonaws.com")));
        }
        if let Some(cloud) = Cloud::hosting(&self.url)
            && self.url.scheme() == "http"
        {
            return Err(Error::invalid(format!("the key would go to {cloud} in clear text"))
                .with_help("start `base_url` with https://"));
        }
        Ok(())
    }

    /// Whether the key goes anywhere but this machine or the provider that issued it.
    pub(super) fn sends_key_to_third_party(&self) -> bool {
        let is_loopback = crate::http::is_loopback(&self.url);
        self.key_env.as_ref().is_some_and(|name| {
            let mut issuers = PROVIDERS.iter().filter(|provider| provider.key_env == name);
            !is_loopback && !issuers.any(|issuer| same_origin(&self.url, issuer.url))
        })
    }

    /// Reads the key from the host's environment. A token command is checked, and not yet run.
    pub(super) fn gateway(&self) -> Result<Gateway> {
        self.check_host()?;
        let read = |name: &String| {
            key_in(name).ok_or_else(|| {
                Error::invalid(format!("{name} is not set"))
                    .with_help(self.help_for_key(name, |other| key_in(other).is_some()))
            })
        };
        let key = self.key_env.as_ref().map(read).transpose()?;
        let mut gateway = Gateway::new(self.api, self.url.as_str(), key.as_deref())?;
        if let Some(cloud) = self.cloud {
            gateway = gateway.on_cloud(cloud)?;
        }
        if let Some(command) = self.token_command.clone() {
            command.check()?;
            gateway = gateway.tokens_from(move || command.run());
        }
        Ok(gateway)
    }
}

fn key_in(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|key| !key.trim().is_empty())
}

/// Some keys are valid names too. They are long, and are not words joined by underscores.
fn is_pasted_key(name: &str) -> bool {
    let kinds = [char::is_ascii_lowercase, char::is_ascii_uppercase, char::is_ascii_digit];
    let is_mixed = kinds.iter().all(|is_kind| name.chars().any(|c| is_kind(&c)));
    let has_long_word = name.split('_').any(|word| word.len() >= 20);
    (has_long_word || (is_mixed && name.len() >= 20)) && std::env::var_os(name).is_none()
}

fn check_keys(agent: &Agent) -> Result<()> {
    let has_command = agent.token_command.is_some();
    let (fault, help) = if has_command && (agent.api_key_env.is_some() || agent.logs_in()) {
        ("`token_command` cannot be used with `api_key_env` or `login`", "remove one of them")
    } else if has_command && agent.base_url.is_none() {
        ("`token_command` needs a `base_url`", "name the server that is to get the token")
    } else if agent.cloud.is_some() && agent.base_url.is_none() {
        ("`cloud` needs a `base_url`", "name your resource, region or project there")
    } else {
        return Ok(());
    };
    Err(Error::invalid(fault).with_help(help))
}

/// Anyone can own a resource or a project in a cloud, so none counts as a key's issuer.
fn usual_key_env(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::Azure => "AZURE_OPENAI_API_KEY",
        Cloud::Bedrock => "AWS_BEARER_TOKEN_BEDROCK",
        Cloud::Vertex => "GOOGLE_API_KEY",
    }
}

fn parse(text: &str) -> Result<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Error::invalid("`base_url` is not an http or https URL")
            .with_help("such as https://api.openai.com/v1 or http://127.0.0.1:8080/v1")
    })
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
