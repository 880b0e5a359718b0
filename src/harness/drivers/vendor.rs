//! Under which name pi and OpenCode know a model server.
//!
//! Each keeps a catalog of models, and a provider's quirks, under the provider's name. They see
//! only the gateway's loopback URL, so they have to be told.

use crate::harness::Harness;
use crate::harness::provider::Endpoint;

/// The name of a server that neither catalog has.
pub(super) const UNLISTED: &str = "coldroom";

#[derive(Debug)]
pub(super) struct Vendor {
    pub(super) host: &'static str,
    /// The variable that tells it behind a proxy. `OPENAI_API_KEY` and its like tell nothing,
    /// since any compatible server's key is put in them.
    key_env: Option<&'static str>,
    /// How the names of its own models begin.
    family: Option<&'static str>,
    pub(super) pi: &'static str,
    pub(super) opencode: &'static str,
}

impl Vendor {
    const fn new(host: &'static str, name: &'static str) -> Self {
        Self { host, key_env: None, family: None, pi: name, opencode: name }
    }

    const fn key_env(self, name: &'static str) -> Self {
        Self { key_env: Some(name), ..self }
    }

    const fn family(self, prefix: &'static str) -> Self {
        Self { family: Some(prefix), ..self }
    }

    const fn in_opencode(self, name: &'static str) -> Self {
        Self { opencode: name, ..self }
    }

    /// The vendor that runs the server, whose quirks apply.
    pub(super) fn serving(endpoint: &Endpoint) -> Option<&'static Self> {
        let by_host = VENDORS.iter().find(|vendor| endpoint.url.host_str() == Some(vendor.host));
        by_host.or_else(|| {
            let key_env = endpoint.key_env.as_deref()?;
            VENDORS.iter().find(|vendor| vendor.key_env == Some(key_env))
        })
    }

    /// The vendor that made a model, whose catalog describes it wherever it is served.
    pub(super) fn making(model: &str) -> Option<&'static Self> {
        VENDORS.iter().find(|vendor| vendor.family.is_some_and(|start| model.starts_with(start)))
    }
}

/// The host of the provider that pi or OpenCode knows by this name.
pub(in crate::harness) fn vendor_host(harness: Harness, name: &str) -> Option<&'static str> {
    let own = |vendor: &Vendor| if harness == Harness::Pi { vendor.pi } else { vendor.opencode };
    VENDORS.iter().find(|vendor| own(vendor) == name).map(|vendor| vendor.host)
}

static VENDORS: [Vendor; 17] = [
    Vendor::new("api.openai.com", "openai").family("gpt-"),
    Vendor::new("api.anthropic.com", "anthropic").family("claude-"),
    Vendor::new("generativelanguage.googleapis.com", "google").family("gemini-"),
    Vendor::new("api.deepseek.com", "deepseek").key_env("DEEPSEEK_API_KEY").family("deepseek-"),
    Vendor::new("openrouter.ai", "openrouter").key_env("OPENROUTER_API_KEY"),
    Vendor::new("api.mistral.ai", "mistral").key_env("MISTRAL_API_KEY"),
    Vendor::new("api.groq.com", "groq").key_env("GROQ_API_KEY"),
    Vendor::new("api.x.ai", "xai").key_env("XAI_API_KEY"),
    Vendor::new("api.cerebras.ai", "cerebras").key_env("CEREBRAS_API_KEY"),
    Vendor::new("api.moonshot.ai", "moonshotai").key_env("MOONSHOT_API_KEY"),
    Vendor::new("api.moonshot.cn", "moonshotai-cn"),
    Vendor::new("api.z.ai", "zai").key_env("ZAI_API_KEY"),
    Vendor::new("api.minimax.io", "minimax"),
    Vendor::new("api.together.ai", "together").in_opencode("togetherai"),
    Vendor::new("api.fireworks.ai", "fireworks").in_opencode("fireworks-ai"),
    Vendor::new("integrate.api.nvidia.com", "nvidia"),
    Vendor::new("router.huggingface.co", "huggingface"),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::agent::tests::agent;

    #[test]
    fn a_vendor_is_told_by_its_host_and_else_by_its_own_variable() {
        for (keys, expected) in [
            ("api_key_env = 'DEEPSEEK_API_KEY'", Some("deepseek")),
            ("api_key_env = 'OPENAI_API_KEY'", Some("openai")),
            ("base_url = 'https://api.deepseek.com/anthropic'", Some("deepseek")),
            ("base_url = 'https://api.x.ai/v1'; api_key_env = 'GROQ_API_KEY'", Some("xai")),
            ("base_url = 'https://a.test'; api_key_env = 'GROQ_API_KEY'", Some("groq")),
            ("base_url = 'https://a.test'; api_key_env = 'OPENAI_API_KEY'", None),
            ("base_url = 'https://api.deepseek.com.a.test'", None),
        ] {
            let endpoint = Endpoint::of(&agent(&format!("harness = 'pi'; {keys}")));
            let vendor = Vendor::serving(&endpoint.unwrap().unwrap());
            assert_eq!(vendor.map(|vendor| vendor.pi), expected, "{keys}");
        }
    }
}
