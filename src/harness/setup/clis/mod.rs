//! One file per agent CLI: where it keeps the user's setup, and which of its settings come along.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod pi;

use std::borrow::Cow;

use serde_json::Value;

use super::gatherer::Gatherer;
use crate::Result;
use crate::harness::{Agent, Harness};
use crate::policy::Blueprint;

pub(super) struct Cli {
    pub(super) harness: Harness,
    /// Its own folder, in HOME.
    pub(super) folder: &'static str,
    /// The variable that moves that folder, and the folder's path from what the variable names.
    pub(super) moved_by: (&'static str, &'static str),
    /// The JSON pointer to the MCP servers in its settings.
    pub(super) servers: &'static str,
    /// Whether it reads `@PATH` in Markdown as an import.
    pub(super) has_imports: bool,
    /// How a server's variable takes the value of one of the sandbox's.
    pub(super) reference: fn(&str) -> Option<String>,
    pub(super) gather: fn(&mut Gatherer) -> Result<()>,
    /// Tells the agent of its sandbox.
    pub(super) brief: fn(&mut Gatherer),
    /// For a CLI that Coldroom has to name a model to.
    pub(super) default_model: fn(&Gatherer) -> Result<Option<DefaultModel>>,
    pub(super) edit_prompt: for<'t> fn(&Gatherer, &'t str) -> Cow<'t, str>,
    pub(super) fit_server: fn(&mut Value, &Blueprint),
}

pub(super) struct DefaultModel {
    pub(super) provider: Option<String>,
    pub(super) name: String,
}

/// What most CLIs have in common.
const USUAL: Cli = Cli {
    harness: Harness::Command,
    folder: "",
    moved_by: ("", ""),
    servers: "/mcpServers",
    has_imports: false,
    reference: |name| Some(format!("${{{name}}}")),
    gather: |_| Ok(()),
    brief: |_| {},
    default_model: |_| Ok(None),
    edit_prompt: |_, text| Cow::Borrowed(text),
    fit_server: |_, _| {},
};

pub(super) fn of(agent: &Agent) -> Option<&'static Cli> {
    match agent.harness? {
        Harness::Claude => Some(&claude::CLI),
        Harness::Codex => Some(&codex::CLI),
        Harness::Gemini => Some(&gemini::CLI),
        Harness::Opencode => Some(&opencode::CLI),
        Harness::Pi => Some(&pi::CLI),
        Harness::Command => None,
    }
}

/// Notes the user's login, unless the agent is to use it.
fn never_login(gatherer: &mut Gatherer, file: std::path::PathBuf) {
    if !gatherer.request.agent.logs_in() {
        gatherer.never([file]);
    }
}
