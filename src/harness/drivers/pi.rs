//! The pi coding agent.

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup, export_home, in_home};
use super::interface::{USUAL_CONTEXT, modalities, reply_tokens};
use super::vendor::{UNLISTED, Vendor};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol, Usage};
use crate::harness::agent::Harness;
use crate::harness::stream::{AgentOutput, count, items, text};

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Pi,
    package: "@earendil-works/pi-coding-agent",
    only_api: None,
    needs_model: true,
    has_mcp: false,
    // No flag keeps it from taking a shell prefix and a system prompt from `.pi`.
    steering: &[".pi", ".agents", "AGENTS.md", "AGENTS.override.md", "CLAUDE.md"],
    skills: ".pi/agent/skills",
    conversations: ".pi/agent/sessions",
    login: Some(Login { file: ".pi/agent/auth.json", moved_by: Some("PI_CODING_AGENT_DIR") }),
    launch,
    read: Some(read),
};

const EXTENSION: &str = ".pi/coldroom-provider.js";
/// Its own limit on a reply, in tokens, for a model that it does not know.
const USUAL_REPLY: u64 = 16_384;

// Its parser does not know `--flag=value`, and takes whatever follows a flag as the value.
fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    let model = agent.model.as_deref().unwrap_or_default();
    if let Some((api, url)) = &setup.gateway {
        declare_provider(setup, *api, url, launch);
    }
    let trust = if setup.guarded { "never" } else { "always" };
    let mut settings = json!({"defaultProjectTrust": trust});
    if let Some(home) = setup.machine_home {
        launch.keep_private_home();
        // Otherwise it keeps compiled extensions in /tmp, and loads what it finds there.
        launch.env("JITI_FS_CACHE", "false");
        settings["shellCommandPrefix"] = export_home(home).into();
    }
    launch.file(".pi/agent/settings.json", settings);
    launch.env("PI_TELEMETRY", "0");
    launch.args(["--offline", "--model", model]);
    if let Some(effort) = &agent.reasoning_effort {
        launch.args(["--thinking", effort]);
    }
    if setup.headless {
        launch.args(["--print", "--mode", "json"]);
    }
    if setup.guarded {
        launch.args(["--no-extensions", "--no-prompt-templates", "--no-context-files"]);
        launch.args(["--no-skills", "--skill", &in_home(DRIVER.skills)]);
    }
    if setup.resume {
        launch.args(["--continue"]);
    }
}

fn declare_provider(setup: &Setup, api: Protocol, url: &str, launch: &mut Launch) {
    let agent = setup.agent;
    let model = agent.model.as_deref().unwrap_or_default();
    let vendor = setup.upstream.and_then(Vendor::serving);
    let maker = Vendor::making(model);
    let provider = vendor.map_or(UNLISTED, |vendor| vendor.pi);
    let host = vendor.map(|vendor| vendor.host).or_else(|| setup.upstream?.url.host_str());
    let url = mentioning(url, host.unwrap_or(UNLISTED));
    let (client, base_url) = match (api, url.strip_suffix("/v1")) {
        (Protocol::Responses, _) => ("openai-responses", url.clone()),
        // The same route, without the fields that Mistral refuses.
        (Protocol::Chat, Some(root)) if provider == "mistral" => {
            ("mistral-conversations", root.into())
        }
        (Protocol::Chat, _) => ("openai-completions", url.clone()),
        (Protocol::Messages, _) => ("anthropic-messages", url.clone()),
        (Protocol::Gemini, _) => ("google-generative-ai", format!("{url}{}", api.version())),
    };

    let mut defaults = json!({
        "id": model,
        "name": model,
        "reasoning": agent.reasoning_effort.is_some(),
        "input": modalities(vendor.or(maker).is_none()),
        "contextWindow": USUAL_CONTEXT,
        "maxTokens": USUAL_REPLY,
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    });
    if api == Protocol::Chat {
        // Every server takes the `system` role, and few take `developer`.
        defaults["compat"] = json!({"supportsDeveloperRole": false});
    }
    let mut overrides = json!({});
    if let Some(vision) = agent.vision {
        overrides["input"] = json!(modalities(vision));
    }
    if let Some(context) = agent.context_tokens {
        overrides["contextWindow"] = context.get().into();
        overrides["maxTokens"] = reply_tokens(context.get()).min(USUAL_REPLY).into();
    }
    let declaration = json!({
        "provider": provider,
        "maker": maker.map(|maker| maker.pi),
        "connection": {"api": client, "baseUrl": base_url, "apiKey": PLACEHOLDER_KEY},
        "defaults": defaults,
        "overrides": overrides,
    });
    launch.env("COLDROOM_PI_MODEL", declaration.to_string());
    launch.file(EXTENSION, include_str!("pi_provider.js"));
    launch.args(["--extension", &in_home(EXTENSION), "--provider", provider]);
}

/// The same URL with `/HOST/..` at the start of its path, which a URL parser removes. pi picks most
/// of a server's quirks by searching the URL's text for a host name.
fn mentioning(url: &str, host: &str) -> String {
    let origin_end = url.match_indices('/').nth(2).map_or(url.len(), |(index, _)| index);
    let (origin, path) = url.split_at(origin_end);
    format!("{origin}/{host}/..{path}")
}

// It exits 0 whatever happened, and repeats each message in several events.
fn read(output: &mut AgentOutput, event: &Value) {
    let message = &event["message"];
    if event["type"] != "message_end" || message["role"] != "assistant" {
        return;
    }
    let usage = &message["usage"];
    let cached = count(&usage["cacheRead"]);
    output.usage += Usage {
        input: count(&usage["input"]) + count(&usage["cacheWrite"]) + cached,
        cached,
        output: count(&usage["output"]),
        reasoning: 0,
    };
    output.message = items(&message["content"]).iter().map(|part| text(&part["text"])).collect();
    output.end = Some(match (text(&message["stopReason"]), message["errorMessage"].as_str()) {
        ("stop", _) => Ok(()),
        (_, Some(error)) => Err(error.into()),
        (reason, None) => Err(format!("its last message ended with `{reason}`")),
    });
}
