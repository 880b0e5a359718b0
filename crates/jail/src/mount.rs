//! Single mount operations, on descriptors. Init uses them, so only [`c_string`] allocates.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Result;
use rustix::mount::{MoveMountFlags, OpenTreeFlags};

use crate::error::Context;

/// Inside every jail, for a hidden path that the host has replaced to be covered with.
pub(crate) const EMPTY_FILE: &CStr = c"/coldroom/empty/file";
pub(crate) const EMPTY_DIRECTORY: &CStr = c"/coldroom/empty/folder";

/// Something of the host's to mount.
#[derive(Debug)]
pub(crate) enum Source {
    /// A path that only the host's administrator can change, so its symlinks are followed.
    System(CString),
    /// A path with no symlink in it.
    Real(CString),
    /// A detached mount that the caller made.
    Opened(OwnedFd),
}

/// A mount point must be of the same sort as what is mounted on it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Node {
    Directory,
    /// Anything else, a symlink too.
    File,
}

impl Node {
    pub(crate) fn of(fd: impl AsFd) -> Result<Self> {
        let is_directory = FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir();
        Ok(if is_directory { Self::Directory } else { Self::File })
    }
}

/// A handle to a path, which may end in a symlink but passes through none.
pub(crate) fn open(from: BorrowedFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A detached copy of the mounts at and beneath a path.
pub(crate) fn copy(from: BorrowedFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    rustix::mount::open_tree(from, path, flags)
}

pub(crate) fn attach(tree: &OwnedFd, mount_point: impl AsFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, c"", mount_point, c"", flags)
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> crate::error::Result<CString> {
    CString::new(text.as_ref().as_bytes()).cannot_at("use", text.as_ref())
}
