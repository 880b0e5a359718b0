//! A user's usual flags, kept in a file of their own configuration.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::harness::{Agent, Harness};
use crate::host_path::Writable;
use crate::policy::host::Host;
use crate::policy::{Policy, Role, Source};
use crate::text::printable;
use crate::{Error, Result};

/// The profile that `agent` reads unasked.
const DEFAULT: &str = "default";

#[derive(Default)]
pub(super) struct Profile {
    policy: Policy,
    agents: Agents,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Agents {
    /// The CLI to run when none is named, and what every CLI gets.
    agent: Agent,
    codex: Agent,
    opencode: Agent,
    pi: Agent,
    claude: Agent,
    gemini: Agent,
}

const AGENT_TABLES: &[&str] = &["agent", "codex", "opencode", "pi", "claude", "gemini"];

/// What a command does with its sandbox, which decides the keys that it takes from a profile.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub(super) role: Role,
    pub(super) makes_proof: bool,
    /// Whether it takes checkpoints, whatever the profile says.
    pub(super) has_checkpoints: bool,
}

impl Usage {
    pub(super) fn of(role: Role) -> Self {
        Self { role, makes_proof: false, has_checkpoints: false }
    }
}

impl Profile {
    pub(super) fn read(name: &str, writable: &Writable) -> Result<Self> {
        let file = file_of(name)?;
        if file.symlink_metadata().is_err() {
            let message = format!("there is no profile `{}`", printable(name));
            return Err(Error::invalid(message).with_help(way_to_one(&file)));
        }
        let source = Source::read_in(&file, writable)?;
        let (agents, policy): (Agents, Policy) = source
            .parse_split(&[], AGENT_TABLES)
            .map_err(|error| misplaced_key(&source).unwrap_or(error))?;
        if policy.role.is_some() {
            return Err(Error::invalid("a profile serves every role, so it cannot name one")
                .at(source.locate_all("role").into_values().next()));
        }
        let mut policy = policy.anchor(&source);
        policy.may_be_absent = policy.protect.clone();
        Ok(Self { policy, agents })
    }

    pub(super) fn default_name() -> Option<&'static str> {
        file_of(DEFAULT).ok()?.symlink_metadata().ok().map(|_| DEFAULT)
    }

    /// One profile serves every command, so each takes only what it has a use for.
    pub(super) fn policy(&self, usage: Usage) -> Policy {
        let mut policy = self.policy.clone();
        if usage.role != Role::Tester {
            policy.build = None;
            policy.overlay = None;
            policy.scratch_size = None;
            policy.exclude.clear();
        }
        let has_checkpoints = usage.has_checkpoints || policy.checkpoint == Some(true);
        if usage.role != Role::Tester && !(usage.role == Role::Developer && has_checkpoints) {
            policy.scratch.clear();
            policy.include.clear();
        }
        if usage.role != Role::Developer {
            policy.checkpoint = None;
        }
        if !usage.makes_proof {
            policy.test_files.clear();
            policy.source_files.clear();
            policy.trial_budget = None;
        }
        policy
    }

    /// The settings for `harness`, or else for the CLI that the profile names.
    pub(super) fn agent(self, harness: Option<Harness>) -> Agent {
        let Agents { agent, codex, opencode, pi, claude, gemini } = self.agents;
        let own = match harness.or(agent.harness) {
            Some(Harness::Codex) => codex,
            Some(Harness::Opencode) => opencode,
            Some(Harness::Pi) => pi,
            Some(Harness::Claude) => claude,
            Some(Harness::Gemini) => gemini,
            Some(Harness::Command) | None => Agent::default(),
        };
        let folder = Host::current().profiles().unwrap_or_default();
        agent.merge(Agent { harness: None, ..own }).anchor(&folder)
    }
}

/// A key of the policy that was added at the end of the file, and so belongs to a CLI's table.
fn misplaced_key(source: &Source) -> Option<Error> {
    let root: toml::Table = source.parse().ok()?;
    AGENT_TABLES.iter().find_map(|name| {
        let (key, _) = root.get(*name)?.as_table()?.iter().find(|(key, value)| {
            let alone = toml::Table::from_iter([((*key).clone(), (*value).clone())]);
            alone.clone().try_into::<Agent>().is_err() && alone.try_into::<Policy>().is_ok()
        })?;
        let location = source.locate_all(key).into_values().next();
        let error = Error::invalid(format!("`{key}` is not a key of [{name}]"))
            .at(location.or_else(|| Some(printable(source.path()))));
        Some(error.with_help("move it above the first table"))
    })
}

/// Whether a folder is, or lies in, the one that holds the user's settings for Coldroom.
pub(super) fn is_in_settings(folder: &Path) -> bool {
    let profiles = Host::current().profiles();
    let settings = profiles.and_then(|profiles| profiles.parent()?.canonicalize().ok());
    settings.zip(folder.canonicalize().ok()).is_some_and(|(all, folder)| folder.starts_with(all))
}

fn file_of(name: &str) -> Result<PathBuf> {
    if name.is_empty() || name.contains('/') || name.ends_with(".toml") {
        return Err(Error::invalid(format!("`{}` is not the name of a profile", printable(name)))
            .with_help("give the name without a folder or `.toml`; `--policy` takes any file"));
    }
    let folder = Host::current().profiles().ok_or_else(|| {
        Error::invalid("cannot find your profiles").with_help("set HOME or XDG_CONFIG_HOME")
    })?;
    Ok(folder.join(format!("{name}.toml")))
}

fn way_to_one(file: &Path) -> String {
    let entries = file.with_file_name("").read_dir().into_iter().flatten().flatten();
    let files = entries.map(|entry| entry.path());
    let files = files.filter(|file| file.extension().is_some_and(|extension| extension == "toml"));
    let mut names: Vec<String> = files.filter_map(|file| file.file_stem().map(printable)).collect();
    names.sort();
    let create = format!("write {}", printable(file));
    if names.is_empty() { create } else { format!("{create}, or use {}", names.join(", ")) }
}
