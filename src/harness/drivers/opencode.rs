//! OpenCode.

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup, in_home};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol, Usage};
use crate::harness::agent::Harness;
use crate::harness::mcp;
use crate::harness::stream::{AgentOutput, count, text};

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Opencode,
    package: "opencode-ai",
    only_api: None,
    needs_model: true,
    has_mcp: true,
    // No flag keeps it from running a plugin in `.opencode`.
    steering: &[
        ".opencode",
        "opencode.json",
        "opencode.jsonc",
        ".agents",
        ".claude",
        "AGENTS.md",
        "CLAUDE.md",
        "CONTEXT.md",
    ],
    skills: ".config/opencode/skills",
    conversations: ".opencode-sessions",
    login: Some(Login { file: ".local/share/opencode/auth.json", moved_by: None, hosts: &[] }),
    launch,
    read: Some(read),
};

fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    let mut model = agent.model.clone().unwrap_or_default();
    let mut config = json!({
        "autoupdate": false,
        "share": "disabled",
        "snapshot": false,
        "permission": "allow",
        "mcp": mcp::table(&agent.mcp, |server| json!({
            "type": "local",
            "command": server.command,
            "environment": server.env,
            "timeout": mcp::STARTUP_TIMEOUT.as_millis(),
        })),
    });
    if let Some((api, url)) = &setup.gateway {
        let package = match api {
            Protocol::Responses => "@ai-sdk/openai",
            Protocol::Chat => "@ai-sdk/openai-compatible",
            Protocol::Messages => "@ai-sdk/anthropic",
            Protocol::Gemini => "@ai-sdk/google",
        };
        let options = match (&agent.reasoning_effort, api) {
            (None, _) => json!({}),
            (Some(effort), Protocol::Responses | Protocol::Chat) => {
                json!({"reasoningEffort": effort})
            }
            (Some(effort), Protocol::Messages) => json!({"effort": effort}),
            (Some(effort), Protocol::Gemini) => {
                json!({"thinkingConfig": {"thinkingLevel": effort}})
            }
        };
        config["enabled_providers"] = json!(["coldroom"]);
        config["provider"]["coldroom"] = json!({
            "npm": package,
            "options": {"baseURL": format!("{url}{}", api.version()), "apiKey": PLACEHOLDER_KEY},
            "models": {&model: {"options": options}},
        });
        model.insert_str(0, "coldroom/");
    } else if let Some(effort) = &agent.reasoning_effort {
        config["agent"]["build"] = json!({"model": model, "variant": effort});
    }
    config["model"] = model.into();
    if setup.guarded {
        // Both would run programs that it finds in the project.
        config["lsp"] = false.into();
        config["formatter"] = false.into();
        launch.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        launch.env("OPENCODE_DISABLE_EXTERNAL_SKILLS", "1");
    }
    if setup.offline {
        // Before it loads a plugin it waits for a package of its own, through a minute of retries.
        launch.env("npm_config_fetch_retries", "0");
    }
    launch.env("OPENCODE_CONFIG_CONTENT", config.to_string());
    launch.env("OPENCODE_DB", in_home(DRIVER.conversations) + "/opencode.db");
    launch.env("OPENCODE_DISABLE_MODELS_FETCH", "1");
    launch.env("OPENCODE_DISABLE_LSP_DOWNLOAD", "1");
    launch.file(&format!("{}/.keep", DRIVER.conversations), "");

    if setup.headless {
        // Without a title it asks the model for one.
        launch.args(["run", "--format=json", "--auto", "--title=coldroom"]);
    }
    if setup.resume {
        launch.args(["--continue"]);
    }
}

fn read(output: &mut AgentOutput, event: &Value) {
    let part = &event["part"];
    match text(&event["type"]) {
        "step_start" => {
            output.message.clear();
            output.end = None;
        }
        "text" => output.message += text(&part["text"]),
        "step_finish" => {
            let tokens = &part["tokens"];
            let cached = count(&tokens["cache"]["read"]);
            let reasoning = count(&tokens["reasoning"]);
            output.usage += Usage {
                input: count(&tokens["input"]) + count(&tokens["cache"]["write"]) + cached,
                cached,
                output: count(&tokens["output"]) + reasoning,
                reasoning,
            };
            output.end = Some(match text(&part["reason"]) {
                "stop" => Ok(()),
                reason => Err(format!("its last step ended with `{reason}`")),
            });
        }
        "error" => {
            let error = &event["error"];
            output.fail(error.pointer("/data/message").unwrap_or(error));
        }
        _ => {}
    }
}
