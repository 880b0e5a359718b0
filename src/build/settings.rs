//! An image's configuration, as the instructions change it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::Context;
use crate::image::Config;
use crate::policy::DEFAULT_PATH;
use crate::text::printable;
use crate::{Error, Result};

/// The keys of Docker's image configuration. Those that no instruction reads stay as they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Settings {
    env: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) working_dir: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) shell: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) cmd: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) entrypoint: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    exposed_ports: Map<String, Value>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    volumes: Map<String, Value>,
    #[serde(skip_serializing_if = "String::is_empty")]
    stop_signal: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) healthcheck: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) on_build: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Settings {
    pub(super) fn of(config: &Config) -> Result<Self> {
        let mut keys = serde_json::to_value(config).cannot("read the image's configuration")?;
        if let Some(keys) = keys.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        serde_json::from_value(keys).cannot("read the image's configuration")
    }

    pub(super) fn to_config(&self) -> Result<Config> {
        serde_json::from_value(json!(self)).cannot("write the image's configuration")
    }

    pub(super) fn with_default_path(mut self) -> Self {
        if self.variable("PATH").is_none() {
            self.set_variable("PATH", DEFAULT_PATH);
        }
        self
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().rev().find_map(|pair| value_of(pair, name))
    }

    pub(super) fn set_variable(&mut self, name: &str, value: &str) {
        let pair = format!("{name}={value}");
        match self.env.iter_mut().rfind(|old| value_of(old, name).is_some()) {
            Some(old) => *old = pair,
            None => self.env.push(pair),
        }
    }

    /// How many variables, labels, ports and volumes there are.
    pub(super) fn count(&self) -> usize {
        self.env.len() + self.labels.len() + self.exposed_ports.len() + self.volumes.len()
    }

    /// The words that run `script` in the image's shell.
    pub(super) fn in_shell(&self, script: &str) -> Vec<String> {
        let mut words = self.shell.clone();
        if words.is_empty() {
            words = vec!["/bin/sh".into(), "-c".into()];
        }
        words.push(script.into());
        words
    }

    /// Takes `PORT` or `FIRST-LAST`, each with an optional `/PROTOCOL`. Gives the number of ports.
    pub(super) fn expose(&mut self, written: &str) -> Result<usize> {
        let lower = written.to_ascii_lowercase();
        let (ports, protocol) = lower.split_once('/').unwrap_or((&lower, "tcp"));
        // Docker ignores a host's port before it.
        let ports = ports.rsplit(':').next().unwrap_or_default();
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let ports: BTreeSet<u16> = match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) => (first..=last).collect(),
            _ => BTreeSet::new(),
        };
        if ports.is_empty() || !["tcp", "udp", "sctp"].contains(&protocol) {
            return Err(Error::invalid(format!("{} is not a port", printable(written)))
                .with_help("write it as 80, 53/udp or 8000-8010"));
        }
        self.exposed_ports
            .extend(ports.iter().map(|port| (format!("{port}/{protocol}"), json!({}))));
        Ok(ports.len())
    }

    pub(super) fn add_volume(&mut self, path: String) -> Result<()> {
        if path.is_empty() {
            return Err(Error::invalid("a volume needs a path"));
        }
        self.volumes.insert(path, json!({}));
        Ok(())
    }

    pub(super) fn set_stop_signal(&mut self, signal: String) -> Result<()> {
        let upper = signal.to_ascii_uppercase();
        let name = upper.trim_start_matches("SIG");
        let is_known = format!("SIG{name}").parse::<nix::sys::signal::Signal>().is_ok()
            || name.starts_with("RTM")
            || matches!(name.parse(), Ok(1..=64));
        if !is_known {
            return Err(Error::invalid(format!("{} is not a signal", printable(&signal))));
        }
        self.stop_signal = signal;
        Ok(())
    }
}

fn value_of<'a>(pair: &'a str, name: &str) -> Option<&'a str> {
    pair.strip_prefix(name)?.strip_prefix('=')
}
