//! OpenCode.

use std::path::Path;

use serde_json::{Value, json};

use super::interface::{BRIEFING, Cli, DefaultModel};
use crate::Result;
use crate::harness::Harness;
use crate::harness::setup::copies::Content;
use crate::harness::setup::gatherer::{Gatherer, Place};
use crate::harness::setup::imports::Target;
use crate::harness::setup::layout::Layout;
use crate::harness::setup::settings::{Keys, edit_strings, merge};

pub(super) const CLI: Cli = Cli {
    layout: Layout {
        servers: "/mcp",
        has_one_model: true,
        fit_headless: deny_questions,
        reference: |name| Some(format!("{{env:{name}}}")),
        ..Layout::new(Harness::Opencode, ".config/opencode", ("XDG_CONFIG_HOME", "opencode"))
    },
    gather,
    brief,
    default_model,
};

const KEYS: Keys = Keys {
    kept: &[
        "agent",
        "command",
        "compaction",
        "default_agent",
        "experimental.primary_tools",
        "formatter",
        "instructions",
        "keybinds",
        "layout",
        "lsp",
        "mcp",
        "mode",
        "permission",
        "plugin",
        "shell",
        "skills.paths",
        "theme",
        "tool_output",
        "tools",
        "tui",
        "username",
        "watcher",
    ],
    overruled: &["autoshare", "experimental.openTelemetry"],
    // Coldroom names the model, as `default_model` finds it.
    moot: &["autoupdate", "disabled_providers", "enabled_providers", "logLevel", "model"],
};
const CUSTOM_FILE: &str = "OPENCODE_CONFIG";
const CUSTOM_FOLDER: &str = "OPENCODE_CONFIG_DIR";

/// Its folders of settings. The later one wins.
fn folders(gatherer: &Gatherer) -> Vec<Place> {
    let inside = gatherer.in_home(".config/opencode-custom").inside;
    let custom = gatherer.named_by(CUSTOM_FOLDER).map(|host| Place { host, inside });
    [gatherer.root.clone(), gatherer.in_home(".opencode")].into_iter().chain(custom).collect()
}

/// Its files of settings. The later one wins.
fn files(gatherer: &Gatherer) -> Vec<Place> {
    let mut files = vec![gatherer.root.join("config.json")];
    for (index, folder) in folders(gatherer).iter().enumerate() {
        files.extend([folder.join("opencode.json"), folder.join("opencode.jsonc")]);
        files.extend(custom_file(gatherer).filter(|_| index == 0));
    }
    files
}

fn custom_file(gatherer: &Gatherer) -> Option<Place> {
    let inside = gatherer.root.inside.join("custom.json");
    gatherer.named_by(CUSTOM_FILE).map(|host| Place { host, inside })
}

fn default_model(gatherer: &Gatherer) -> Result<Option<DefaultModel>> {
    let mut model = None;
    for place in files(gatherer) {
        let settings = gatherer.read_settings(&place)?;
        model = settings.and_then(|it| it.value["model"].as_str().map(String::from)).or(model);
    }
    Ok(model.map(|model| match model.split_once('/') {
        Some((provider, name)) => {
            DefaultModel { provider: Some(provider.into()), name: name.into() }
        }
        None => DefaultModel { provider: None, name: model },
    }))
}

fn gather(gatherer: &mut Gatherer) -> Result<()> {
    for place in files(gatherer) {
        config(gatherer, &place)?;
    }
    allow_the_rest(gatherer);
    if let Some(file) = custom_file(gatherer).filter(|file| file.host.exists()) {
        gatherer.variables.push((CUSTOM_FILE, file.inside.to_string_lossy().into()));
    }
    for (index, folder) in folders(gatherer).iter().enumerate() {
        let before = gatherer.mounts.len();
        let prompts = ["AGENTS.md", "agent", "agents", "command", "commands", "mode", "modes"];
        gatherer.parts(folder, &prompts, Content::Prompts);
        let parts = [
            "skill",
            "skills",
            "plugin",
            "plugins",
            "tool",
            "tools",
            "themes",
            "tui.json",
            "tui.jsonc",
        ];
        gatherer.parts(folder, &parts, Content::Files);
        gatherer.parts(folder, &["node_modules"], Content::Packages);
        let has_settings = gatherer.settings.iter().any(|it| it.inside.starts_with(&folder.inside));
        if index > 0 && (has_settings || gatherer.mounts.len() > before) {
            // As the driver does for the first folder, to keep it from asking npm.
            let lock = json!({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}});
            gatherer.write(folder.inside.join("package-lock.json"), lock.to_string());
            gatherer.write(folder.inside.join("node_modules/.keep"), "");
        }
    }
    if let Some(custom) = folders(gatherer).get(2) {
        gatherer.variables.push((CUSTOM_FOLDER, custom.inside.to_string_lossy().into()));
    }
    // It falls back on what the user wrote for other CLIs.
    gatherer.parts(&gatherer.in_home(".claude"), &["CLAUDE.md", "skills"], Content::Files);
    gatherer.parts(&gatherer.in_home(".agents"), &["skills"], Content::Files);
    gatherer.pass("OPENCODE_PERMISSION");
    if gatherer.host.var("OPENCODE_CONFIG_CONTENT").is_some() {
        gatherer.omissions.leave_out("$OPENCODE_CONFIG_CONTENT");
    }
    if let Some(login) = gatherer.host.in_home(".local/share/opencode/auth.json".as_ref()) {
        gatherer.never_login(login);
    }
    Ok(())
}

