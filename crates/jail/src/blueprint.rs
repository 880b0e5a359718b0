//! What a jail is to be, as data.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::sibling::Sibling;

/// The usual host name inside.
pub const HOSTNAME: &str = "coldroom";

/// The part of a sandbox's blueprint that the kernel enforces.
#[derive(Debug, Clone)]
pub struct Blueprint<'a> {
    /// Who commands are inside.
    pub user: User,
    /// Each comes after those above it, so the first is `/`.
    pub mounts: Vec<Mount<'a>>,
    /// Like `/`, a writable tmpfs here is the user's alone. Any other is open to all, like /tmp.
    pub home: &'a Path,
    /// What all processes together may use.
    pub limits: Limits,
    /// Whether Landlock repeats the rules of the mounts.
    pub landlock: bool,
    /// Whether system calls are filtered.
    pub seccomp: bool,
    /// The calls that a [`Listener`](crate::Listener) hears before they are made. If there are
    /// any, it also hears those that the filter refuses.
    pub watched_calls: Vec<WatchedCall>,
    /// Whether to keep the [`Namespaces`](crate::Namespaces), to put masks back or add mounts later.
    pub keep_namespaces: bool,
    /// Whether any user inside can listen on a port below 1024, as in a machine. That takes /proc.
    pub low_ports: bool,
    /// Whether the root's layers have their owners as [`Ownership`](crate::Ownership) stores them.
    /// Otherwise all that is in a layer belongs to the owner of its directory.
    pub root_has_owners: bool,
    /// If the root is an overlay with [`Upper::Machine`].
    pub machine: Option<Machine<'a>>,
    /// At most 64 bytes.
    pub hostname: &'a str,
    /// The jail that this one runs beside.
    pub sibling: Option<&'a Sibling>,
    /// Whether machines will run beside this jail, and borrow its mounts.
    pub has_siblings: bool,
}

/// A jail whose root is an image that uid 0 inside can change, and that honours setuid bits.
#[derive(Debug, Clone, Copy)]
pub struct Machine<'a> {
    /// An empty host directory that no other user can reach. The jail makes [`Upper::CHANGES`] and
    /// a work directory in it.
    pub upper: &'a Path,
    /// Directories to make if the image lacks them, each with its mode.
    pub directories: &'a [(PathBuf, u32)],
    /// In bytes.
    pub largest_file: u64,
}

/// A command's supplementary groups, in a form that needs no allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Groups {
    ids: [u32; Self::MOST],
    count: usize,
}

impl Groups {
    /// How many there can be.
    pub const MOST: usize = 64;

    /// Takes the first [`Self::MOST`].
    pub fn new(ids: impl IntoIterator<Item = u32>) -> Self {
        let mut groups = Self { ids: [0; Self::MOST], count: 0 };
        for id in ids.into_iter().take(Self::MOST) {
            groups.ids[groups.count] = id;
            groups.count += 1;
        }
        groups
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Zeros follow the first [`Self::count`].
    pub(crate) fn padded(&self) -> [u32; Self::MOST] {
        self.ids
    }
}

/// A pair of ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct User {
    /// The user's.
    pub uid: u32,
    /// The primary group's.
    pub gid: u32,
}

/// The limits that the kernel enforces.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// In bytes.
    pub memory: Option<u64>,
    /// Processes and threads at one time.
    pub pids: Option<u32>,
    /// Processor time, in cores.
    pub cpus: Option<f64>,
}

/// A system call to report.
#[derive(Debug, Clone, Copy)]
pub struct WatchedCall {
    /// Its number on this architecture.
    pub number: i64,
    /// The index of an argument, and bits of which it must have one. Without this, always.
    pub only_if: Option<(u8, u32)>,
}

/// One step in building the view.
#[derive(Debug, Clone, Copy)]
pub struct Mount<'a> {
    /// An absolute path inside, with no symlink in it.
    pub target: &'a Path,
    /// What goes there.
    pub kind: &'a Kind,
    /// What a command may do there.
    pub access: Access,
    /// Directories beneath the target that cannot be renamed or removed.
    pub pins: &'a BTreeSet<PathBuf>,
}

/// What a command may do in a mount.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Read and execute.
    Read,
    /// Change, too.
    Write,
    /// Connect to the Unix socket that the mount shows, and change nothing.
    Connect,
}

/// What a mount shows.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// The host's own at the same path, which the command reads as any other account would.
    System,
    /// A host path, which the command uses as its owner would.
    Bind {
        /// It has no symlink in it.
        source: PathBuf,
    },
    /// A host directory whose owners are stored as [`Ownership`](crate::Ownership) says.
    Volume {
        /// It has no symlink in it.
        source: PathBuf,
    },
    /// What the [`Sibling`] has at a path, with every mount beneath it as it is there.
    Borrowed {
        /// In the sibling's view. It has no symlink in it.
        source: PathBuf,
        /// Whether all of those mounts become read-only.
        is_read_only: bool,
    },
    /// The host's device, or directory of devices, at the same path.
    Device,
    /// Empty at first and held in memory.
    Tmpfs {
        /// In bytes.
        size: Option<u64>,
    },
    /// Host directories laid over each other.
    Overlay {
        /// The first is on top.
        layers: Vec<PathBuf>,
        /// Without one the kernel has nowhere to put a change, and no remount can give it a place.
        upper: Option<Upper>,
    },
    /// The jail's own /proc.
    Proc,
    /// The jail's own /dev/pts.
    Terminals,
    /// A file that is written for this jail.
    File {
        /// All of it.
        content: Vec<u8>,
    },
    /// A symlink that is made for this jail.
    Link {
        /// Its text.
        to: PathBuf,
    },
    /// What is already there, made read-only. A symlink is covered itself, not followed.
    Protected,
    /// What is already there, covered by an empty file or directory.
    Hidden,
}

impl Kind {
    /// Whether names can be made in this mount without touching what the user keeps.
    pub fn is_private(&self) -> bool {
        matches!(self, Self::Tmpfs { .. } | Self::Overlay { upper: Some(_), .. })
    }
}

/// Where an overlay's changes go.
#[derive(Debug, Clone, PartialEq)]
pub enum Upper {
    /// A tmpfs.
    Memory {
        /// In bytes.
        size: Option<u64>,
    },
    /// A host directory, in which the jail makes [`Upper::CHANGES`] and a work directory.
    Disk(PathBuf),
    /// The same in [`Machine::upper`], for the root. What the jail itself adds is kept out of it.
    Machine,
}

impl Upper {
    /// The name of the directory that holds the changed files.
    pub const CHANGES: &str = "changes";
}
