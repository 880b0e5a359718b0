//! The `[agent]` table: which CLI plays a role, with which model and tools.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::drivers::{Driver, Harness};
use super::install::Install;
use super::mcp::Server;
use super::provider::{Api, Endpoint};
use super::{login, skills};
use crate::policy::Policy;
use crate::policy::units::HumanDuration;
use crate::{Error, Result};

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
    /// The protocol of the model server.
    pub(crate) api: Option<Api>,
    /// The program and arguments of the `command` harness.
    pub(crate) command: Option<Vec<String>>,
    /// How hard the model thinks, in the CLI's own words.
    pub(crate) reasoning_effort: Option<String>,
    /// Whether to use the CLI's subscription login, which the agent can then read.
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
    pub(crate) pinned_skills: Option<skills::Skills>,
}

macro_rules! keys {
    (values: $($value:ident)+; lists: $($list:ident)+) => {
        pub(crate) const KEYS: &[&str] = &[$(stringify!($value),)+ $(stringify!($list),)+];

        fn overlay(mut self, over: Self) -> Self {
            let Self { $($value,)+ $($list,)+ pinned_skills: _ } = over;
            $(self.$value = $value.or(self.$value);)+
            $(self.$list.extend($list);)+
            self
        }
    };
}

impl Agent {
    keys! {
        values: harness model base_url api_key_env api command reasoning_effort login retries
            max_requests stall_timeout idle_timeout;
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
        // One role may log in where the others use a key.
        if over.logs_in() {
            self.base_url = None;
            self.api_key_env = None;
            self.api = None;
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

    /// From now on a call is refused if the skills are no longer these.
    pub(crate) fn pin_skills(self) -> Self {
        // If they cannot be found, `check` says why.
        Self { pinned_skills: Some(skills::find(&self.skills).unwrap_or_default()), ..self }
    }

    /// The skill folders and where their links lead, which the Developer must not be able to change.
    pub(crate) fn skills(&self) -> impl Iterator<Item = &PathBuf> {
        self.skills.iter().chain(self.pinned_skills.iter().flat_map(BTreeMap::values))
    }

    /// Finds what would stop a call, without making one. With an image, the CLI is the image's.
    pub(crate) fn check(&self, workspace: &Path, policy: &Policy) -> Result<()> {
        let driver = self.driver()?;
        self.check_keys(driver)?;
        if self.logs_in() {
            login::read(driver)?;
        }
        Endpoint::of(self)?.map(|endpoint| endpoint.gateway()).transpose()?;
        skills::of(self)?;
        Install::of(self, workspace, policy).map(drop)
    }

    fn check_keys(&self, driver: &Driver) -> Result<()> {
        let harness = driver.harness;
        let is_command = harness == Harness::Command;
        let names_server = self.base_url.is_some() || self.api_key_env.is_some();
        let (fault, help) = if is_command && self.command.as_ref().is_none_or(Vec::is_empty) {
            ("needs a `command`", r#"such as `command = ["python3", "agent.py"]`"#)
        } else if !is_command && self.command.is_some() {
            ("takes no `command`", r#"remove it, or set `harness = "command"`"#)
        } else if self.model.as_ref().map_or(driver.needs_model, |name| name.trim().is_empty()) {
            ("needs a `model`", "name one that the model server knows")
        } else if self.logs_in() && names_server {
            ("cannot use both `login` and a `base_url` or `api_key_env`", "remove one of them")
        } else if !driver.has_mcp && !self.mcp.is_empty() {
            ("has no MCP", "give this role another harness, or describe the tool in a skill")
        } else {
            return self.mcp.iter().try_for_each(|(name, server)| server.check(name));
        };
        Err(Error::invalid(format!("the {harness} harness {fault}")).with_help(help))
    }

    /// What the user should know before a run.
    pub(crate) fn warnings(&self) -> Vec<String> {
        Vec::from_iter(self.logs_in().then(|| {
            format!(
                "with `login`, {self} and all that it runs can read your access token, and the \
                 tokens used are the CLI's own count, which a budget checks only between calls"
            )
        }))
    }

    /// Whether the usage of a call is counted.
    pub(crate) fn is_metered(&self) -> bool {
        self.logs_in() || matches!(Endpoint::of(self), Ok(Some(_)))
    }

    pub(super) fn logs_in(&self) -> bool {
        self.login == Some(true)
    }

    pub(super) fn driver(&self) -> Result<&'static Driver> {
        self.harness.map(Harness::driver).ok_or_else(|| {
            Error::invalid("no `harness` is named").with_help(
                "under [agent], set it to codex, opencode, pi, claude, gemini or command",
            )
        })
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.harness {
            Some(harness) => write!(f, "{harness}")?,
            None => f.write_str("no harness")?,
        }
        self.model.iter().try_for_each(|model| write!(f, " ({})", crate::text::printable(model)))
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
    fn keys_that_are_missing_or_clash_are_named() {
        for (text, words) in [
            ("", "no `harness`"),
            ("harness = 'command'; command = []", "needs a `command`"),
            ("harness = 'codex'; command = ['x']", "takes no `command`"),
            ("harness = 'pi'", "needs a `model`"),
            ("harness = 'codex'; model = ' '", "needs a `model`"),
            ("harness = 'codex'; login = true; base_url = 'http://localhost'", "both `login`"),
            ("harness = 'pi'; model = 'm'; mcp.files.command = ['x']", "pi harness has no MCP"),
            ("harness = 'codex'; mcp.'a b'.command = ['x']", "letters, digits"),
            ("harness = 'codex'; mcp.files.command = []", "needs a `command`"),
            ("harness = 'command'; command = ['x']; login = true", "has no login"),
        ] {
            let error = agent(text).check(Path::new("/app"), &Policy::new()).unwrap_err();
            assert!(error.to_string().contains(words), "{text}: {error}");
        }
    }
}
