//! The pi coding agent.

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup, in_home};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol, Usage};
use crate::harness::agent::Harness;
use crate::harness::stream::{AgentOutput, count, items, text};

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Pi,
    package: "@mariozechner/pi-coding-agent",
    only_api: None,
    needs_model: true,
    has_mcp: false,
    // No flag keeps it from taking a shell prefix and a system prompt from `.pi`.
    steering: &[".pi", ".agents", "AGENTS.md", "CLAUDE.md"],
    skills: ".pi/agent/skills",
    conversations: ".pi/agent/sessions",
    login: Some(Login {
        file: ".pi/agent/auth.json",
        moved_by: Some("PI_CODING_AGENT_DIR"),
        hosts: &[],
    }),
    launch,
    read: Some(read),
};

// Its parser does not know `--flag=value`, and takes whatever follows a flag as the value.
fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    let model = agent.model.as_deref().unwrap_or_default();
    if let Some((api, url)) = &setup.gateway {
        let (name, version) = match api {
            Protocol::Responses => ("openai-responses", ""),
            Protocol::Chat => ("openai-completions", ""),
            Protocol::Messages => ("anthropic-messages", ""),
            Protocol::Gemini => ("google-generative-ai", api.version()),
        };
        let provider = json!({
            "api": name,
            "baseUrl": format!("{url}{version}"),
            "apiKey": PLACEHOLDER_KEY,
            "models": [{"id": model, "reasoning": agent.reasoning_effort.is_some()}],
        });
        launch.file(".pi/agent/models.json", json!({"providers": {"coldroom": provider}}));
        launch.args(["--provider", "coldroom"]);
    }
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
