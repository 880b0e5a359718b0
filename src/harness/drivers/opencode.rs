//! OpenCode.

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup, in_home};
use super::interface::{USUAL_CONTEXT, modalities, reply_tokens};
use super::vendor::{UNLISTED, Vendor};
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
    login: Some(Login { file: ".local/share/opencode/auth.json", moved_by: None }),
    launch,
    read: Some(read),
};

/// Gives its commands their HOME on a machine.
const PLUGIN: &str = ".config/coldroom-home.js";

fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    let mut model = agent.model.clone().unwrap_or_default();
    let mut config = json!({
        "autoupdate": false,
        "share": "disabled",
        "snapshot": false,
        "mcp": mcp::table(&agent.mcp, |server| json!({
            "type": "local",
            "command": server.command,
            "environment": server.env,
            "timeout": mcp::STARTUP_TIMEOUT.as_millis(),
        })),
    });
    // This would come after the user's rules, and of its rules the last one wins.
    if !setup.has_users_rules {
        config["permission"] = "allow".into();
    }
    if let Some((api, url)) = &setup.gateway {
        let (name, provider) = provider(setup, *api, url);
        config["enabled_providers"] = json!([name]);
        config["provider"][name] = provider;
        model = format!("{name}/{model}");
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
    if let Some(home) = setup.machine_home {
        launch.keep_private_home();
        // Where it unpacks its native libraries.
        launch.env("BUN_TMPDIR", in_home(""));
        let hook = format!("async (_, output) => {{ output.env.HOME = {}; }}", json!(home));
        launch.file(PLUGIN, format!("export const Home = async () => ({{'shell.env': {hook}}});"));
        config["plugin"] = json!([format!("file://{}", in_home(PLUGIN))]);
    }
    // It downloads a package for plugins into each folder of settings, unless a lock file there
    // lists it. No setting turns that off, and this folder holds no plugin.
    let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
    launch.file(".config/opencode/package-lock.json", lock);
    launch.file(".config/opencode/node_modules/.keep", "");
    if setup.offline {
        // Before it loads a project's plugin it waits for that package, through a minute of retries.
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

/// The gateway as a provider. Under a name that its catalog has, it adds what that says of the model.
fn provider(setup: &Setup, api: Protocol, url: &str) -> (&'static str, Value) {
    let agent = setup.agent;
    let model = agent.model.as_deref().unwrap_or_default();
    let serving = setup.upstream.and_then(Vendor::serving).map(|vendor| vendor.opencode);
    let name = match serving.or_else(|| Some(Vendor::making(model)?.opencode)) {
        // Under this name it adds options that only Responses has.
        Some("openai") if api != Protocol::Responses => UNLISTED,
        Some(name) => name,
        None => UNLISTED,
    };
    let package = match (api, serving) {
        (Protocol::Responses, _) => "@ai-sdk/openai",
        (Protocol::Chat, Some("openrouter")) => "@openrouter/ai-sdk-provider",
        (Protocol::Chat, Some("mistral")) => "@ai-sdk/mistral",
        (Protocol::Chat, Some("groq")) => "@ai-sdk/groq",
        (Protocol::Chat, Some("cerebras")) => "@ai-sdk/cerebras",
        (Protocol::Chat, _) => "@ai-sdk/openai-compatible",
        (Protocol::Messages, _) => "@ai-sdk/anthropic",
        (Protocol::Gemini, _) => "@ai-sdk/google",
    };
    let options = match (&agent.reasoning_effort, api) {
        (None, _) => json!({}),
        (Some(effort), Protocol::Chat) if name == "openrouter" => {
            json!({"reasoning": {"effort": effort}})
        }
        (Some(effort), Protocol::Responses | Protocol::Chat) => json!({"reasoningEffort": effort}),
        (Some(effort), Protocol::Messages) => json!({"effort": effort}),
        (Some(effort), Protocol::Gemini) => json!({"thinkingConfig": {"thinkingLevel": effort}}),
    };
    // It would drop a model that its catalog calls deprecated, which the server may still have.
    let mut entry = json!({"options": options, "status": "active"});
    let is_unlisted = name == UNLISTED;
    if let Some(vision) = agent.vision.or(is_unlisted.then_some(true)) {
        entry["modalities"] = json!({"input": modalities(vision), "output": ["text"]});
    }
    // Without a limit it never compacts a conversation.
    let context = agent.context_tokens.map(u64::from).or(is_unlisted.then_some(USUAL_CONTEXT));
    if let Some(context) = context {
        entry["limit"] = json!({"context": context, "output": reply_tokens(context)});
        // The catalog's limit on input would otherwise stand.
        entry["limit"]["input"] = context.into();
    }
    let provider = json!({
        "npm": package,
        "options": {"baseURL": format!("{url}{}", api.version()), "apiKey": PLACEHOLDER_KEY},
        "models": {model: entry},
    });
    (name, provider)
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
