//! Any program that reads a prompt on stdin and prints its answer.

use super::interface::{Driver, Launch, Setup, in_home};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol};
use crate::harness::agent::Harness;
use crate::harness::mcp;

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Command,
    package: "",
    only_api: None,
    needs_model: false,
    has_mcp: true,
    steering: &[],
    skills: ".agents/skills",
    conversations: "session",
    login: None,
    launch,
    read: None,
};

fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    if let Some((api, url)) = &setup.gateway {
        // The names that each provider's own libraries read.
        let (url_name, key_name) = match api {
            Protocol::Responses | Protocol::Chat => ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
            Protocol::Messages => ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
            Protocol::Gemini => ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
        };
        launch.env(url_name, url);
        launch.env(key_name, PLACEHOLDER_KEY);
    }
    if let Some(model) = &agent.model {
        launch.env("COLDROOM_MODEL", model);
    }
    if let Some(effort) = &agent.reasoning_effort {
        launch.env("COLDROOM_REASONING_EFFORT", effort);
    }
    if !agent.mcp.is_empty() {
        launch.file(mcp::CONFIG_FILE, mcp::config_file(&agent.mcp));
        launch.env("COLDROOM_MCP_CONFIG", in_home(mcp::CONFIG_FILE));
    }
}
