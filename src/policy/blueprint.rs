//! Everything that a sandbox will be, as data. Nothing changes a blueprint once it is resolved, so
//! `explain`, the sandbox and its receipt all have the same one.

pub(crate) mod account;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use coldroom_jail::User;
use serde::{Serialize, Serializer};

pub(crate) use self::account::Account;
use super::container::Container;
use super::hosts::Network;
use super::limits::Limits;
use super::mounts::Mounts;
use super::{Audit, Layer, Policy, Role, Trace};

/// The private HOME. Landlock's rights reach all that is mounted beneath a path, so it is not at
/// the host's HOME, beneath which projects and toolchains lie.
pub(crate) const HOME: &str = "/coldroom/home";

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Blueprint {
    pub(crate) version: u32,
    pub(crate) role: Role,
    /// The project's real path on the host.
    #[serde(serialize_with = "path")]
    pub(crate) workspace: PathBuf,
    /// If not, `workspace` is only a name.
    #[serde(skip)]
    pub(crate) has_project: bool,
    /// Where commands start: the project's path inside, which is `workspace` unless the policy has
    /// a `workdir`.
    #[serde(serialize_with = "path")]
    pub(crate) folder: PathBuf,
    pub(crate) user: User,
    pub(crate) mounts: Mounts,
    /// Values may be secret, so only the names are ever written out.
    #[serde(serialize_with = "names")]
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) audit: Audit,
    #[serde(skip_serializing_if = "Trace::is_off")]
    pub(crate) trace: Trace,
    pub(crate) without: Vec<Layer>,
    /// The digest of the image, if one stands in for the host's system folders.
    pub(crate) image: Option<String>,
    /// Whether the image's layers have their owners as [`coldroom_jail::Ownership`] stores them.
    #[serde(skip)]
    pub(crate) image_has_owners: bool,
    /// If the image is writable.
    #[serde(skip)]
    pub(crate) machine: Option<Machine>,
    /// If this is a container of an engine.
    #[serde(skip)]
    pub(crate) container: Option<Arc<Container>>,
    /// If containers run beside this sandbox: the most that each gets, besides parts of its view.
    #[serde(skip)]
    pub(crate) for_containers: Option<Arc<Policy>>,
    pub(crate) warnings: Vec<String>,
    /// The stores that no grant may overlap.
    #[serde(skip)]
    pub(crate) stores: Vec<PathBuf>,
    #[serde(skip)]
    pub(crate) guards: super::guards::Guards,
    /// What to tell the user if the command exits with a certain status.
    #[serde(skip)]
    pub(crate) status_hints: Vec<(i32, String)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Machine {
    /// Who commands are, unless that is uid 0.
    pub(crate) account: Option<Account>,
    /// What the image lacks, with modes.
    pub(crate) directories: Vec<(PathBuf, u32)>,
}

impl Blueprint {
    pub(crate) fn has(&self, layer: Layer) -> bool {
        !self.without.contains(&layer)
    }
}

/// JSON has no bytes, so a path that is not UTF-8 is written with replacement characters.
fn path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}

fn names<S: Serializer>(env: &BTreeMap<OsString, OsString>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(env.keys().map(|name| name.to_string_lossy()))
}
