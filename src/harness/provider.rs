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
    /// The path of its Messages API, where that is not below `url`.
    messages_path: Option<&'static str>,
}

impl Provider {
    const fn new(key_env: &'static str, url: &'static str, api: Protocol) -> Self {
        Self { key_env, url, api, messages_path: None }
    }

    const fn messages_at(self, path: &'static str) -> Self {
        Self { messages_path: Some(path), ..self }
    }

    fn at(url: &Url) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| same_origin(url, provider.url))
    }

    fn issuing(key_env: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.key_env == key_env)
    }
}

/// The first entry for a protocol is its default.
static PROVIDERS: [Provider; 10] = [
    Provider::new("OPENAI_API_KEY", "https://api.openai.com/v1", Protocol::Responses),
    Provider::new("ANTHROPIC_API_KEY", "https://api.anthropic.com", Protocol::Messages),
    Provider::new("CLAUDE_CODE_OAUTH_TOKEN", "https://api.anthropic.com", Protocol::Messages),
    Provider::new("GEMINI_API_KEY", "https://generativelanguage.googleapis.com", Protocol::Gemini),
    Provider::new("GOOGLE_API_KEY", "https://generativelanguage.googleapis.com", Protocol::Gemini),
    Provider::new("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", Protocol::Chat),
    Provider::new("DEEPSEEK_API_KEY", "https://api.deepseek.com", Protocol::Chat)
        .messages_at("/anthropic"),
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

    /// Either server may be the one meant, and the other would get the key and the code.
    fn check_inherited_server(&self) -> Result<()> {
        match self.key_env.as_deref().and_then(Provider::issuing) {
            Some(Provider { key_env, url, .. }) if self.sends_key_to_third_party() => {
                let inherited = self.url.origin().ascii_serialization();
                let why = format!(
                    "{key_env} is for {url}, but the inherited `base_url` is at {inherited}"
                );
                Err(Error::invalid(why)
                    .with_help("set `base_url` (--base-url) beside `api_key_env`"))
            }
            _ => Ok(()),
        }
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

    /// What to do when the variable `name` holds no key.
    fn help_for_key(&self, name: &str, is_set: impl Fn(&str) -> bool) -> String {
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

/// Whether the credential of `agent` still applies once its server is replaced by `url`.
pub(super) fn credential_follows(agent: &Agent, url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return true };
    match (&agent.base_url, agent.api_key_env.as_deref().and_then(Provider::issuing)) {
        (Some(written_with), _) => {
            // One key may serve several servers of the user's own.
            let is_own = |url: &Url| Provider::at(url).is_none() && Cloud::hosting(url).is_none();
            let are_own = is_own(&url) && Url::parse(written_with).is_ok_and(|url| is_own(&url));
            same_origin(&url, written_with) || are_own && agent.token_command.is_none()
        }
        // A provider's key may go through a proxy, but not to another provider.
        (None, Some(issuer)) => same_origin(&url, issuer.url) || Provider::at(&url).is_none(),
        (None, None) => true,
    }
}

/// Whether `agent` names a server that takes only its own credential, as a proxy may not.
pub(super) fn server_has_credential(agent: &Agent) -> bool {
    let Some(Ok(url)) = agent.base_url.as_deref().map(Url::parse) else { return false };
    agent.token_command.is_some()
        || agent.cloud.or(Cloud::hosting(&url)).is_some()
        || Provider::at(&url).is_some()
}

/// Settings that are most likely a mistake, though some server may take them.
pub(super) fn warnings(agent: &Agent) -> Vec<String> {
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
            (
                "harness = 'claude'; api_key_env = 'DEEPSEEK_API_KEY'",
                "messages https://api.deepseek.com/anthropic DEEPSEEK_API_KEY",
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
            (&format!("{bedrock}/openai/v1"), "m", " chat AWS_BEARER_TOKEN_BEDROCK"),
            (&format!("{vertex}/endpoints/openapi"), "m", " chat "),
            ("r.openai.azure.com.a.test", "m", " chat "),
        ] {
            let found =
                endpoint(&format!("harness = 'pi'; model = '{model}'; base_url = 'https://{url}'"));
            assert_eq!(found.sends_key_to_third_party(), found.key_env.is_some());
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
        for key in ["sk-made-up", "a1b2c3d4e5f6a1b2c3d4e5f6", "AIzaMadeUp1_madeUp2_madeUp3"] {
            let text =
                format!("harness = 'pi'; base_url = 'https://a.test'; api_key_env = '{key}'");
            let error = Endpoint::of(&agent(&text)).unwrap_err();
            assert!(!error.to_string().contains(key), "{error}");
        }
        assert!(!is_pasted_key("AZURE_OPENAI_API_KEY_EASTUS2"));
    }

    #[test]
    fn a_credential_and_a_server_that_were_written_apart_are_not_mixed_up() {
        let azure = "base_url = 'https://r.openai.azure.com'; token_command = ['a']";
        let openai = "api_key_env = 'OPENAI_API_KEY'";
        let deepseek = "api_key_env = 'DEEPSEEK_API_KEY'";
        let openrouter = "base_url = 'https://openrouter.ai/api/v1'";
        let proxy = "base_url = 'https://a.test'";
        for (under, over, expected) in [
            (azure, openrouter, "openrouter.ai OPENROUTER_API_KEY"),
            (azure, proxy, "a.test none"),
            (
                azure,
                "base_url = 'https://r.openai.azure.com/anthropic'",
                "r.openai.azure.com token",
            ),
            (azure, "api_key_env = 'OTHER'", "r.openai.azure.com OTHER"),
            (azure, deepseek, "refused"),
            (azure, &format!("{deepseek}; {proxy}"), "a.test DEEPSEEK_API_KEY"),
            (openrouter, deepseek, "refused"),
            (openai, openrouter, "openrouter.ai OPENROUTER_API_KEY"),
            (openai, proxy, "a.test OPENAI_API_KEY"),
            (proxy, deepseek, "a.test DEEPSEEK_API_KEY"),
            (&format!("{proxy}; {openai}"), deepseek, "a.test DEEPSEEK_API_KEY"),
            (&format!("{proxy}; api_key_env = 'OWN'"), "base_url = 'https://b.test'", "b.test OWN"),
        ] {
            let merged = agent(&format!("harness = 'pi'; {under}")).merge(agent(over));
            // Flags are merged last, even when there are none.
            let found = match Endpoint::of(&merged.merge(Agent::default())) {
                Ok(found) => {
                    let Endpoint { url, key_env, token_command, .. } = found.unwrap();
                    let credential = token_command.map(|_| "token").or(key_env.as_deref());
                    format!("{} {}", url.host_str().unwrap(), credential.unwrap_or("none"))
                }
                Err(_) => "refused".into(),
            };
            assert_eq!(found, expected, "{under}, then {over}");
        }
    }

    #[test]
    fn a_pasted_url_is_cut_to_its_base_or_refused() {
        let azure = "https://r.services.ai.azure.com";
        let gateway = |harness: &str, url: &str| {
            let text =
                format!("harness = '{harness}'; base_url = '{url}'; token_command = ['true']");
            let found = endpoint(&text);
            found.gateway().map(|gateway| format!("{} {}", found.api, gateway.url(1)))
        };
        for (path, api, root) in [
            ("/openai/responses?api-version=1", "responses", "/openai"),
            (
                "/openai/deployments/d/chat/completions?api-version=1",
                "chat",
                "/openai/deployments/d",
            ),
            ("/anthropic/v1/messages/", "messages", "/anthropic"),
            ("/api/projects/p", "chat", "/api/projects/p/openai/v1"),
        ] {
            let found = gateway("pi", &format!("{azure}{path}")).unwrap();
            assert_eq!(found, format!("{api} http://127.0.0.1:1{root}"));
        }
        let gemini = gateway("pi", "https://a.test/g/v1beta/models/m:generateContent");
        assert_eq!(gemini.unwrap(), "gemini http://127.0.0.1:1/g");
        for (harness, url, words) in [
            ("codex", "https://a.test/v1/chat/completions", "endpoint of the chat API"),
            ("pi", "https://bedrock-runtime.r.amazonaws.com/model/m/invoke", "one model's"),
            ("pi", "https://aiplatform.googleapis.com/v1/publishers/p/models/m:x", "one model's"),
            ("pi", "https://bedrock.r.amazonaws.com", "https://bedrock-runtime.r.amazonaws.com"),
            ("pi", "http://r.openai.azure.com:8000", "clear text"),
        ] {
            let error = gateway(harness, url).unwrap_err();
            assert!(error.to_string().contains(words), "{url}: {error}");
        }
    }

    #[test]
    fn the_help_for_a_missing_key_fits_the_server() {
        let vertex = "base_url = 'https://aiplatform.googleapis.com/v1/projects/p/locations/l'";
        for (keys, set, words, offers_login) in [
            ("", "", "export the API key", true),
            ("", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN is set", false),
            (vertex, "", "print-access-token", false),
            ("base_url = 'https://r.openai.azure.com'", "", "--token-command", false),
        ] {
            let found = endpoint(&format!("harness = 'claude'; model = 'm'; {keys}"));
            let help = found.help_for_key(found.key_env.as_ref().unwrap(), |name| name == set);
            assert!(help.contains(words) && help.contains("--login") == offers_login, "{help}");
        }
    }

    #[test]
    fn a_likely_mistake_gets_one_warning() {
        let bedrock = "harness = 'pi'; base_url = 'https://bedrock-runtime.r.amazonaws.com'";
        let codex =
            |url: &str, keys: &str| format!("harness = 'codex'; base_url = '{url}'; {keys}");
        for (text, words) in [
            (codex("https://a.test", ""), Some("no key is sent")),
            (codex("http://a.test", "api_key_env = 'KEY'"), Some("clear text")),
            (codex("http://a.test", ""), None),
            (codex("http://localhost", "api_key_env = 'KEY'"), None),
            (codex("https://r.openai.azure.com", ""), Some("without a `model`")),
            (codex("https://r.openai.azure.com", "model = 'd'"), None),
            (format!("{bedrock}; model = 'amazon.nova-pro-v1:0'"), Some("only Claude")),
            (format!("{bedrock}; model = 'us.anthropic.claude-m'"), None),
            (format!("{bedrock}; model = 'arn:aws:bedrock:r:1:profile/a'"), None),
        ] {
            let found = warnings(&agent(&text));
            assert_eq!(found.len(), usize::from(words.is_some()), "{text}: {found:?}");
            assert!(found.concat().contains(words.unwrap_or_default()), "{found:?}");
        }
    }
}
