//! A first configuration and spec for the project at hand.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde::Deserialize;
use serde_json::json;

use crate::error::Context;
use crate::harness::Harness;
use crate::host_path::{DraftFile, Folder, Writable};
use crate::policy::built_in;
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    proposals: Vec<Proposal>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Proposal {
    id: String,
    markers: Vec<String>,
    holding: Option<String>,
    run: String,
    build: Option<String>,
    #[serde(default)]
    exclude: Vec<String>,
}

/// What was written, and what is left for the user.
pub(crate) struct Written {
    pub harness: Harness,
    pub is_installed: bool,
    pub checks: usize,
    /// False if the project had a spec already.
    pub spec: bool,
}

/// Writes `coldroom.toml` in `dir`, and `SPEC.md` unless there is one. Overwrites nothing.
pub(crate) fn init(dir: &Path) -> Result<Written> {
    let workspace = Writable::here().open_folder(dir)?;
    let mut proposals = built_in::<Table>(include_str!("proposals.toml")).proposals;
    let mut ids = BTreeSet::new();
    proposals.retain(|proposal| proposal.fits(&workspace) && ids.insert(proposal.id.clone()));

    let has_key = |key| std::env::var_os(key).is_some_and(|value| !value.is_empty());
    let AgentDefaults { harness, key_env, model } = AGENTS
        .into_iter()
        .min_by_key(|agent| (!is_on_path(agent.harness), !has_key(agent.key_env)))
        .expect("the list is not empty");
    let values = json!({
        "harness": harness,
        "key": key_env,
        "model": model,
        "exclude": proposals.iter().flat_map(|it| &it.exclude).collect::<BTreeSet<_>>(),
        "build": proposals.iter().find_map(|it| it.build.as_ref()),
        "has_acceptance": dir.join("tests/acceptance").is_dir(),
        "checks": Vec::from_iter(proposals.iter().map(|it| json!({"id": it.id, "run": it.run}))),
    });
    let config = dir.join("coldroom.toml");
    if !create(&workspace, &config, &render(&values).cannot("fill in the configuration")?)? {
        return Err(Error::refused(format!("{} exists already", printable(config)))
            .with_help("edit it, or move it away to start afresh"));
    }
    let spec = create(&workspace, &dir.join("SPEC.md"), SPEC)?;
    Ok(Written { harness, is_installed: is_on_path(harness), checks: proposals.len(), spec })
}

impl Proposal {
    fn fits(&self, workspace: &Folder) -> bool {
        let mut files = self.markers.iter().flat_map(|marker| workspace.read(marker.as_ref()));
        files.any(|file| {
            let mut bytes = Vec::new();
            let is_read = file.take(1 << 20).read_to_end(&mut bytes).is_ok();
            let text = String::from_utf8_lossy(&bytes);
            is_read && self.holding.as_ref().is_none_or(|wanted| text.contains(wanted))
        })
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
