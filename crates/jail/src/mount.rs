//! Single mount operations, on descriptors. Init uses them, so only [`c_string`] allocates.

use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::error::Context;
use crate::plan::FileSystem;
use crate::sys::{self, Depth};

pub(crate) const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);
pub(crate) const FILE_MODE: Mode = Mode::from_raw_mode(0o644);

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
        Ok(Self::of_mode(rustix::fs::fstat(fd)?.st_mode))
    }

    pub(crate) fn of_mode(mode: u32) -> Self {
        if FileType::from_raw_mode(mode).is_dir() { Self::Directory } else { Self::File }
    }
}

/// The number of the mount that a path is on.
pub(crate) fn id(from: BorrowedFd, path: &CStr) -> Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC;
    Ok(rustix::fs::statx(from, path, flags, StatxFlags::MNT_ID)?.stx_mnt_id)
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

/// Opens the directory that `names` lead to from `top`, and makes those that are missing.
pub(crate) fn make_directories(top: BorrowedFd, names: &[CString]) -> Result<OwnedFd> {
    let mut directory = None;
    for name in names {
        let above = directory.as_ref().map_or(top, OwnedFd::as_fd);
        directory = Some(match open(above, name) {
            Err(Errno::NOENT) => {
                rustix::fs::mkdirat(above, name, DIRECTORY_MODE)?;
                open(above, name)?
            }
            found => found?,
        });
    }
    directory.map_or_else(|| open(top, c"."), Ok)
}

/// Makes an empty directory or file, unless something has that name.
pub(crate) fn make_in(above: &OwnedFd, name: &CStr, node: Node) -> Result<()> {
    let made = match node {
        Node::Directory => rustix::fs::mkdirat(above, name, DIRECTORY_MODE),
        Node::File => rustix::fs::mknodat(above, name, FileType::RegularFile, FILE_MODE, 0),
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

/// A detached mount of something on the host.
pub(crate) fn take(source: &Source, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let tree = match source {
        Source::System(path) => copy(CWD, path)?,
        Source::Real(path) => copy(open(CWD, path)?.as_fd(), c"")?,
        Source::Opened(tree) => rustix::io::fcntl_dupfd_cloexec(tree, 0)?,
    };
    sys::set_mount_attributes(tree.as_fd(), attributes, Depth::Recursive, None)?;
    Ok(tree)
}

/// A detached mount of a new file system.
pub(crate) fn create(system: &FileSystem, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen(system.kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, c"source", system.kind)?;
    for (key, value) in &system.options {
        match value {
            Some(value) => rustix::mount::fsconfig_set_string(&context, *key, value)?,
            None => rustix::mount::fsconfig_set_flag(&context, *key)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> crate::error::Result<CString> {
    CString::new(text.as_ref().as_bytes()).cannot_at("use", text.as_ref())
}
