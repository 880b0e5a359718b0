//! OpenAI's Codex CLI.

use serde_json::{Value, json};

use super::interface::{BRIEFING, Cli};
use crate::Result;
use crate::harness::Harness;
use crate::harness::setup::copies::{Content, read_text};
use crate::harness::setup::credentials::command_holds_secret;
use crate::harness::setup::gatherer::{Gatherer, Place};
use crate::harness::setup::imports::Target;
use crate::harness::setup::layout::Layout;
use crate::harness::setup::settings::{Keys, edit_strings, merge};
use crate::policy::Blueprint;

pub(super) const CLI: Cli = Cli {
    layout: Layout {
        servers: "/mcp_servers",
        // `fit_server` hands a server all of the sandbox's variables.
        reference: |_| None,
        fit_server,
        ..Layout::new(Harness::Codex, ".codex", ("CODEX_HOME", ""))
    },
    gather,
    brief,
    default_model: |_| Ok(None),
};

const KEYS: Keys = Keys {
    kept: &[
        "agents",
        "compact_prompt",
        "developer_instructions",
        "features",
        "file_opener",
        "hooks",
        "instructions",
        "mcp_servers",
        "model",
        "model_instructions_file",
        "model_reasoning_effort",
        "model_reasoning_summary",
        "model_verbosity",
        "notice",
        "personality",
        "plan_mode_reasoning_effort",
        "plugins",
        "project_doc_fallback_filenames",
        "project_root_markers",
        "review_model",
        "service_tier",
        "shell_environment_policy.set",
        "skills",
        "tui",
    ],
    overruled: &[],
    moot: &[
        "analytics",
        "approval_policy",
        "approvals_reviewer",
        "cli_auth_credentials_store",
        "feedback",
        "history",
        "marketplaces",
        "projects",
        "sandbox_mode",
        "sandbox_workspace_write",
    ],
};
/// Those that Coldroom's own settings turn off. A profile would outrank these.
const OVERRULED_FEATURES: [&str; 6] = [
    "apps",
    "daemon_auto_start",
    "enable_request_compression",
    "unbounded_connection_retries",
    "web_search_cached",
    "web_search_request",
];

fn gather(gatherer: &mut Gatherer) -> Result<()> {
    let root = gatherer.root.clone();
    config(gatherer, &root.join("config.toml"))?;
    for profile in root.names_ending(".config.toml") {
        config(gatherer, &root.join(profile))?;
    }
    for role in root.join("agents").names_ending(".toml") {
        let keys = Keys {
            kept: &[KEYS.kept, &["name", "description", "nickname_candidates"]].concat(),
            ..KEYS
        };
        if let Some(role) = gatherer.select(&root.join("agents").join(role), &keys)? {
            gatherer.keep(role);
        }
    }
    if let Some(hooks) = gatherer.read_settings(&root.join("hooks.json"))? {
        gatherer.keep(hooks);
    }
    for name in root.join("rules").names_ending(".rules") {
        rules(gatherer, &root.join("rules").join(name))?;
    }
    gatherer.never_login(root.host.join("auth.json"));
    gatherer.never([root.host.join(".env")]);
    gatherer.parts(&root, &["AGENTS.md", "AGENTS.override.md", "prompts"], Content::Prompts);
    gatherer.parts(&root, &["skills", "hooks", "themes"], Content::Files);
    gatherer.parts(&root, &["plugins/cache"], Content::Packages);
    gatherer.parts(&gatherer.in_home(".agents"), &["skills"], Content::Files);
    Ok(())
}

fn config(gatherer: &mut Gatherer, place: &Place) -> Result<()> {
    let Some(mut config) = gatherer.select(place, &KEYS)? else { return Ok(()) };
    let agent = gatherer.request.agent;
    let source = config.source.clone();
    if let Some(features) = config.table("/features") {
        features.retain(|name, _| !OVERRULED_FEATURES.contains(&name.as_str()));
    }
    let mut plugins = config.value["plugins"].as_object().into_iter().flatten();
    if plugins.any(|(_, plugin)| plugin["enabled"] != false)
        && config.value["features"]["plugins"] != false
    {
        gatherer.uses_plugins = true;
    }
    if let Some(table) = config.table("") {
        table.retain(|key, value| match (key.as_str(), value.as_str()) {
            ("model", _) => agent.model.is_none(),
            ("model_reasoning_effort", _) => agent.reasoning_effort.is_none(),
            ("model_instructions_file", Some(name)) => {
                let moved = gatherer.bring_named(name, &source, place, Target::Document);
                moved.map(|moved| *value = moved.into()).is_some()
            }
            _ => true,
        });
    }
    // It files the hooks that the user has approved, and the skills that are off, by their paths.
    let (root, home) = (gatherer.root.clone(), gatherer.in_home(".agents"));
    let moved = |text: &str| {
        let swap = |text: &str, place: &Place| {
            text.replacen(&*place.host.to_string_lossy(), &place.inside.to_string_lossy(), 1)
        };
        swap(&swap(text, &root), &home)
    };
    if let Some(approved) = config.table("/hooks/state") {
        *approved =
            std::mem::take(approved).into_iter().map(|(key, it)| (moved(&key), it)).collect();
    }
    if let Some(skills) = config.value.get_mut("skills") {
        edit_strings(skills, &mut |text| {
            *text = moved(text);
            true
        });
    }
    gatherer.keep(config);
    Ok(())
}

/// A command that was once allowed for good is kept word for word, each on one line.
fn rules(gatherer: &mut Gatherer, place: &Place) -> Result<()> {
    let text = match gatherer.follow(&place.host).and_then(|real| read_text(&real)) {
        Ok(text) => text,
        Err(why) => return gatherer.require(&place.host, why),
    };
    let is_secret = |line: &&str| {
        line.starts_with("prefix_rule(")
            && line.trim_end().ends_with(r#"decision="allow")"#)
            && command_holds_secret(&line.replace(", ", " "))
    };
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !is_secret(line));
    gatherer.write(place.inside.clone(), String::from_iter(lines.flat_map(|line| [line, "\n"])));
    Ok(())
}

fn brief(gatherer: &mut Gatherer) {
    let main = gatherer.root.inside.join("config.toml");
    gatherer.settings_at(main.clone());
    for settings in &mut gatherer.settings {
        // A profile's instructions replace the main file's.
        let earlier = settings.value["developer_instructions"].as_str();
        if earlier.is_some() || settings.inside == main {
            let text = format!("{}\n\n{BRIEFING}", earlier.unwrap_or_default());
            settings.value["developer_instructions"] = text.trim().into();
        }
    }
}

fn fit_server(server: &mut Value, blueprint: &Blueprint) {
    // The line of omissions says what a server lacks, and the agent can work without it.
    if let Some(table) = server.as_object_mut() {
        table.remove("required");
    }
    if server.get("command").is_some() {
        let names = blueprint.env.keys().filter_map(|name| name.to_str());
        let names = Vec::from_iter(names.filter(|name| server["env"].get(name).is_none()));
        merge(server, json!({"env_vars": names}));
    }
}
