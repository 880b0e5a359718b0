//! The model servers that Coldroom knows by their key or their URL.

use url::Url;

use crate::egress::gateway::Protocol;

/// A model server that issues keys.
pub(super) struct Provider {
    /// The usual variable for its key.
    pub(super) key_env: &'static str,
    pub(super) url: &'static str,
    pub(super) api: Protocol,
    /// The path of its Messages API, where that is not below `url`.
    pub(super) messages_path: Option<&'static str>,
}

impl Provider {
    const fn new(key_env: &'static str, url: &'static str, api: Protocol) -> Self {
        Self { key_env, url, api, messages_path: None }
    }

    const fn messages_at(self, path: &'static str) -> Self {
        Self { messages_path: Some(path), ..self }
    }

    pub(super) fn at(url: &Url) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| same_origin(url, provider.url))
    }

    pub(super) fn issuing(key_env: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.key_env == key_env)
    }
}

/// The first entry for a protocol is its default.
pub(super) static PROVIDERS: [Provider; 10] = [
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

pub(super) fn same_origin(url: &Url, known: &str) -> bool {
    Url::parse(known).is_ok_and(|known| known.origin() == url.origin())
}
