//! One file per agent CLI: how to call it, and how to read its events.

mod claude;
mod codex;
mod command;
mod gemini;
mod opencode;
mod pi;

use std::path::{Path, PathBuf};

use super::Agent;
use super::provider::Api;
use super::stream::Reader;
use crate::policy::{HOME, words};

words! {
    /// An agent CLI.
    pub(crate) enum Harness {
        /// OpenAI's Codex CLI.
        Codex = "codex",
        /// OpenCode.
        Opencode = "opencode",
        /// The pi coding agent.
        Pi = "pi",
        /// Claude Code.
        Claude = "claude",
        /// Google's Gemini CLI.
        Gemini = "gemini",
        /// Any program that reads a prompt and prints an answer.
        Command = "command",
    }
}

impl Harness {
    pub(super) fn driver(self) -> &'static Driver {
        match self {
            Self::Codex => &codex::DRIVER,
            Self::Opencode => &opencode::DRIVER,
            Self::Pi => &pi::DRIVER,
            Self::Claude => &claude::DRIVER,
            Self::Gemini => &gemini::DRIVER,
            Self::Command => &command::DRIVER,
        }
    }
}

/// All that Coldroom knows of one CLI. Paths start at HOME.
pub(super) struct Driver {
    pub(super) harness: Harness,
    /// The npm package that installs it.
    pub(super) package: &'static str,
    pub(super) only_api: Option<Api>,
    pub(super) needs_model: bool,
    pub(super) has_mcp: bool,
    /// Names, at any depth of a project, from which it loads code, settings or instructions.
    pub(super) steering: &'static [&'static str],
    /// Where it finds the user's skills.
    pub(super) skills: &'static str,
    /// Where it keeps its conversations.
    pub(super) sessions: &'static str,
    pub(super) login: Option<Login>,
    pub(super) launch: fn(&Setup, &mut Launch),
    pub(super) read: Option<Reader>,
}

/// Where a CLI keeps a subscription's tokens, and the hosts that take them.
pub(super) struct Login {
    pub(super) file: &'static str,
    /// The variable with which a user moves the file's folder.
    pub(super) moved_by: Option<&'static str>,
    pub(super) hosts: &'static [&'static str],
}

/// What a driver is asked for.
pub(super) struct Setup<'a> {
    pub(super) agent: &'a Agent,
    pub(super) workspace: &'a Path,
    /// The gateway's protocol and URL inside the sandbox.
    pub(super) gateway: Option<(Api, String)>,
    /// The names of the variables that the sandbox sets, for a CLI that would withhold them from
    /// its MCP servers.
    pub(super) variables: Vec<String>,
    /// Whether the CLI takes a prompt on stdin and prints events, with nobody at a terminal.
    pub(super) headless: bool,
    /// Whether the project must not steer the CLI.
    pub(super) guarded: bool,
    /// Whether the sandbox can reach no host but the gateway.
    pub(super) offline: bool,
    /// Whether to go on with the last conversation.
    pub(super) resume: bool,
}

/// What a driver answers: the program's arguments and variables, and the files of its HOME.
#[derive(Debug, Default)]
pub(super) struct Launch {
    pub(super) args: Vec<String>,
    pub(super) env: Vec<(&'static str, String)>,
    pub(super) files: Vec<(PathBuf, String)>,
}

impl Launch {
    fn args<const N: usize>(&mut self, args: [&str; N]) {
        self.args.extend(args.map(Into::into));
    }

    /// Joined by `=`, so that no value is taken for a flag.
    fn option(&mut self, flag: &str, value: Option<&String>) {
        self.args.extend(value.map(|value| format!("{flag}={value}")));
    }

    fn env(&mut self, name: &'static str, value: impl Into<String>) {
        self.env.push((name, value.into()));
    }

    pub(super) fn file(&mut self, name: &str, content: impl ToString) {
        self.files.push((in_home(name).into(), content.to_string()));
    }
}

pub(super) fn in_home(name: &str) -> String {
    format!("{HOME}/{name}")
}
