//! Puts a mask back in a jail that is running. The kernel drops a mount when the host replaces the
//! file under it.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;
use rustix::thread::move_into_link_name_space;

use crate::error::{Context, Result};
use crate::ids::Ids;
use crate::init::{During, become_user};
use crate::mount::{EMPTY_DIRECTORY, EMPTY_FILE, Node, attach, copy, open};
use crate::step::Step;
use crate::sys::{self, Depth};

/// What to mount over a path.
#[derive(Debug, Clone, Copy)]
pub enum Mask {
    /// An empty file or directory.
    Empty,
    /// Itself, read-only.
    ReadOnly,
}

/// A jail's user and mount namespaces.
pub struct Namespaces {
    pub(crate) user: OwnedFd,
    pub(crate) mounts: OwnedFd,
    pub(crate) ids: Ids,
    /// Where a relative path starts.
    pub(crate) start: Option<OwnedFd>,
}

impl Namespaces {
    /// This works only until init takes the jail's user id.
    pub(crate) fn of(init: Pid, ids: &Ids) -> Result<Self> {
        let open = |name| {
            let path = format!("/proc/{init}/ns/{name}");
            File::open(&path).map(OwnedFd::from).cannot_at("open", path)
        };
        Ok(Self { user: open("user")?, mounts: open("mnt")?, ids: ids.for_sources(), start: None })
    }

    /// A second hold on them.
    pub fn try_clone(&self) -> Result<Self> {
        let duplicate = |fd: &OwnedFd| fd.try_clone().cannot("duplicate a descriptor");
        Ok(Self {
            user: duplicate(&self.user)?,
            mounts: duplicate(&self.mounts)?,
            ids: self.ids.for_sources(),
            start: self.start.as_ref().map(duplicate).transpose()?,
        })
    }

    /// Makes the root read-only for good. This fails while a file there is open for writing.
    pub fn seal_root(&self) -> Result<()> {
        let sealed = self.in_child(|_| {
            move_into_link_name_space(self.mounts.as_fd(), None).during(Step::JoinJail)?;
            let root = open(CWD, c"/").during_at(Step::Seal, c"/")?;
            let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
            sys::set_mount_attributes(root.as_fd(), read_only, Depth::Top, None)
                .during_at(Step::Seal, c"/")
        });
        sealed.map(drop)
    }

    /// Runs `work` on the host, able to read whatever the jail's users own, their entries in /proc
    /// too. It may allocate, but must start no thread.
    pub fn inspect<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        if self.ids.is_root() {
            return Ok(work());
        }
        sys::in_user_namespace(self.user.as_fd(), work).cannot("enter a user namespace")
    }

    /// Runs `work` on the host as the jail's user, with every capability of its user namespace and
    /// no more. Neither Landlock nor the filter applies. It may allocate, but must start no thread.
    pub fn impersonate<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let done = sys::in_user_namespace(self.user.as_fd(), || {
            if self.ids.is_root() {
                rustix::thread::set_thread_groups(&[])?;
                become_user(self.ids.inside)?;
            }
            Ok(work())
        });
        done.flatten().cannot("enter a user namespace")
    }

    /// Masks each path inside that exists and is not a mount point.
    pub fn mask<'a>(&self, paths: impl Iterator<Item = (&'a Path, Mask)>) -> io::Result<()> {
        let mut masks = Vec::new();
        for (path, mask) in paths {
            masks.push((CString::new(path.as_os_str().as_bytes())?, mask));
        }
        let (mut reader, writer) = io::pipe()?;
        // A program with threads cannot join a user namespace, so a child does. It stays out of the
        // jail's PID namespace, where the command could see it.
        let child = sys::fork(0, |_| {
            let errno = self.enter_and_mask(&masks).err().map_or(0, Errno::raw_os_error);
            _ = rustix::io::write(&writer, &errno.to_ne_bytes());
        })?;
        drop(writer);
        child.reap();
        let mut errno = [0; 4];
        reader.read_exact(&mut errno)?;
        match i32::from_ne_bytes(errno) {
            0 => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    fn enter_and_mask(&self, masks: &[(CString, Mask)]) -> Result<(), Errno> {
        move_into_link_name_space(self.user.as_fd(), None)?;
        move_into_link_name_space(self.mounts.as_fd(), None)?;
        let start = self.start.as_ref().map_or(CWD, OwnedFd::as_fd);
        for (path, mask) in masks {
            match mask_one(start, path, *mask) {
                // It has been replaced once more, and the caller will hear of that.
                Err(Errno::NOENT) => {}
                masked => masked?,
            }
        }
        Ok(())
    }
}

fn mask_one(start: BorrowedFd, path: &CStr, mask: Mask) -> Result<(), Errno> {
    let mount_point = open(start, path)?;
    let found = rustix::fs::statx(&mount_point, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
        return Ok(());
    }
    // On a writable root a command can remove these, which must not pass for a missing `path`.
    let empty = |path| open(CWD, path).and_then(|it| copy(it.as_fd(), c"")).or(Err(Errno::NODATA));
    let tree = match (mask, Node::of(&mount_point)?) {
        (Mask::Empty, Node::Directory) => empty(EMPTY_DIRECTORY)?,
        (Mask::Empty, Node::File) => empty(EMPTY_FILE)?,
        (Mask::ReadOnly, _) => copy(mount_point.as_fd(), c"")?,
    };
    let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
    sys::set_mount_attributes(tree.as_fd(), read_only, Depth::Recursive, None)?;
    attach(&tree, mount_point)
}
