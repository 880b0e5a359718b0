//! The pi coding agent.

use serde_json::Value;

use super::interface::{BRIEFING, Cli, DefaultModel};
use crate::Result;
use crate::harness::Harness;
use crate::harness::setup::copies::Content;
use crate::harness::setup::gatherer::Gatherer;
use crate::harness::setup::imports::Target;
use crate::harness::setup::layout::Layout;
use crate::harness::setup::settings::Keys;

pub(super) const CLI: Cli = Cli {
    layout: Layout::new(Harness::Pi, ".pi/agent", ("PI_CODING_AGENT_DIR", "")),
    gather,
    brief,
    default_model,
};

const KEYS: Keys = Keys {
    kept: &[
        "branchSummary",
        "cacheWarming",
        "codemode",
        "compaction",
        "defaultThinkingLevel",
        "defaultTools",
        "doubleEscapeAction",
        "extensions",
        "externalEditor",
        "followUpMode",
        "fullscreenExitOutput",
        "fullscreenScrollbar",
        "images",
        "lastChangelogVersion",
        "markdown",
        "modelThinkingLevels",
        "notices",
        "packages",
        "prompts",
        "quietStartup",
        "retry",
        "shellCommandPrefix",
        "skills",
        "steeringMode",
        "terminal",
        "theme",
        "themes",
        "thinkingBudgets",
        "treeFilterMode",
        "tuiMode",
        "warnings",
    ],
    overruled: &["enableAnalytics", "enableInstallTelemetry"],
    // Coldroom names the model, as `default_model` finds it.
    moot: &["defaultModel", "defaultProvider", "enabledModels", "transport"],
};
/// It reads the first of these. The last release of its old package knows all but the first.
const INSTRUCTIONS: [&str; 5] =
    ["AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD"];

fn default_model(gatherer: &Gatherer) -> Result<Option<DefaultModel>> {
    let settings = gatherer.read_settings(&gatherer.root.join("settings.json"))?;
    Ok(settings.and_then(|settings| {
        let text = |key: &str| settings.value[key].as_str().map(String::from);
        Some(DefaultModel { provider: text("defaultProvider"), name: text("defaultModel")? })
    }))
}

fn gather(gatherer: &mut Gatherer) -> Result<()> {
    let root = gatherer.root.clone();
    let place = root.join("settings.json");
    if let Some(mut settings) = gatherer.select(&place, &KEYS)? {
        for key in ["packages", "extensions", "skills", "prompts", "themes"] {
            let entries = settings.value.get_mut(key).and_then(Value::as_array_mut);
            for entry in entries.into_iter().flatten() {
                let entry = if entry.is_object() { entry.get_mut("source") } else { Some(entry) };
                // Whatever names no path, such as a package or a pattern, stays as it is.
                if let Some(Value::String(name)) = entry
                    && let Some(moved) =
                        gatherer.bring_named(name, &settings.source, &place, Target::Code)
                {
                    *name = moved;
                }
            }
        }
        gatherer.keep(settings);
    }
    if let Some(servers) = gatherer.read_settings(&root.join("mcp.json"))? {
        gatherer.keep(servers);
    }
    gatherer.never_login(root.host.join("auth.json"));
    gatherer.never([root.host.join("models.json")]);
    gatherer.parts(&root, &INSTRUCTIONS, Content::Prompts);
    gatherer.parts(
        &root,
        &["SYSTEM.md", "APPEND_SYSTEM.md", "prompts", "agents"],
        Content::Prompts,
    );
    let parts = ["extensions", "skills", "themes", "keybindings.json"];
    gatherer.parts(&root, &parts, Content::Files);
    gatherer.parts(&root, &["npm", "git"], Content::Packages);
    gatherer.parts(&gatherer.in_home(".agents"), &["skills"], Content::Files);
    Ok(())
}

/// Its flag for this would displace the project's and the user's `APPEND_SYSTEM.md`.
fn brief(gatherer: &mut Gatherer) {
    let paths = INSTRUCTIONS.map(|name| gatherer.root.inside.join(name));
    let is_there = |path: &&std::path::PathBuf| gatherer.mounts.contains_key(*path);
    let overriding = paths[..1].iter().find(is_there);
    let usual = paths[1..].iter().find(is_there).unwrap_or(&paths[1]);
    for path in overriding.into_iter().chain([usual]) {
        gatherer.append(path.clone(), BRIEFING);
    }
}
