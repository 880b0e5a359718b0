//! What a driver is given, and what it answers.

use std::path::{Path, PathBuf};

use crate::egress::gateway::Protocol;
use crate::harness::agent::{Agent, Harness};
use crate::harness::provider::Endpoint;
use crate::harness::stream::Reader;
use crate::policy::{HOME, Policy};

/// The context window of a model that no catalog describes.
pub(super) const USUAL_CONTEXT: u64 = 128_000;

/// All that Coldroom knows of one CLI. Paths start at HOME.
pub(in crate::harness) struct Driver {
    pub(in crate::harness) harness: Harness,
    /// The npm package that installs it.
    pub(in crate::harness) package: &'static str,
    pub(in crate::harness) only_api: Option<Protocol>,
    pub(in crate::harness) needs_model: bool,
    pub(in crate::harness) has_mcp: bool,
    /// Names, at any depth of a project, from which it loads code, settings or instructions.
    pub(in crate::harness) steering: &'static [&'static str],
    /// Where it finds the user's skills.
    pub(in crate::harness) skills: &'static str,
    /// Where it keeps its conversations.
    pub(in crate::harness) conversations: &'static str,
    pub(in crate::harness) login: Option<Login>,
    pub(in crate::harness) launch: fn(&Setup, &mut Launch),
    pub(in crate::harness) read: Option<Reader>,
}

/// Where a CLI keeps a subscription's tokens.
pub(in crate::harness) struct Login {
    pub(in crate::harness) file: &'static str,
    /// The variable with which a user moves the file's folder.
    pub(in crate::harness) moved_by: Option<&'static str>,
}

/// What a driver is asked for.
pub(in crate::harness) struct Setup<'a> {
    pub(in crate::harness) agent: &'a Agent,
    pub(in crate::harness) policy: &'a Policy,
    pub(in crate::harness) workspace: &'a Path,
    /// The gateway's protocol and URL inside the sandbox.
    pub(in crate::harness) gateway: Option<(Protocol, String)>,
    /// The model server behind the gateway.
    pub(in crate::harness) upstream: Option<&'a Endpoint>,
    /// What the role was granted beside the workspace, for a CLI whose file tools keep to a list.
    pub(in crate::harness) folders: &'a [PathBuf],
    /// The HOME that commands should get on a machine. The CLI keeps to the private one, so that a
    /// snapshot holds nothing of it and cannot configure it.
    pub(in crate::harness) machine_home: Option<&'a str>,
    /// The names of the variables that the sandbox sets, for a CLI that would withhold them from
    /// its MCP servers.
    pub(in crate::harness) variables: &'a [String],
    /// Whether the CLI takes a prompt on stdin and prints events, with nobody at a terminal.
    pub(in crate::harness) headless: bool,
    /// Whether the project must not steer the CLI.
    pub(in crate::harness) guarded: bool,
    /// Whether the user's own settings come along, whose rules must then decide.
    pub(in crate::harness) has_users_rules: bool,
    /// Whether the user has turned on a plugin.
    pub(in crate::harness) uses_plugins: bool,
    /// Whether the sandbox can reach no host but the gateway.
    pub(in crate::harness) offline: bool,
    /// Whether to go on with the last conversation.
    pub(in crate::harness) resume: bool,
}

/// What a driver answers: the program's arguments and variables, and the files of its HOME.
#[derive(Debug, Default)]
pub(in crate::harness) struct Launch {
    pub(in crate::harness) args: Vec<String>,
    pub(in crate::harness) env: Vec<(&'static str, String)>,
    pub(in crate::harness) files: Vec<(PathBuf, String)>,
}

impl Launch {
    pub(super) fn args<const N: usize>(&mut self, args: [&str; N]) {
        self.args.extend(args.map(Into::into));
    }

    /// Joined by `=`, so that no value is taken for a flag.
    pub(super) fn option(&mut self, flag: &str, value: Option<&String>) {
        self.args.extend(value.map(|value| format!("{flag}={value}")));
    }

    pub(super) fn env(&mut self, name: &'static str, value: impl Into<String>) {
        self.env.push((name, value.into()));
    }

    /// Keeps the CLI from taking a machine's HOME for its own.
    pub(super) fn keep_private_home(&mut self) {
        self.env("HOME", HOME);
    }

    pub(super) fn file(&mut self, name: &str, content: impl ToString) {
        self.files.push((in_home(name).into(), content.to_string()));
    }
}

/// The shell command that sets HOME.
pub(super) fn export_home(home: &str) -> String {
    format!("export HOME='{}'", home.replace('\'', r"'\''"))
}

/// The longest reply to ask for. A CLI keeps this much of the context window free.
pub(super) fn reply_tokens(context: u64) -> u64 {
    context.div_ceil(4).min(32_000)
}

/// What a model takes as input, in the words of both pi and OpenCode.
pub(super) fn modalities(vision: bool) -> &'static [&'static str] {
    if vision { &["text", "image"] } else { &["text"] }
}

pub(in crate::harness) fn in_home(name: &str) -> String {
    format!("{HOME}/{name}")
}
