//! Claude Code.

use std::path::Path;

use serde_json::{Value, json};

use super::interface::{BRIEFING, Cli};
use crate::Result;
use crate::harness::Harness;
use crate::harness::setup::copies::Content;
use crate::harness::setup::gatherer::{Gatherer, Place, broken};
use crate::harness::setup::imports::Target;
use crate::harness::setup::layout::Layout;
use crate::harness::setup::settings::{Keys, Settings, edit_strings, merge};

pub(super) const CLI: Cli = Cli {
    layout: Layout {
        has_imports: true,
        ..Layout::new(Harness::Claude, ".claude", (FOLDER_VARIABLE, ""))
    },
    gather,
    brief: |gatherer| gatherer.append(gatherer.root.inside.join("rules/coldroom.md"), BRIEFING),
    default_model: |_| Ok(None),
};

const FOLDER_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const KEYS: Keys = Keys {
    kept: &[
        "agent",
        "allowedHttpHookUrls",
        "allowedMcpServers",
        "attribution",
        "claudeMdExcludes",
        "defaultShell",
        "deniedMcpServers",
        "disabledMcpjsonServers",
        "editorMode",
        "effortLevel",
        "enabledMcpjsonServers",
        "enabledPlugins",
        "env",
        "extraKnownMarketplaces",
        "fallbackModel",
        "fileSuggestion",
        "hooks",
        "httpHookAllowedEnvVars",
        "language",
        "model",
        "outputStyle",
        "permissions.ask",
        "permissions.deny",
        "plansDirectory",
        "pluginConfigs",
        "preferredNotifChannel",
        "skillOverrides",
        "spinnerTipsOverride",
        "spinnerVerbs",
        "statusLine",
        "subagentStatusLine",
        "teammateMode",
        "theme",
        "tui",
        "viewMode",
        "worktree",
    ],
    overruled: &[],
    // An allow rule changes nothing where nothing is asked, and often quotes a token.
    moot: &[
        "autoUpdatesChannel",
        "feedbackSurveyState",
        "permissions.additionalDirectories",
        "permissions.allow",
        "permissions.defaultMode",
    ],
};
/// Of `.claude.json`, which is mostly state and the account.
const PREFERENCES: [&str; 5] =
    ["mcpServers", "theme", "editorMode", "verbose", "autoCompactEnabled"];
const OF_PROJECT: [&str; 3] =
    ["disabledMcpServers", "enabledMcpjsonServers", "disabledMcpjsonServers"];
/// How the variables begin that choose a server or a login, move its files, or report elsewhere.
const OVERRULED_VARIABLES: &[&str] = &[
    "ANTHROPIC_",
    "AWS_",
    "CLAUDE_CODE_CLIENT_",
    "CLAUDE_CODE_ENABLE_TELEMETRY",
    "CLAUDE_CODE_OAUTH_",
    "CLAUDE_CODE_PLUGIN_",
    "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB",
    "CLAUDE_CODE_TMPDIR",
    "CLAUDE_CODE_USE_",
    "CLAUDE_CONFIG_DIR",
    "COLDROOM_",
    "LD_",
    "NODE_EXTRA_CA_CERTS",
    "OTEL_",
    "SSL_CERT_",
    "TMPDIR",
    "XDG_",
];

fn gather(gatherer: &mut Gatherer) -> Result<()> {
    let root = gatherer.root.clone();
    settings(gatherer, &root.join("settings.json"))?;
    preferences(gatherer)?;
    plugin_lists(gatherer)?;
    gatherer.never_login(root.host.join(".credentials.json"));
    gatherer.parts(&root, &["CLAUDE.md", "rules", "commands", "agents"], Content::Prompts);
    let parts = ["skills", "output-styles", "hooks", "themes", "keybindings.json"];
    gatherer.parts(&root, &parts, Content::Files);
    // Not `plugins/data`, where plugins keep their own state and logins.
    gatherer.parts(&root, &["plugins/cache", "plugins/marketplaces"], Content::Packages);
    gatherer.pass("ANTHROPIC_MODEL");
    Ok(())
}

