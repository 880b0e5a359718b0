//! A first configuration and spec for the project at hand.

mod make;
mod node;
mod proposal;
mod python;
mod tools;
mod tree;

use std::io::{self, Write};
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::json;

use self::proposal::Proposal;
use self::tree::Tree;
use crate::error::Context;
use crate::harness::Harness;
use crate::host_path::{DraftFile, Folder, Writable};
use crate::policy::{Blueprint, Policy, Role};
use crate::sandbox::Sandbox;
use crate::text::printable;
use crate::{Error, Result};

pub(super) const SPEC: &str = include_str!("SPEC.md");

struct AgentDefaults {
    harness: Harness,
    key_env: &'static str,
    /// For a CLI that has no default.
    model: Option<&'static str>,
}

/// In order of preference.
const AGENTS: [AgentDefaults; 5] = [
    AgentDefaults { harness: Harness::Codex, key_env: "OPENAI_API_KEY", model: None },
    AgentDefaults { harness: Harness::Claude, key_env: "ANTHROPIC_API_KEY", model: None },
    AgentDefaults { harness: Harness::Gemini, key_env: "GEMINI_API_KEY", model: None },
    AgentDefaults { harness: Harness::Opencode, key_env: "OPENAI_API_KEY", model: Some("gpt-5.5") },
    AgentDefaults { harness: Harness::Pi, key_env: "OPENAI_API_KEY", model: Some("gpt-5.5") },
];

/// What was written, and what is left for the user.
pub(crate) struct Written {
    pub harness: Harness,
    pub is_installed: bool,
    pub checks: usize,
    /// False if the project had a spec already.
    pub spec: bool,
    /// They may quote the project.
    pub warnings: Vec<String>,
}

/// Writes `coldroom.toml` in `dir`, and `SPEC.md` unless there is one. Overwrites nothing.
pub(crate) fn init(dir: &Path) -> Result<Written> {
    let workspace = Writable::here().open_folder(dir)?;
    // Only the loop should object to HOME as a workspace.
    let policy = Policy { force: true, ..Policy::new() };
    let view = Sandbox::new(Role::Planner, dir).policy(policy).blueprint()?;
    let proposal = propose(&workspace, &view);

    let has_key = |key| std::env::var_os(key).is_some_and(|value| !value.is_empty());
    let AgentDefaults { harness, key_env, model } = AGENTS
        .into_iter()
        .min_by_key(|agent| (!is_on_path(agent.harness), !has_key(agent.key_env)))
        .expect("the list is not empty");
    let checks = proposal.checks.iter().map(|it| json!({"id": it.id, "run": string(&it.run)}));
    let values = json!({
        "harness": harness,
        "key": key_env,
        "model": model,
        "ro": list(proposal.ro.iter().filter_map(|path| path.to_str())),
        "exclude": list(&proposal.exclude),
        "scratch": list(&proposal.scratch),
    "include": list(&proposal.include),
        "build": (!proposal.build.is_empty()).then(|| string(proposal.build.join(" && "))),
        "has_acceptance": dir.join("tests/acceptance").is_dir(),
        "checks": Vec::from_iter(checks),
    });
    let config = dir.join("coldroom.toml");
    if !create(&workspace, &config, &render(&values).cannot("fill in the configuration")?)? {
        return Err(Error::refused(format!("{} exists already", printable(config)))
            .with_help("edit it, or move it away to start afresh"));
    }
    let spec = create(&workspace, &dir.join("SPEC.md"), SPEC)?;
    Ok(Written {
        harness,
        is_installed: is_on_path(harness),
        checks: proposal.checks.len(),
        spec,
        warnings: proposal.warnings,
    })
}

fn propose(workspace: &Folder, view: &Blueprint) -> Proposal {
    let tree = Tree::survey(workspace);
    let mut proposal = Proposal::default();
    tools::propose(&tree, python::has_extension(&tree), &mut proposal);
    python::propose(&tree, view, &mut proposal);
    node::propose(&tree, &mut proposal);
    make::propose(&tree, &mut proposal);
    if !tree.is_complete {
        proposal.warnings.push("the project is too large to read whole: check `exclude`".into());
    }
    proposal
}

/// A TOML string.
fn string(text: impl AsRef<str>) -> String {
    json!(text.as_ref()).to_string().replace('\u{7f}', r"\u007f")
}

/// A TOML list, with a line for each entry if it is long.
fn list(entries: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let entries = Vec::from_iter(entries.into_iter().map(string));
    let line = entries.join(", ");
    if line.len() <= 88 {
        format!("[{line}]")
    } else {
        format!("[\n  {},\n]", entries.join(",\n  "))
    }
}

fn is_on_path(harness: Harness) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|dir| dir.join(harness.to_string()).is_file())
}

fn render(values: &serde_json::Value) -> Result<String, minijinja::Error> {
    let mut templates = Environment::new();
    templates
        .set_syntax(SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?);
    templates.render_str(include_str!("coldroom.toml.jinja"), Value::from(Serde(values)))
}

/// Whether the file was new. A link in its place, even a dangling one, counts as a file.
fn create(workspace: &Folder, path: &Path, text: &str) -> Result<bool> {
    let mut draft = DraftFile::new(workspace, 0o666).cannot_at("write", path)?;
    draft.file.write_all(text.as_bytes()).cannot_at("write", path)?;
    match draft.add(path.file_name().unwrap_or_default()) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        added => added.map(|()| true).cannot_at("write", path),
    }
}
