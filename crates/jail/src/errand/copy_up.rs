//! Makes a directory of a machine's image one that can be renamed.
//!
//! An overlay in a user namespace renames only a directory that is wholly in its upper layer. So
//! this moves the entries to a new directory, which copies them up, and puts that in the old one's
//! place. Init does it with the rights of the machine's root user, who could do the same.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, RawDir, RenameFlags, ResolveFlags, Uid};
use rustix::fs::{Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};

/// The new directory's name until it is whole.
const UNFINISHED: &CStr = c".coldroom-rename";
/// A directory of the root's own mount that is never empty, since it holds mount points.
const NEVER_EMPTY: &CStr = c"/dev";
/// Each level takes about two kilobytes of init's stack, and three descriptors.
const DEEPEST: u32 = 128;

/// Does nothing for a directory that can be renamed already, or that is pinned.
pub(super) fn if_needed(parent: BorrowedFd, name: &CStr) -> Result<()> {
    // This cannot succeed, and the overlay says EXDEV before it would say ENOTEMPTY.
    match fs::renameat(parent, name, CWD, NEVER_EMPTY) {
        Err(Errno::XDEV) => replace(parent, name, 0),
        _ => Ok(()),
    }
}

fn replace(parent: BorrowedFd, name: &CStr, depth: u32) -> Result<()> {
    if depth == DEEPEST {
        return Err(Errno::XDEV);
    }
    let old = open(parent, name)?;
    let status = fs::fstat(&old)?;
    fs::mkdirat(parent, UNFINISHED, Mode::RWXU)?;
    let new = open(parent, UNFINISHED)?;
    let replaced = move_entries(&old, &new, depth)
        .and_then(|()| copy_attributes(&old, &status, &new))
        .and_then(|()| fs::renameat(parent, UNFINISHED, parent, name));
    if replaced.is_err() {
        // As when it holds a mount point, or the disk is full.
        _ = move_entries(&new, &old, depth);
        _ = fs::unlinkat(parent, UNFINISHED, AtFlags::REMOVEDIR);
    }
    replaced
}

fn open(parent: BorrowedFd, name: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(parent, name, flags, Mode::empty(), resolve)
}

fn move_entries(from: &OwnedFd, to: &OwnedFd, depth: u32) -> Result<()> {
    let mut room = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(from, &mut room);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let rename = || fs::renameat_with(from, name, to, name, RenameFlags::NOREPLACE);
        match rename() {
            Err(Errno::XDEV) => replace(from.as_fd(), name, depth + 1).and_then(|()| rename())?,
            renamed => renamed?,
        }
    }
    Ok(())
}

/// Kept out of line, so that its buffers are not on the stack at each level.
#[inline(never)]
fn copy_attributes(old: &OwnedFd, status: &fs::Stat, new: &OwnedFd) -> Result<()> {
    fs::fchown(new, Some(Uid::from_raw(status.st_uid)), Some(Gid::from_raw(status.st_gid)))?;
    // It may have inherited these.
    for name in [c"system.posix_acl_access", c"system.posix_acl_default"] {
        _ = fs::fremovexattr(new, name);
    }
    let mut names = [0u8; 1024];
    let mut value = [0u8; 4096];
    let length = fs::flistxattr(old, &mut names[..])?;
    let names = names[..length].split_inclusive(|&byte| byte == 0);
    // A security module gives the new directory its own label.
    for name in names.filter(|name| !name.starts_with(b"security.")) {
        let name = CStr::from_bytes_with_nul(name).or(Err(Errno::INVAL))?;
        let length = fs::fgetxattr(old, name, &mut value[..])?;
        fs::fsetxattr(new, name, &value[..length], XattrFlags::empty())?;
    }
    fs::fchmod(new, Mode::from_raw_mode(status.st_mode))?;
    let time = Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as _ };
    fs::futimens(new, &Timestamps { last_access: time, last_modification: time })
}
