//! What a grant adds to a sandbox that is running. This decides, and makes no change.
//!
//! A path has no rules of its own here. The whole policy is resolved again with the path in it, and
//! what that blueprint shows there is what gets added.

mod network;
mod paths;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::guards::Watched;
use super::{Blueprint, Policy, RunSpec};
use crate::error::Context;
use crate::{Error, Result};

/// A running sandbox's next blueprint, and the way there.
pub(crate) struct Widening {
    pub(crate) blueprint: Blueprint,
    pub(crate) additions: Vec<Addition>,
    /// Where the grant does less than its flag would have at the start.
    pub(crate) warnings: Vec<String>,
}

/// One new thing in the view.
pub(crate) struct Addition {
    pub(crate) target: PathBuf,
    /// The target of the private mount in which it lies.
    pub(crate) holder: PathBuf,
    pub(crate) is_holder_read_only: bool,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    Tree(Tree),
    Link(PathBuf),
}

/// A host path, read-only.
pub(crate) struct Tree {
    pub(crate) source: PathBuf,
    /// The granted path: `source`, or a directory above it.
    pub(crate) granted: PathBuf,
    /// Paths from the source.
    pub(crate) hidden: Vec<PathBuf>,
    /// Its views start at the source too.
    pub(crate) watched: BTreeMap<PathBuf, Watched>,
}

impl Widening {
    pub(crate) fn of(blueprint: &Blueprint) -> Self {
        Self { blueprint: blueprint.clone(), additions: Vec::new(), warnings: Vec::new() }
    }
}

impl Policy {
    /// The policy with absolute paths, if a running sandbox can be given all of it.
    pub(crate) fn into_late_grant(mut self) -> Result<Self> {
        let grant = Self {
            ro: absolute(&std::mem::take(&mut self.ro))?,
            allow_hosts: std::mem::take(&mut self.allow_hosts),
            host_ports: std::mem::take(&mut self.host_ports),
            publish: std::mem::take(&mut self.publish),
            ..Self::new()
        };
        let help = "it can be given `ro`, `allow_hosts`, `host_ports` and `publish`";
        let others = self.keys_in_use()?;
        if !others.is_empty() {
            let message = format!("a running sandbox cannot be given `{}`", others.join("`, `"));
            return Err(Error::invalid(message).with_help(help));
        }
        if grant.ro.is_empty() && !grant.network().has_tcp() {
            return Err(Error::invalid("the policy grants the sandbox nothing").with_help(help));
        }
        Ok(grant)
    }

    fn keys_in_use(&self) -> Result<Vec<String>> {
        let [own, usual] = [self, &Self::new()].map(serde_json::to_value);
        let own = own.cannot("read the policy")?;
        let usual = usual.cannot("read the policy")?;
        let differs = |(key, value): &(&String, &Value)| usual.get(key) != Some(value);
        let keys = own.as_object().into_iter().flatten().filter(differs);
        let mut keys: Vec<String> = keys.map(|(key, _)| key.clone()).collect();
        if !self.without.is_empty() {
            keys.push("without".into());
        }
        Ok(keys)
    }
}

impl RunSpec {
    /// The same request, which no longer depends on this program's working directory.
    pub(crate) fn anchored(&self, workspace: &Path) -> Result<Self> {
        let mut spec = Self { workspace: workspace.to_owned(), ..self.clone() };
        for paths in spec.policy.granted_paths() {
            *paths = absolute(paths)?;
        }
        Ok(spec)
    }

    /// The request with late paths in it. What has gone from the host since the start is left out,
    /// so that it does not stand in the way.
    pub(crate) fn with_late_paths(&self, earlier: &[PathBuf], new: &[PathBuf]) -> Self {
        let mut spec = self.clone();
        spec.policy.ro.extend_from_slice(earlier);
        for paths in spec.policy.granted_paths() {
            paths.retain(|path| path.exists());
        }
        spec.policy.may_be_absent.clone_from(&spec.policy.protect);
        spec.policy.ro.extend_from_slice(new);
        spec
    }
}

impl Policy {
    fn granted_paths(&mut self) -> [&mut Vec<PathBuf>; 4] {
        [&mut self.ro, &mut self.rw, &mut self.device, &mut self.sockets]
    }
}

fn absolute(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    paths.iter().map(|path| std::path::absolute(path).cannot_at("grant", path)).collect()
}