fn settings(gatherer: &mut Gatherer, place: &Place) -> Result<()> {
    let Some(mut settings) = gatherer.select(place, &KEYS)? else { return Ok(()) };
    if let Some(variables) = settings.table("/env") {
        variables.retain(|name, _| {
            let is_model = name.starts_with("ANTHROPIC_") && name.ends_with("_MODEL");
            let is_overruled = name.to_uppercase().ends_with("_PROXY")
                || !is_model && OVERRULED_VARIABLES.iter().any(|start| name.starts_with(start));
            if is_overruled {
                gatherer.omissions.leave_out(format!("env.{name}"));
            }
            !is_overruled
        });
    }
    let request = gatherer.request;
    for (key, rules) in settings.table("/permissions").into_iter().flatten() {
        // It would skip the whole file, and say nothing.
        if !rules.as_array().is_some_and(|rules| rules.iter().all(Value::is_string)) {
            return Err(broken(
                &place.host,
                &format!("`permissions.{key}` is not a list of rules"),
            ));
        }
        if let Some(workdir) = &request.policy.workdir {
            let from = format!("(/{}/", request.workspace.display());
            let to = format!("(/{}/", workdir.display());
            edit_strings(rules, &mut |rule| {
                *rule = rule.replace(&from, &to);
                true
            });
        }
    }
    if let Some(marketplaces) = settings.value.get_mut("extraKnownMarketplaces") {
        move_paths(gatherer, marketplaces, &settings.source, place);
    }
    gatherer.keep(settings);
    Ok(())
}

fn preferences(gatherer: &mut Gatherer) -> Result<()> {
    let mut place = gatherer.in_home(".claude.json");
    if let Some(folder) = gatherer.named_by(FOLDER_VARIABLE) {
        place.host = folder.join(".claude.json");
    }
    let Some(Settings { value: all, source, .. }) = gatherer.read_settings(&place)? else {
        return Ok(());
    };
    let pick = |from: &Value, keys: &[&str]| -> Value {
        keys.iter().filter_map(|key| Some((*key, from.get(key)?.clone()))).collect()
    };
    let request = gatherer.request;
    // It files a project under the top of its repository.
    let top = request.workspace.ancestors().find(|folder| folder.join(".git").exists());
    let project = |path: &Path| all["projects"].get(path.to_string_lossy().as_ref());
    let project = project(request.workspace).or_else(|| project(top?)).unwrap_or(&Value::Null);
    let inside = request.policy.workdir.as_deref().unwrap_or(request.workspace).to_string_lossy();
    let mut settings = Settings::new(place.inside, pick(&all, &PREFERENCES));
    settings.source = source;
    merge(&mut settings.value, json!({"projects": {inside: pick(project, &OF_PROJECT)}}));
    for (name, server) in project["mcpServers"].as_object().into_iter().flatten() {
        merge(&mut settings.value, json!({"mcpServers": {name: null}}));
        settings.value["mcpServers"][name] = server.clone();
    }
    gatherer.keep(settings);
    Ok(())
}

fn plugin_lists(gatherer: &mut Gatherer) -> Result<()> {
    for name in ["plugins/installed_plugins.json", "plugins/known_marketplaces.json"] {
        let place = gatherer.root.join(name);
        if let Some(mut list) = gatherer.read_settings(&place)? {
            move_paths(gatherer, &mut list.value, &list.source, &place);
            gatherer.keep(list);
        }
    }
    Ok(())
}

/// Its lists of plugins hold absolute paths. A marketplace that is a local folder is read in place.
fn move_paths(gatherer: &mut Gatherer, list: &mut Value, source: &Path, place: &Place) {
    let request = gatherer.request;
    let plugins = gatherer.root.join("plugins");
    for item in list.as_array_mut().into_iter().flatten() {
        move_paths(gatherer, item, source, place);
    }
    for (key, value) in list.as_object_mut().into_iter().flatten() {
        let Some(path) = value.as_str().filter(|text| text.starts_with('/')) else {
            move_paths(gatherer, value, source, place);
            continue;
        };
        let moved = if let Ok(rest) = Path::new(path).strip_prefix(&plugins.host) {
            plugins.inside.join(rest).to_str().map(String::from)
        } else if key == "projectPath" {
            let workdir = request.policy.workdir.as_ref().filter(|_| request.workspace == path);
            workdir.and_then(|workdir| workdir.to_str()).map(String::from)
        } else {
            gatherer.bring_named(path, source, place, Target::Code)
        };
        if let Some(moved) = moved {
            *value = moved.into();
        }
    }
}
