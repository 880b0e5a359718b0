//! The `[agent]` table: which CLI plays a role, with which model and tools.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mcp::Server;
use super::provider;
use super::skills::{self, Skills};
use crate::Result;
use crate::egress::gateway::{Cloud, Protocol};
use crate::policy::units::HumanDuration;
use crate::policy::{Policy, words};
use crate::store::Store;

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

/// Holds no secret: the key is named by its variable.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Agent {
    /// The agent CLI.
    pub(crate) harness: Option<Harness>,
    /// The model, by the name that its server knows.
    pub(crate) model: Option<String>,
    /// The model server.
    pub(crate) base_url: Option<String>,
    /// The host's variable that holds the key.
    pub(crate) api_key_env: Option<String>,
    /// A program and its arguments, run on the host, that print a token to use in place of a key.
    pub(crate) token_command: Option<Vec<String>>,
    /// The protocol of the model server.
    pub(crate) api: Option<Protocol>,
    /// The cloud behind `base_url`, where its host does not show that.
    pub(crate) cloud: Option<Cloud>,
    /// The program and arguments of the `command` harness.
    pub(crate) command: Option<Vec<String>>,
    /// How hard the model thinks, in the CLI's own words.
    pub(crate) reasoning_effort: Option<String>,
    /// Whether the model takes images, for `opencode` and `pi`.
    pub(crate) vision: Option<bool>,
    /// The model's context window, for `opencode` and `pi`.
    pub(crate) context_tokens: Option<NonZero<u64>>,
    /// Whether to use the CLI's subscription login. Its tokens stay outside, or a warning says why not.
    pub(crate) login: Option<bool>,
    /// MCP servers by name, started in the role's sandbox.
    pub(crate) mcp: BTreeMap<String, Server>,
    /// Folders that are, or hold, skills.
    pub(crate) skills: Vec<PathBuf>,
    /// How often a failing model request is tried again.
    pub(crate) retries: Option<u32>,
    /// Model requests in one call.
    pub(crate) max_requests: Option<NonZero<u64>>,
    /// How long the model server may send nothing.
    pub(crate) stall_timeout: Option<HumanDuration>,
    /// How long the agent may print nothing.
    pub(crate) idle_timeout: Option<HumanDuration>,
    /// What `skills` held when the file was read, which is what the user approves.
    #[serde(skip)]
    pub(crate) pinned_skills: Option<Skills>,
    /// The host's paths that any role can write, from which `token_command` must take nothing.
    #[serde(skip)]
    pub(crate) writable: Vec<PathBuf>,
    /// Whether `api_key_env` replaced the credential of an inherited `base_url`.
    #[serde(skip)]
    pub(crate) replaces_credential: bool,
    /// Whether to pass over an image's own CLI, since a Developer may have written the image.
    #[serde(skip)]
    pub(crate) prefers_host_cli: bool,
}

macro_rules! keys {
    (values: $($value:ident)+; lists: $($list:ident)+) => {
        pub(crate) const KEYS: &[&str] = &[$(stringify!($value),)+ $(stringify!($list),)+];

        fn overlay(mut self, over: Self) -> Self {
            let Self { $($value,)+ $($list,)+ pinned_skills: _, writable: _, replaces_credential: _, prefers_host_cli: _ } = over;
            $(self.$value = $value.or(self.$value);)+
            $(self.$list.extend($list);)+
            self
        }
    };
}

impl Agent {
    keys! {
        values: harness model base_url api_key_env token_command api cloud command reasoning_effort
            login retries max_requests stall_timeout idle_timeout vision context_tokens;
        lists: mcp skills
    }

    /// An agent that is any program.
    pub(crate) fn command(argv: Vec<String>) -> Self {
        Self { harness: Some(Harness::Command), command: Some(argv), ..Self::default() }
    }

