//! The errands that init runs only in a machine's root, which is one mount.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::io::Result;
use rustix::path::DecInt;

use super::{DECLINED, copy_up};
use crate::mount;

/// Every other mount is a host's path, or could be read as one.
pub(super) fn is_in_root(file: BorrowedFd) -> Result<bool> {
    Ok(mount::id(file, c"")? == mount::id(CWD, c"/")?)
}

/// Changes the mode of the very file that `handle` is, whatever is renamed meanwhile.
pub(super) fn chmod(handle: &OwnedFd, mode: Mode) -> Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let descriptors = fs::open(c"/proc/self/fd", flags, Mode::empty()).or(Err(DECLINED))?;
    // In a jail without /proc, a command could have put its own symlinks there.
    if fs::fstatfs(&descriptors)?.f_type != fs::PROC_SUPER_MAGIC {
        return Err(DECLINED);
    }
    fs::chmodat(descriptors, DecInt::from_fd(handle), mode, AtFlags::empty())
}

pub(super) fn make_movable(parent: &OwnedFd, name: &CStr) -> Result<()> {
    if !is_in_root(parent.as_fd())? {
        return Err(DECLINED);
    }
    copy_up::if_needed(parent.as_fd(), name)
}
