//! Google's Gemini CLI.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::interface::{BRIEFING, Cli};
use crate::Result;
use crate::harness::Harness;
use crate::harness::setup::copies::Content;
use crate::harness::setup::credentials::command_holds_secret;
use crate::harness::setup::gatherer::{Gatherer, Place};
use crate::harness::setup::imports::Target;
use crate::harness::setup::layout::Layout;
use crate::harness::setup::settings::{Keys, edit_strings};

pub(super) const CLI: Cli = Cli {
    layout: Layout {
        has_imports: true,
        ..Layout::new(Harness::Gemini, ".gemini", (HOME_VARIABLE, ".gemini"))
    },
    gather,
    brief,
    default_model: |_| Ok(None),
};

const HOME_VARIABLE: &str = "GEMINI_CLI_HOME";
const KEYS: Keys = Keys {
    kept: &[
        "advanced.excludedEnvVars",
        "agents.overrides",
        "context.fileFiltering",
        "context.fileName",
        "context.importFormat",
        "context.memoryBoundaryMarkers",
        "contextManagement",
        "general.checkpointing",
        "general.notificationMethod",
        "general.plan",
        "general.preferredEditor",
        "general.sessionRetention",
        "hooks",
        "hooksConfig",
        "mcp.allowed",
        "mcp.excluded",
        "mcpServers",
        "model",
        "policyPaths",
        "security.allowedExtensions",
        "security.environmentVariableRedaction",
        "skills",
        "tools.confirmationRequired",
        "tools.core",
        "tools.exclude",
        "tools.shell",
        "ui",
    ],
    overruled: &[
        "experimental.gemmaModelRouter",
        "security.disableYoloMode",
        "security.toolSandboxing",
        "tools.sandbox",
    ],
    moot: &[
        "general.defaultApprovalMode",
        "ide",
        "output",
        "privacy",
        "security.auth",
        "security.folderTrust",
        "tools.allowed",
    ],
};
const INSTALL_RECORD: &str = ".gemini-extension-install.json";

fn gather(gatherer: &mut Gatherer) -> Result<()> {
    let root = gatherer.root.clone();
    let place = root.join("settings.json");
    if let Some(mut settings) = gatherer.select(&place, &KEYS)? {
        if let Some(paths) = settings.value.get_mut("policyPaths") {
            edit_strings(paths, &mut |path| {
                let moved = gatherer.bring_named(path, &settings.source, &place, Target::Code);
                moved.map(|moved| *path = moved).is_some()
            });
        }
        gatherer.keep(settings);
    }
    for name in root.join("policies").names_ending(".toml") {
        policy(gatherer, &root.join("policies").join(name))?;
    }
    linked_extensions(gatherer)?;
    gatherer.never_login(root.host.join("oauth_creds.json"));
    gatherer.never([root.host.join(".env"), root.host.join("mcp-oauth-tokens.json")]);
    for name in instruction_names(gatherer) {
        gatherer.parts(&root, &[&name], Content::Prompts);
    }
    gatherer.parts(&root, &["agents"], Content::Prompts);
    let parts = ["commands", "skills", "hooks", "keybindings.json", "mcp-server-enablement.json"];
    gatherer.parts(&root, &parts, Content::Files);
    gatherer.parts(&root, &["extensions"], Content::Packages);
    let mut shared = gatherer.in_home(".agents");
    if let Some(home) = gatherer.named_by(HOME_VARIABLE) {
        shared.host = home.join(".agents");
    }
    gatherer.parts(&shared, &["skills"], Content::Files);
    gatherer.pass("GEMINI_MODEL");
    Ok(())
}

/// A command that was once allowed for good is kept word for word. Every other rule comes along.
fn policy(gatherer: &mut Gatherer, place: &Place) -> Result<()> {
    let Some(mut policy) = gatherer.read_settings(place)? else { return Ok(()) };
    if let Some(Value::Array(rules)) = policy.value.get_mut("rule") {
        rules
            .retain(|rule| rule["decision"] != "allow" || !command_holds_secret(&rule.to_string()));
    }
    gatherer.write(place.inside.clone(), policy.under(None, &[]));
    Ok(())
}

/// `gemini extensions link` leaves only a record of the folder, so the folder goes in its place.
fn linked_extensions(gatherer: &mut Gatherer) -> Result<()> {
    let extensions = gatherer.root.join("extensions");
    for entry in fs::read_dir(&extensions.host).into_iter().flatten().flatten() {
        let place = extensions.join(entry.file_name());
        let Some(record) = gatherer.read_settings(&place.join(INSTALL_RECORD))? else { continue };
        let source = record.value["source"].as_str().filter(|_| record.value["type"] == "link");
        let Some(source) = source.map(Path::new) else { continue };
        match gatherer.admit_named(source, &record.source) {
            Ok(real) => gatherer.bring_real(&real, &place, Content::Files),
            Err(why) => gatherer.refuse(source, why),
        }
        gatherer.replaced.insert(place.inside);
    }
    Ok(())
}

/// The names under which it looks for instructions. There is at least one.
fn instruction_names(gatherer: &mut Gatherer) -> Vec<String> {
    let settings = gatherer.settings_at(gatherer.root.inside.join("settings.json"));
    let named = settings.pointer("/context/fileName").unwrap_or(&Value::Null);
    let names = named.as_array().into_iter().flatten().chain([named]).filter_map(Value::as_str);
    let is_plain = |name: &&str| Path::new(name).file_name().is_some_and(|last| last == *name);
    let mut names = Vec::from_iter(names.filter(is_plain).map(String::from));
    names.push("GEMINI.md".into());
    names
}

fn brief(gatherer: &mut Gatherer) {
    let name = instruction_names(gatherer).swap_remove(0);
    gatherer.append(gatherer.root.inside.join(name), BRIEFING);
}
