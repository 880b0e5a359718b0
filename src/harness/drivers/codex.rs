//! OpenAI's Codex CLI.

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol, Usage};
use crate::harness::agent::Harness;
use crate::harness::mcp;
use crate::harness::stream::{AgentOutput, count, text};

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Codex,
    package: "@openai/codex",
    only_api: Some(Protocol::Responses),
    needs_model: false,
    has_mcp: true,
    steering: &[".codex", ".agents", "AGENTS.md", "AGENTS.override.md"],
    skills: ".agents/skills",
    conversations: ".codex/sessions",
    login: Some(Login { file: ".codex/auth.json", moved_by: Some("CODEX_HOME") }),
    launch,
    read: Some(read),
};

fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    let mut config = json!({
        "check_for_update_on_startup": false,
        // The provider would search on the model's behalf, past the network policy.
        "web_search": "disabled",
        "analytics": {"enabled": false},
        "features": {
            "plugins": setup.uses_plugins,
            "apps": false,
            "daemon_auto_start": false,
            "unbounded_connection_retries": false,
            "enable_request_compression": false,
        },
        "mcp_servers": mcp::table(&agent.mcp, |server| {
            let mut entry = server.config_entry();
            entry["required"] = true.into();
            entry["startup_timeout_sec"] = mcp::STARTUP_TIMEOUT.as_secs().into();
            entry["env_vars"] = json!(setup.variables);
            entry
        }),
    });
    if let Some((_, url)) = &setup.gateway {
        config["model_provider"] = "coldroom".into();
        config["model_providers"]["coldroom"] =
            json!({"name": "Coldroom", "base_url": url, "env_key": "COLDROOM_API_KEY"});
        launch.env("COLDROOM_API_KEY", PLACEHOLDER_KEY);
    }
    if let Some(model) = &agent.model {
        config["model"] = json!(model);
    }
    if let Some(effort) = &agent.reasoning_effort {
        config["model_reasoning_effort"] = json!(effort);
    }
    if let Some(home) = setup.machine_home {
        launch.keep_private_home();
        config["shell_environment_policy"]["set"]["HOME"] = home.into();
    }
    if setup.guarded {
        config["project_doc_max_bytes"] = 0.into();
    }
    let trust = if setup.guarded { "untrusted" } else { "trusted" };
    config["projects"][setup.workspace.to_string_lossy().as_ref()] = json!({"trust_level": trust});
    launch.file(".codex/config.toml", toml::to_string(&config).expect("the table holds no null"));

    if setup.headless {
        launch.args(["exec", "--json", "--skip-git-repo-check"]);
    }
    launch.args(["--dangerously-bypass-approvals-and-sandbox"]);
    if setup.resume {
        launch.args(["resume", "--last"]);
    }
    if setup.headless {
        launch.args(["-"]);
    }
}

fn read(output: &mut AgentOutput, event: &Value) {
    match text(&event["type"]) {
        "item.completed" if event["item"]["type"] == "agent_message" => {
            output.message = text(&event["item"]["text"]).into();
        }
        "turn.completed" => {
            let usage = &event["usage"];
            output.usage = Usage {
                input: count(&usage["input_tokens"]),
                cached: count(&usage["cached_input_tokens"]),
                output: count(&usage["output_tokens"]),
                reasoning: count(&usage["reasoning_output_tokens"]),
            };
            output.end = Some(Ok(()));
        }
        "turn.failed" => output.fail(&event["error"]["message"]),
        _ => {}
    }
}
