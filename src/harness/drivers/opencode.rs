//! OpenCode.

use serde_json::{Value, json};

use super::{Driver, Harness, Launch, Login, Setup};
use crate::egress::gateway::{PLACEHOLDER_KEY, Usage};
use crate::harness::mcp;
use crate::harness::provider::Api;
use crate::harness::stream::{Reading, count, text};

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
    sessions: ".opencode-sessions",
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
        "mcp": mcp::table(agent, |server| json!({
            "type": "local",
            "command": server.command,
            "environment": server.env,
            "timeout": mcp::PATIENCE.as_millis(),
        })),
    });
    if let Some((api, url)) = &setup.gateway {
        let (package, effort_key) = match api {
            Api::Responses => ("@ai-sdk/openai", "/reasoningEffort"),
            Api::Chat => ("@ai-sdk/openai-compatible", "/reasoningEffort"),
            Api::Messages => ("@ai-sdk/anthropic", "/effort"),
            Api::Gemini => ("@ai-sdk/google", "/thinkingConfig/thinkingLevel"),
        };
        let options = agent.reasoning_effort.as_ref().map_or(json!({}), |effort| {
            effort_key[1..].rsplit('/').fold(json!(effort), |inner, key| json!({key: inner}))
        });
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
    launch.env("OPENCODE_DB", super::in_home(DRIVER.sessions) + "/opencode.db");
    launch.env("OPENCODE_DISABLE_MODELS_FETCH", "1");
    launch.env("OPENCODE_DISABLE_LSP_DOWNLOAD", "1");
    launch.file(&format!("{}/.keep", DRIVER.sessions), "");

    if setup.headless {
        // Without a title it asks the model for one.
        launch.args(["run", "--format=json", "--auto", "--title=coldroom"]);
    }
    if setup.resume {
        launch.args(["--continue"]);
    }
}

fn read(reading: &mut Reading, event: &Value) {
    let part = &event["part"];
    match text(&event["type"]) {
        "step_start" => (reading.message, reading.end) = (String::new(), None),
        "text" => reading.message += text(&part["text"]),
        "step_finish" => {
            let tokens = &part["tokens"];
            let cached = count(&tokens["cache"]["read"]);
            let reasoning = count(&tokens["reasoning"]);
            reading.usage += Usage {
                input: count(&tokens["input"]) + count(&tokens["cache"]["write"]) + cached,
                cached,
                output: count(&tokens["output"]) + reasoning,
                reasoning,
            };
            reading.end = Some(match text(&part["reason"]) {
                "stop" => Ok(()),
                reason => Err(format!("its last step ended with `{reason}`")),
            });
        }
        "error" => {
            let error = &event["error"];
            reading.fail(error.pointer("/data/message").unwrap_or(error));
        }
        _ => {}
    }
}
