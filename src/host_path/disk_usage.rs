//! The disk space that a tree or a running machine holds. No symlink in its files is followed.

use std::collections::HashSet;
use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Result;

use super::Rights;

/// An empty file takes an inode, of which the disk has only so many.
const SMALLEST_FILE: u64 = 1024;
/// Each level takes a descriptor. A deeper tree could hide anything, and so counts as endless.
const DEEPEST: usize = 512;

/// What the removal of a tree frees, whoever of a machine's users has shut it. A tree that is too
/// deep to measure counts as nothing.
pub(crate) fn freed_with(top: &Path, rights: &Rights) -> u64 {
    Some(rights.widest(|_| of_tree(top))).filter(|bytes| *bytes != u64::MAX).unwrap_or(0)
}

pub(crate) fn of_tree(top: &Path) -> u64 {
    let mut total = 0u64;
    let mut open = Vec::from_iter(list(CWD, top).ok());
    while let Some(directory) = open.last_mut() {
        let (Some(Ok(entry)), Ok(at)) = (directory.read(), directory.fd()) else {
            open.pop();
            continue;
        };
        let name = entry.file_name();
        // It may have gone meanwhile.
        let Ok(status) = fs::statat(at, name, AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if !FileType::from_raw_mode(status.st_mode).is_dir() {
            total += size(&status) / links(&status);
        } else if name != c"." && name != c".." {
            total += size(&status);
            let below = list(at, name);
            open.extend(below);
        }
        if open.len() > DEEPEST {
            return u64::MAX;
        }
    }
    total
}

/// Of the files on an overlay that a process in `proc` has open, and that have no name any more.
pub(crate) fn of_deleted_files(proc: &OwnedFd) -> u64 {
    if !fs::fstatfs(proc).is_ok_and(|found| found.f_type == fs::PROC_SUPER_MAGIC) {
        return 0;
    }
    let mut seen = HashSet::new();
    let mut total = 0;
    for process in list(proc, c".").into_iter().flatten().map_while(Result::ok) {
        let Some(pid) = process.file_name().to_str().ok().and_then(|name| name.parse::<u32>().ok())
        else {
            continue;
        };
        let Ok(mut descriptors) = list(proc, format!("{pid}/fd")) else { continue };
        while let (Some(Ok(entry)), Ok(at)) = (descriptors.read(), descriptors.fd()) {
            if let Some(status) = deleted_file(at, entry.file_name())
                && seen.insert((status.st_dev, status.st_ino))
            {
                total += size(&status);
            }
        }
    }
    total
}

fn deleted_file(descriptors: impl AsFd, number: &CStr) -> Option<Stat> {
    let file =
        fs::openat(descriptors, number, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let status = fs::fstat(&file).ok().filter(|status| status.st_nlink == 0)?;
    (fs::fstatfs(&file).ok()?.f_type == libc::OVERLAYFS_SUPER_MAGIC as fs::FsWord).then_some(status)
}

fn list(at: impl AsFd, name: impl rustix::path::Arg) -> Result<Dir> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Dir::new(fs::openat(at, name, flags, Mode::empty())?)
}

#[allow(clippy::useless_conversion, reason = "the field is narrower on AArch64")]
fn links(status: &Stat) -> u64 {
    u64::from(status.st_nlink).max(1)
}

fn size(status: &Stat) -> u64 {
    (status.st_blocks as u64 * 512).max(SMALLEST_FILE)
}
