//! Which model server an agent talks to, in which protocol, and with which key.

use url::Url;

use super::agent::{Agent, Harness};
use super::token_command::TokenCommand;
use crate::egress::gateway::{Cloud, Gateway, Protocol};
use crate::{Error, Result};

/// A model server that issues keys.
struct Provider {
    /// The usual variable for its key.
    key_env: &'static str,
    url: &'static str,
    api: Protocol,
}

impl Provider {
    const fn new(key_env: &'static str, url: &'static str, api: Protocol) -> Self {
        Self { key_env, url, api }
    }
}

/// The first entry for a protocol is its default.
const PROVIDERS: [Provider; 10] = [
    Provider::new("OPENAI_API_KEY", "https://api.openai.com/v1", Protocol::Responses),
    Provider::new("ANTHROPIC_API_KEY", "https://api.anthropic.com", Protocol::Messages),
    Provider::new("CLAUDE_CODE_OAUTH_TOKEN", "https://api.anthropic.com", Protocol::Messages),
    Provider::new("GEMINI_API_KEY", "https://generativelanguage.googleapis.com", Protocol::Gemini),
    Provider::new("GOOGLE_API_KEY", "https://generativelanguage.googleapis.com", Protocol::Gemini),
    Provider::new("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", Protocol::Chat),
    Provider::new("DEEPSEEK_API_KEY", "https://api.deepseek.com", Protocol::Chat),
    Provider::new("MISTRAL_API_KEY", "https://api.mistral.ai/v1", Protocol::Chat),
    Provider::new("GROQ_API_KEY", "https://api.groq.com/openai/v1", Protocol::Chat),
    Provider::new("XAI_API_KEY", "https://api.x.ai/v1", Protocol::Chat),
];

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
        if key_env.is_some_and(|name| !is_variable_name(name)) {
            // What was typed is not repeated, since it may well be the key.
            return Err(Error::invalid("`api_key_env` is not the name of a variable")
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
        let usual = usual.or(provider.map(|provider| provider.api));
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
        let url = match (typed, provider) {
            (Some(url), _) => url,
            (None, Some(provider)) => parse(provider.url)?,
            // A key of unknown origin is never sent to a server that the user did not name.
            (None, None) => {
                let name = key_env.unwrap_or_default();
                return Err(Error::invalid(format!("Coldroom does not know whose key {name} is"))
                    .with_help("name its server with `base_url`"));
            }
        };
        let token_command = TokenCommand::of(agent);
        let usual_key = cloud.map(usual_key_env).or(provider.map(|provider| provider.key_env));
        let key_env = key_env.or(usual_key).filter(|_| token_command.is_none()).map(Into::into);
        Ok(Some(Self { api, url, cloud, key_env, token_command }))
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
        let read = |name: &String| {
            std::env::var(name).ok().filter(|key| !key.trim().is_empty()).ok_or_else(|| {
                Error::invalid(format!("{name} is not set")).with_help(
                    "export the API key in it, name another variable with `api_key_env` \
                     (--api-key-env), set a `token_command` (--token-command), or use a \
                     subscription with `login` (--login)",
                )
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

fn same_origin(url: &Url, known: &str) -> bool {
    Url::parse(known).is_ok_and(|known| known.origin() == url.origin())
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::super::agent::tests::agent;
    use super::*;

    fn endpoint(text: &str) -> Endpoint {
        Endpoint::of(&agent(text)).unwrap().unwrap()
    }

    #[test]
    fn the_server_the_key_and_the_protocol_follow_from_each_other() {
        for (text, expected) in [
            ("harness = 'codex'", "responses https://api.openai.com/v1 OPENAI_API_KEY"),
            ("harness = 'claude'", "messages https://api.anthropic.com/ ANTHROPIC_API_KEY"),
            ("harness = 'pi'; api = 'chat'", "chat https://api.openai.com/v1 OPENAI_API_KEY"),
            (
                "harness = 'pi'; api_key_env = 'DEEPSEEK_API_KEY'",
                "chat https://api.deepseek.com/ DEEPSEEK_API_KEY",
            ),
            (
                "harness = 'opencode'; base_url = 'https://api.anthropic.com/v1/'",
                "messages https://api.anthropic.com/v1/ ANTHROPIC_API_KEY",
            ),
            ("harness = 'codex'; base_url = 'https://a.test/v1'", "responses https://a.test/v1 "),
        ] {
            let Endpoint { api, url, key_env, .. } = endpoint(text);
            assert_eq!(format!("{api} {url} {}", key_env.unwrap_or_default()), expected);
        }
    }

    #[test]
    fn a_cloud_is_known_by_its_url_and_its_key_needs_approval() {
        let vertex = "us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5";
        let bedrock = "bedrock-runtime.us-east-1.amazonaws.com";
        for (url, model, expected) in [
            ("r.openai.azure.com", "m", "azure chat AZURE_OPENAI_API_KEY"),
            ("r.services.ai.azure.com/anthropic/", "m", "azure messages AZURE_OPENAI_API_KEY"),
            (bedrock, "m", "bedrock messages AWS_BEARER_TOKEN_BEDROCK"),
            (vertex, "claude-m", "vertex messages GOOGLE_API_KEY"),
            (vertex, "gemini-m", "vertex gemini GOOGLE_API_KEY"),
            ("aiplatform.googleapis.com", "m", "vertex gemini GOOGLE_API_KEY"),
            (&format!("{bedrock}/openai/v1"), "m", " chat "),
            (&format!("{vertex}/endpoints/openapi"), "m", " chat "),
            ("r.openai.azure.com.a.test", "m", " chat "),
        ] {
            let found =
                endpoint(&format!("harness = 'pi'; model = '{model}'; base_url = 'https://{url}'"));
            assert_eq!(found.sends_key_to_third_party(), found.cloud.is_some());
            let cloud = found.cloud.map(|cloud| cloud.to_string()).unwrap_or_default();
            let key = found.key_env.unwrap_or_default();
            assert_eq!(format!("{cloud} {} {key}", found.api), expected);
        }
    }

    #[test]
    fn keys_of_a_cloud_that_are_missing_or_clash_are_named() {
        let on = |cloud: &str, path: &str| {
            format!("cloud = '{cloud}'; base_url = 'http://[::1]{path}'; token_command = ['true']")
        };
        for (harness, keys, words) in [
            ("pi", "cloud = 'azure'".into(), "`cloud` needs a `base_url`"),
            ("pi", "token_command = ['true']".into(), "`token_command` needs a `base_url`"),
            ("pi", on("azure", "") + "; api_key_env = 'KEY'", "cannot be used with"),
            ("pi", on("azure", "") + "; login = true", "cannot be used with"),
            ("pi", on("azure", "/openai"), "needs an `api-version`"),
            ("codex", on("azure", "/openai/deployments/d?api-version=1"), "not under a deployment"),
            ("codex", on("bedrock", ""), "does not translate the responses API"),
            ("claude", on("bedrock", ""), "needs a `model`"),
            ("claude", on("vertex", "/v1") + "; model = 'm'", "a project and a location"),
        ] {
            let endpoint = Endpoint::of(&agent(&format!("harness = '{harness}'; {keys}")));
            let error = endpoint.and_then(|endpoint| endpoint.unwrap().gateway()).unwrap_err();
            assert!(error.to_string().contains(words), "{keys}: {error}");
        }
    }

    #[test]
    fn any_server_but_loopback_and_the_keys_issuer_is_a_third_party() {
        for (url, is_third_party) in [
            ("https://API.openai.com:443/v1", false),
            ("http://127.0.0.1:9", false),
            ("http://[::1]/v1", false),
            ("http://localhost:9", false),
            ("http://api.openai.com/v1", true),
            ("https://api.openai.com:8443/v1", true),
            ("https://api.anthropic.com", true),
            ("https://api.openai.com.a.test/v1", true),
            ("https://api.openai.com@a.test/v1", true),
            ("http://127.0.0.1.a.test", true),
        ] {
            let text =
                format!("harness = 'pi'; api_key_env = 'OPENAI_API_KEY'; base_url = '{url}'");
            assert_eq!(endpoint(&text).sends_key_to_third_party(), is_third_party, "{url}");
        }
    }

    #[test]
    fn a_key_typed_in_place_of_its_variable_is_not_repeated() {
        let error = Endpoint::of(&agent("harness = 'pi'; api_key_env = 'sk-made-up'")).unwrap_err();
        assert!(!error.to_string().contains("made-up"), "{error}");
    }
}