    /// Adds `over`: its servers and skills extend these, and its single values replace these.
    pub(crate) fn merge(mut self, over: Self) -> Self {
        if over.harness.is_some_and(|harness| harness != Harness::Command) {
            self.command = None;
        }
        if let Some(url) = &over.base_url {
            self.replaces_credential = false;
            if !provider::credential_follows(&self, url) {
                self.api_key_env = None;
                self.token_command = None;
            }
        } else if over.api_key_env.is_some() && over.api_key_env != self.api_key_env {
            self.replaces_credential = provider::server_has_credential(&self);
        }
        // One role may log in where the others use a key.
        if over.logs_in() {
            self.base_url = None;
            self.api = None;
            self.cloud = None;
        }
        // A role's own credential replaces the other kind too.
        if over.logs_in() || over.api_key_env.is_some() || over.token_command.is_some() {
            self.api_key_env = None;
            self.token_command = None;
        }
        // A `cloud` describes the `base_url` that it was written with.
        if over.base_url.is_some() && self.base_url.is_some() {
            self.cloud = None;
        }
        self.overlay(over)
    }

    /// Makes the paths of a file start at its folder.
    pub(crate) fn anchor(mut self, dir: &Path) -> Self {
        for folder in &mut self.skills {
            *folder = match (folder.strip_prefix("~"), std::env::home_dir()) {
                (Ok(rest), Some(home)) => home.join(rest),
                _ => dir.join(&*folder),
            };
        }
        self
    }

    /// Adds what a sandbox with this workspace and policy can write. The store has its caches.
    pub(crate) fn running_in(mut self, store: &Store, workspace: &Path, policy: &Policy) -> Self {
        self.writable.extend([store.path().into(), workspace.into()]);
        self.writable.extend_from_slice(&policy.rw);
        self
    }

    /// From now on a call is refused if the skills are no longer these.
    pub(crate) fn pin_skills(self) -> Self {
        // If they cannot be found, `check` says why.
        Self { pinned_skills: Some(skills::find(&self.skills).unwrap_or_default()), ..self }
    }

    /// The skills as they are now, unless one has appeared since they were pinned.
    pub(super) fn current_skills(&self) -> Result<Skills> {
        let current = skills::find(&self.skills)?;
        if let Some(pinned) = &self.pinned_skills {
            skills::check_pinned(&current, pinned)?;
        }
        Ok(current)
    }

    /// The skill folders and where their links lead, which the Developer must not be able to change.
    pub(crate) fn skills(&self) -> impl Iterator<Item = &PathBuf> {
        self.skills.iter().chain(self.pinned_skills.iter().flat_map(BTreeMap::values))
    }

    /// What the user should know before a run.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> + use<> {
        let login = super::login::warnings(self);
        login.into_iter().chain(self.missing_tool()).chain(provider::warnings(self))
    }

    pub(super) fn logs_in(&self) -> bool {
        self.login == Some(true)
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.harness {
            Some(harness) => write!(f, "{harness}")?,
            None => f.write_str("no harness")?,
        }
        if let Some(model) = &self.model {
            write!(f, " ({})", crate::text::printable(model))?;
        }
        Ok(())
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::harness) fn agent(text: &str) -> Agent {
        toml::from_str(&text.replace("; ", "\n")).unwrap()
    }

    #[test]
    fn a_role_replaces_values_and_adds_tools() {
        let all = agent("harness = 'command'; command = ['a']; model = 'm'; skills = ['one']");
        let merged = all.merge(agent("harness = 'Codex'; skills = ['two']"));
        assert_eq!(merged.to_string(), "codex (m)");
        assert_eq!((merged.command, merged.skills.len()), (None, 2));
    }

    #[test]
    fn a_role_with_its_own_server_inherits_neither_the_cloud_nor_the_token_command() {
        let all = agent("base_url = 'https://a.test'; cloud = 'vertex'; token_command = ['a']");
        let merged = all.merge(agent("base_url = 'https://b.test'; api_key_env = 'KEY'"));
        assert_eq!((merged.cloud, merged.token_command), (None, None));
    }
}