fn config(gatherer: &mut Gatherer, place: &Place) -> Result<()> {
    let Some(mut config) = gatherer.select(place, &KEYS)? else { return Ok(()) };
    let source = config.source.clone();
    // The gateway has one model, and the flag's must win over an agent's.
    for key in
        ["agent", "mode", "command"].into_iter().filter(|_| !gatherer.request.agent.logs_in())
    {
        for (name, entry) in config.table(&format!("/{key}")).into_iter().flatten() {
            if entry.as_object_mut().and_then(|entry| entry.remove("model")).is_some() {
                gatherer.omissions.leave_out(format!("{key}.{name}.model"));
            }
        }
    }
    // It does not start if a file that a setting includes is missing.
    edit_strings(&mut config.value, &mut |text| {
        let mut pieces = text.split("{file:");
        let mut moved = pieces.next().unwrap_or_default().to_owned();
        for (name, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
            let Some(name) = gatherer.bring_named(name, &source, place, Target::Document) else {
                return false;
            };
            moved += &format!("{{file:{name}}}{rest}");
        }
        *text = moved;
        true
    });
    if let Some(Value::Array(names)) = config.value.get_mut("instructions") {
        let all = std::mem::take(names);
        for name in all.iter().filter_map(Value::as_str) {
            names.extend(instructions(gatherer, name, &source, place).into_iter().map(Value::from));
        }
    }
    if let Some(paths) = config.value.pointer_mut("/skills/paths") {
        edit_strings(paths, &mut |path| {
            // A relative one starts at the project.
            !path.starts_with(['/', '~']) || bring_code(gatherer, path, &source, place)
        });
    }
    for plugin in config.value.get_mut("plugin").and_then(Value::as_array_mut).into_iter().flatten()
    {
        // A plugin may come with options.
        let plugin = if plugin.is_array() { plugin.get_mut(0) } else { Some(plugin) };
        let Some(Value::String(name)) = plugin else { continue };
        if let Some(path) = name.strip_prefix("file://") {
            *name = path.into();
        }
        if name.starts_with(['/', '.', '~']) {
            bring_code(gatherer, name, &source, place);
        } else if let Some(host) = gatherer.host.in_home(".cache/opencode".as_ref()) {
            let cache = Place { host, inside: gatherer.in_home(".cache/opencode").inside };
            gatherer.parts(&cache, &["packages"], Content::Packages);
        }
    }
    gatherer.keep(config);
    Ok(())
}

/// Of its rules the last one wins, so this goes first in the first file.
fn allow_the_rest(gatherer: &mut Gatherer) {
    let has_default = gatherer.settings.iter().any(|settings| {
        let rules = &settings.value["permission"];
        rules.is_string() || rules.get("*").is_some()
    });
    if !has_default {
        let first = gatherer.root.inside.join("config.json");
        merge(gatherer.settings_at(first), json!({"permission": {"*": "allow"}}));
    }
}

/// `--auto` would approve a command that the user wants to be asked about. An `ask` for a whole
/// tool is one of the prompts that Coldroom turns off.
fn deny_questions(settings: &mut Value) {
    for (key, inner) in settings.as_object_mut().into_iter().flatten() {
        if key != "permission" {
            deny_questions(inner);
            continue;
        }
        let tools = inner.as_object_mut().into_iter().flatten();
        for (pattern, action) in tools.filter_map(|(_, rules)| rules.as_object_mut()).flatten() {
            if pattern != "*" && action == "ask" {
                *action = "deny".into();
            }
        }
    }
}

fn bring_code(gatherer: &mut Gatherer, path: &mut String, source: &Path, place: &Place) -> bool {
    let moved = gatherer.bring_named(path, source, place, Target::Code);
    moved.map(|moved| *path = moved).is_some()
}

/// The entries that stand inside for one of `instructions`, whose last name may be a glob.
fn instructions(gatherer: &mut Gatherer, name: &str, source: &Path, place: &Place) -> Vec<String> {
    let path = match name.strip_prefix("~/") {
        Some(rest) => gatherer.in_home(rest).host,
        None if name.starts_with('/') => name.into(),
        // A URL, or a path in the project.
        None => return vec![name.into()],
    };
    let (Some(folder), Some(last)) = (path.parent(), path.file_name()) else { return Vec::new() };
    let glob = globset::Glob::new(&last.to_string_lossy()).map(|glob| glob.compile_matcher());
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let matches =
        entries.filter(|it| glob.as_ref().is_ok_and(|glob| glob.is_match(it.file_name())));
    let mut paths = Vec::from_iter(matches.map(|entry| entry.path()));
    paths.sort();
    let paths = paths.iter().filter_map(|path| path.to_str());
    paths.filter_map(|path| gatherer.bring_named(path, source, place, Target::Document)).collect()
}

fn brief(gatherer: &mut Gatherer) {
    let file = gatherer.root.inside.join("coldroom.md");
    gatherer.append(file.clone(), BRIEFING);
    // Of the files in this folder, the last one's list stands.
    let names = ["opencode.jsonc", "opencode.json", "config.json"];
    let paths = names.map(|name| gatherer.root.inside.join(name));
    let has_list = |path: &&std::path::PathBuf| {
        gatherer
            .settings
            .iter()
            .any(|it| it.inside == **path && it.value["instructions"].is_array())
    };
    let last = paths.iter().find(has_list).unwrap_or(&paths[1]).clone();
    merge(gatherer.settings_at(last), json!({"instructions": [file.to_string_lossy()]}));
}
