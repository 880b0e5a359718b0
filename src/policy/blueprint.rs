//! Everything that a sandbox will be, as data.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::hosts::Network;
use super::units::{Size, Span};
use super::{Audit, Layer, Role};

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
    /// Where commands start: the project's path inside, which is `workspace` unless the policy has
    /// a `workdir`.
    #[serde(serialize_with = "path")]
    pub(crate) folder: PathBuf,
    pub(crate) user: User,
    /// In the order of mounting: the first is `/`, and each comes after those above it.
    pub(crate) mounts: Vec<Mount>,
    /// Values may be secret, so only the names are ever written out.
    #[serde(serialize_with = "names")]
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) audit: Audit,
    pub(crate) without: Vec<Layer>,
    /// The digest of the image, if one stands in for the host's system folders.
    pub(crate) image: Option<String>,
    pub(crate) warnings: Vec<String>,
    /// The stores that no grant may overlap.
    #[serde(skip)]
    pub(crate) stores: Vec<PathBuf>,
    #[serde(skip)]
    pub(crate) guards: super::guards::Guards,
}

/// Who the command is inside.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Limits {
    pub(crate) timeout: Option<Span>,
    pub(crate) memory: Option<Size>,
    pub(crate) pids: Option<u32>,
    pub(crate) cpus: Option<f64>,
    pub(crate) max_output: Option<Size>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Mount {
    #[serde(serialize_with = "path")]
    pub(crate) target: PathBuf,
    #[serde(flatten)]
    pub(crate) kind: Kind,
    pub(crate) access: Access,
    /// What asked for this mount, in words for a person.
    pub(crate) rule: String,
    /// Folders beneath the target that cannot be renamed or removed, deepest first.
    #[serde(skip)]
    pub(crate) pins: Vec<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Kind {
    /// The host's own at the same path, which the command reads as a stranger would.
    System,
    /// A host path with no link in it, which the command uses as its owner would.
    Bind {
        #[serde(serialize_with = "path")]
        source: PathBuf,
    },
    /// The host's device, or folder of devices, at the same path.
    Device,
    /// Empty at first and held in memory.
    Tmpfs {
        size: Option<Size>,
    },
    /// Host folders laid over each other, the first on top. With no `upper`, the kernel has
    /// nowhere to put a change, and no remount can give it a place.
    Overlay {
        #[serde(skip)]
        layers: Vec<PathBuf>,
        #[serde(skip)]
        upper: Option<Upper>,
    },
    Proc,
    Terminals,
    /// Written for this sandbox.
    File {
        #[serde(skip)]
        content: Vec<u8>,
    },
    Link {
        #[serde(serialize_with = "path")]
        to: PathBuf,
    },
    /// What is already there, made read-only. A link is covered itself, not followed.
    Protected,
    /// What is already there, covered by an empty file or folder.
    Hidden,
}

/// Where an overlay's changes go.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Upper {
    Memory,
    /// A host folder, in which the sandbox makes [`Upper::CHANGES`] and a work folder.
    Disk(PathBuf),
}

impl Upper {
    pub(crate) const CHANGES: &str = "changes";
}

impl Mount {
    pub(crate) fn new(
        target: impl Into<PathBuf>,
        kind: Kind,
        access: Access,
        rule: impl Into<String>,
    ) -> Self {
        Self { target: target.into(), kind, access, rule: rule.into(), pins: Vec::new() }
    }

    /// One of Coldroom's own folders or files, at another path inside.
    pub(crate) fn own(host: &Path, inside: PathBuf, access: Access) -> Self {
        // A path that cannot be resolved fails when it is mounted, with the cause.
        let source = host.canonicalize().unwrap_or_else(|_| host.to_owned());
        Self::new(inside, Kind::Bind { source }, access, "Coldroom's own folder")
    }

    /// The host path that shows through this mount.
    pub(crate) fn source(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Bind { source } => Some(source),
            Kind::System | Kind::Device => Some(&self.target),
            _ => None,
        }
    }

    /// Whether names can be made in this mount without touching what the user keeps.
    pub(crate) fn is_private(&self) -> bool {
        matches!(self.kind, Kind::Tmpfs { .. } | Kind::Overlay { upper: Some(_), .. })
    }
}

impl Blueprint {
    /// The mount that decides what can be done to an absolute path with no link in it.
    pub(crate) fn mount_of(&self, path: &Path) -> &Mount {
        let covering = self.mounts.iter().rfind(|mount| path.starts_with(&mount.target));
        covering.unwrap_or(&self.mounts[0])
    }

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
