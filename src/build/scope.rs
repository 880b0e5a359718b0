//! The variables and the configuration at one point of a stage, and the instructions that change
//! only those.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::dockerfile::{Body, Command, Instruction};
use super::settings::Settings;
use super::tree::clean;
use super::words::{self, Budget, Expander};
use crate::text::printable;
use crate::{Error, Result};

/// Of variables, labels, ports and volumes together.
const MAX_ITEMS: usize = 10_000;
/// What a port counts as, in bytes of the budget.
const PORT_COST: usize = 256;

pub(super) type Arguments = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Scope<'a> {
    escape: char,
    budget: &'a Budget,
    pub(super) settings: Settings,
    /// The `ARG`s that have a value.
    pub(super) arguments: Arguments,
    /// Whether this stage has a `CMD` of its own.
    pub(super) has_cmd: bool,
    /// Whether the base image's variables are known.
    pub(super) knows_base: bool,
    /// Whether a variable was taken as unset that the base image may set.
    pub(super) has_guessed: Cell<bool>,
}

impl<'a> Scope<'a> {
    pub(super) fn new(escape: char, budget: &'a Budget, settings: Settings) -> Self {
        Self {
            escape,
            budget,
            settings,
            arguments: Arguments::new(),
            has_cmd: false,
            knows_base: true,
            has_guessed: Cell::new(false),
        }
    }

    pub(super) fn word(&self, text: &str) -> Result<String> {
        Expander { escape: self.escape, budget: self.budget, lookup: &|name| self.variable(name) }
            .word(text)
    }

    pub(super) fn document(&self, text: &str) -> Result<String> {
        Expander { escape: self.escape, budget: self.budget, lookup: &|name| self.variable(name) }
            .document(text)
    }

    /// `ENV` comes before `ARG`, whichever was written first.
    fn variable(&self, name: &str) -> Option<&str> {
        let value = self.settings.variable(name).or(self.arguments.get(name).map(String::as_str));
        if value.is_none() && !self.knows_base {
            self.has_guessed.set(true);
        }
        value
    }

    /// Reads an `ARG`, and gives the names that it declares.
    pub(super) fn declare(
        &mut self,
        text: &str,
        given: &Arguments,
        globals: &Arguments,
    ) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for word in words::split(text, self.escape) {
            let (name, default) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            let name = self.name(name)?;
            let value = match (given.get(&name), default) {
                (Some(value), _) => Some(value.clone()),
                (None, Some(default)) => Some(self.word(default)?),
                (None, None) => globals.get(&name).cloned(),
            };
            if let Some(value) = value {
                self.budget.spend(value.len())?;
                self.arguments.insert(name.clone(), value);
            }
            self.check_count()?;
            names.push(name);
        }
        Ok(names)
    }

    /// Applies an instruction that changes the configuration. Others are left alone.
    pub(super) fn configure(&mut self, instruction: &Instruction) -> Result<()> {
        match &instruction.body {
            Body::Env(text) => {
                for (name, value) in self.pairs(text)? {
                    self.settings.set_variable(&name, &value);
                    self.check_count()?;
                }
            }
            Body::Label(text) => {
                let labels = self.pairs(text)?;
                self.settings.labels.extend(labels);
            }
            Body::Maintainer(name) => {
                self.settings
                    .labels
                    .insert("org.opencontainers.image.authors".into(), name.clone());
            }
            Body::Workdir(path) => {
                let path = clean(Path::new(&self.settings.working_dir).join(self.word(path)?));
                self.settings.working_dir = format!("/{}", path.display());
            }
            Body::User(user) => self.settings.user = self.word(user)?,
            Body::Shell(words) => self.settings.shell = words.clone(),
            Body::Cmd(command) => {
                self.settings.cmd = self.command(command);
                self.has_cmd = true;
            }
            Body::Entrypoint(command) => {
                self.settings.entrypoint = self.command(command);
                if !self.has_cmd {
                    self.settings.cmd.clear();
                }
            }
            Body::Expose(words) => {
                for word in words {
                    for port in self.word(word)?.split_whitespace() {
                        self.budget.spend(self.settings.expose(port)? * PORT_COST)?;
                        self.check_count()?;
                    }
                }
            }
            Body::Volume(paths) => {
                for path in paths {
                    self.settings.add_volume(self.word(path)?)?;
                }
            }
            Body::StopSignal(signal) => self.settings.set_stop_signal(self.word(signal)?)?,
            Body::Healthcheck(test) => {
                self.settings.healthcheck = Some(healthcheck(instruction, test.as_ref())?);
            }
            _ => {}
        }
        self.check_count()
    }

    pub(super) fn command(&self, command: &Command) -> Vec<String> {
        match command {
            Command::Exec(words) => words.clone(),
            Command::Shell(script) => self.settings.in_shell(script),
        }
    }

    /// `A=1 B=2`, or the older `A 1`. No value sees the pairs before it.
    fn pairs(&self, text: &str) -> Result<Vec<(String, String)>> {
        let words = words::split(text, self.escape);
        if let [name, _, ..] = words[..]
            && !name.contains('=')
        {
            return Ok(vec![(self.name(name)?, self.word(text[name.len()..].trim_start())?)]);
        }
        let pair = |word: &str| {
            let (name, value) = word.split_once('=').ok_or_else(|| {
                Error::invalid(format!("{} has no value", printable(word)))
                    .with_help("write NAME=VALUE, with quotes around a value that has spaces")
            })?;
            Ok((self.name(name)?, self.word(value)?))
        };
        words.into_iter().map(pair).collect()
    }

    fn name(&self, written: &str) -> Result<String> {
        let name = self.word(written)?;
        if name.is_empty() || name.contains('=') {
            return Err(Error::invalid(format!("`{}` is not a name", printable(name))));
        }
        Ok(name)
    }

    fn check_count(&self) -> Result<()> {
        if self.settings.count() + self.arguments.len() > MAX_ITEMS {
            let what = "variables, labels, ports and volumes";
            return Err(Error::invalid(format!("a stage may have at most {MAX_ITEMS} {what}")));
        }
        Ok(())
    }
}

fn healthcheck(instruction: &Instruction, test: Option<&Command>) -> Result<Value> {
    let test = match test {
        None => json!(["NONE"]),
        Some(Command::Shell(script)) => json!(["CMD-SHELL", script]),
        Some(Command::Exec(words)) => json!([&["CMD".to_owned()], &words[..]].concat()),
    };
    let mut keys = Map::from_iter([("Test".to_owned(), test)]);
    for flag in &instruction.flags {
        let text = flag.value.as_deref().unwrap_or_default();
        let time = humantime::parse_duration(text).ok();
        let nanoseconds = time.and_then(|time| i64::try_from(time.as_nanos()).ok());
        let (key, value) = match flag.name.as_str() {
            "interval" => ("Interval", nanoseconds),
            "timeout" => ("Timeout", nanoseconds),
            "start-period" => ("StartPeriod", nanoseconds),
            "start-interval" => ("StartInterval", nanoseconds),
            "retries" => ("Retries", text.parse::<u32>().ok().map(i64::from)),
            _ => return Err(instruction.unsupported(flag)),
        };
        let malformed =
            || Error::invalid(format!("--{} cannot be `{}`", flag.name, printable(text)));
        keys.insert(key.into(), value.ok_or_else(malformed)?.into());
    }
    Ok(keys.into())
}
