//! What the guards leave for the sandbox to do while the command runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::scan::PostRunScan;
use super::walk::Inode;

/// What must be done around the command, for the mounts to keep their promise.
#[derive(Debug, Clone, Default)]
pub(crate) struct Guards {
    /// By host path. The kernel drops a mount when the host replaces what lies under it.
    pub(crate) watched: BTreeMap<PathBuf, Watched>,
    /// For each git folder, the names in it that are protected even if they are missing.
    pub(crate) placeholders: BTreeMap<PathBuf, BTreeSet<&'static str>>,
    /// Protected paths, from the workspace, that a writable candidate lacks and may not gain.
    pub(crate) absent: Vec<PathBuf>,
    /// The git folders whose config may gain upstreams and remotes.
    pub(crate) editable_configs: BTreeSet<PathBuf>,
    /// These are copied before the command starts.
    pub(crate) shared_files: Vec<SharedFile>,
    pub(crate) scan: PostRunScan,
}

/// A writable file that has a hard link outside the workspace.
#[derive(Debug, Clone)]
pub(crate) struct SharedFile {
    /// Its paths in the workspace. There is at least one.
    pub(crate) names: Vec<PathBuf>,
    pub(crate) inode: Inode,
    pub(crate) size: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Watched {
    pub(crate) mask: Mask,
    /// The highest host directory through which the sandbox sees the path.
    pub(crate) top: PathBuf,
    /// Where it is inside.
    pub(crate) views: BTreeSet<PathBuf>,
}

/// The stronger comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mask {
    Hide,
    Protect,
    /// Part of a repository other than the project's, which the host is free to remove.
    ProtectWhileThere,
}

impl Mask {
    pub(crate) fn verb(self) -> &'static str {
        if self == Self::Hide { "hide" } else { "protect" }
    }
}
