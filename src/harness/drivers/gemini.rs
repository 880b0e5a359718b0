//! Google's Gemini CLI.

use std::ffi::OsStr;

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol, Usage};
use crate::harness::agent::Harness;
use crate::harness::mcp;
use crate::harness::stream::{AgentOutput, count, text};
use crate::policy::{HOME, Policy, secrets};

/// These name files of authorities. It withholds any variable with `CERT` in its name from MCP
/// servers, which then cannot verify the host of a secret.
const AUTHORITIES: [&str; 5] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "DENO_CERT", "NIX_SSL_CERT_FILE"];
const GIT_PARAMETERS: &str = "GIT_CONFIG_PARAMETERS";

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Gemini,
    package: "@google/gemini-cli",
    only_api: Some(Protocol::Gemini),
    needs_model: false,
    has_mcp: true,
    // No setting keeps it from reading GEMINI.md, and an ignore file blinds its file tools.
    steering: &[".gemini", ".agents", "GEMINI.md", ".geminiignore"],
    skills: ".gemini/skills",
    conversations: ".gemini/tmp",
    login: Some(Login { file: ".gemini/oauth_creds.json", moved_by: None }),
    launch,
    read: Some(read),
};

fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    let auth = if setup.gateway.is_some() { "gemini-api-key" } else { "oauth-personal" };
    let mut settings = json!({
        "security": {
            "auth": {"selectedType": auth},
            // `--skip-trust` covers only the workspace, and it would ask about the other folders.
            "folderTrust": {"enabled": false},
            "environmentVariableRedaction": {"allowed": AUTHORITIES},
        },
        "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
        "privacy": {"usageStatisticsEnabled": false},
        "telemetry": {"enabled": false},
        // The provider would use these two on the model's behalf, past the network policy.
        "tools": {"sandbox": false, "exclude": ["google_web_search", "web_fetch"]},
        "context": {
            "includeDirectories": Vec::from_iter(setup.folders.iter().filter_map(|it| it.to_str())),
        },
        "mcpServers": mcp::table(&agent.mcp, mcp::Server::config_entry),
    });
    if setup.guarded {
        settings["advanced"]["ignoreLocalEnv"] = true.into();
        // Its file tools refuse to open an ignored file.
        settings["context"]["fileFiltering"]["respectGitIgnore"] = false.into();
    }
    if let Some(effort) = &agent.reasoning_effort {
        let thinking = match effort.parse::<i64>() {
            Ok(tokens) => json!({"thinkingBudget": tokens}),
            Err(_) => json!({"thinkingLevel": effort.to_uppercase()}),
        };
        settings["modelConfigs"]["customOverrides"] = json!([{
            "match": {"isChatModel": true},
            "modelConfig": {"generateContentConfig": {"thinkingConfig": thinking}},
        }]);
    }
    launch.file(".gemini/settings.json", settings);
    if let Some((_, url)) = &setup.gateway {
        launch.env("GOOGLE_GEMINI_BASE_URL", url);
        launch.env("GEMINI_API_KEY", PLACEHOLDER_KEY);
    } else {
        // An organisation's login works only with its project.
        for name in ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"] {
            if let Ok(project) = std::env::var(name) {
                launch.env(name, project);
            }
        }
    }
    if setup.machine_home.is_some() {
        launch.env("GEMINI_CLI_HOME", HOME);
    }
    launch.env(GIT_PARAMETERS, git_parameters(setup.policy));
    // Otherwise it starts a second Node, only to size the heap.
    launch.env("GEMINI_CLI_NO_RELAUNCH", "true");

    launch.args(["--yolo", "--skip-trust"]);
    launch.option("--model", agent.model.as_ref());
    if setup.headless {
        launch.args(["--output-format=stream-json"]);
    }
    if setup.resume {
        launch.args(["--resume=latest"]);
    }
}

/// Its shell tool empties `credential.helper` and `core.sshCommand` through `GIT_CONFIG_COUNT`.
/// git reads these settings after those, and `GIT_SSH_COMMAND` still wins over them.
fn git_parameters(policy: &Policy) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let given = |name: &str| match policy.env.0.get(OsStr::new(name))? {
        Some(value) => value.to_str().map(String::from),
        None => std::env::var(name).ok(),
    };
    let ssh = given("GIT_SSH").map_or_else(|| "ssh".into(), |program| quoted(&program));
    let mut settings = secrets::git_settings(policy);
    settings.retain(|(key, _)| key.starts_with("credential."));
    settings.push(("core.sshCommand".into(), ssh));
    let words = settings.iter().map(|(key, value)| quoted(&format!("{key}={value}")));
    Vec::from_iter(words.chain(given(GIT_PARAMETERS))).join(" ")
}

fn read(output: &mut AgentOutput, event: &Value) {
    match text(&event["type"]) {
        "message" if event["role"] == "assistant" => output.message += text(&event["content"]),
        "tool_use" => output.message.clear(),
        "result" => {
            let stats = &event["stats"];
            let input = count(&stats["input_tokens"]);
            // Thinking shows only in the total.
            let generated = count(&stats["total_tokens"]).saturating_sub(input);
            let reasoning = generated.saturating_sub(count(&stats["output_tokens"]));
            output.usage =
                Usage { input, cached: count(&stats["cached"]), output: generated, reasoning };
            match text(&event["status"]) {
                "success" => output.end = Some(Ok(())),
                _ => output.fail(&event["error"]["message"]),
            }
        }
        _ => {}
    }
}
