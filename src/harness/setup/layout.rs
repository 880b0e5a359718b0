//! Where a CLI keeps the user's setup, and how it reads that.

use serde_json::Value;

use crate::harness::Harness;
use crate::policy::Blueprint;

pub(super) struct Layout {
    pub(super) harness: Harness,
    /// Its own folder, in HOME.
    pub(super) folder: &'static str,
    /// The variable that moves that folder, and the folder's path from what the variable names.
    pub(super) moved_by: (&'static str, &'static str),
    /// The JSON pointer to the MCP servers in its settings.
    pub(super) servers: &'static str,
    /// Whether it reads `@PATH` in Markdown as an import.
    pub(super) has_imports: bool,
    /// Whether it knows only the model that Coldroom names, so that a command cannot name another.
    pub(super) has_one_model: bool,
    /// How a server's variable takes the value of one of the sandbox's.
    pub(super) reference: fn(&str) -> Option<String>,
    pub(super) fit_server: fn(&mut Value, &Blueprint),
    /// Changes its settings for a run with nobody to ask.
    pub(super) fit_headless: fn(&mut Value),
}

impl Layout {
    /// With what most CLIs have in common.
    pub(super) const fn new(
        harness: Harness,
        folder: &'static str,
        moved_by: (&'static str, &'static str),
    ) -> Self {
        Self {
            harness,
            folder,
            moved_by,
            servers: "/mcpServers",
            has_imports: false,
            has_one_model: false,
            reference: |name| Some(format!("${{{name}}}")),
            fit_server: |_, _| {},
            fit_headless: |_| {},
        }
    }
}
