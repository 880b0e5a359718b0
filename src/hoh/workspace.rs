//! The live workspace: who may loop on it, and replacing it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::error::Context;
use crate::store::{Candidate, Entry, Folder, Kind, diff};
use crate::text::printable;
use crate::{Error, Result};

/// Keeps other loops off a workspace. The lock is on the folder itself, so it leaves no file
/// there, holds across stores, and ends with the process.
pub(super) struct Lock(File);

impl Lock {
    pub(super) fn take(workspace: &Path) -> Result<Self> {
        let folder = File::open(workspace).cannot_at("open the workspace", workspace)?;
        // The sandbox of a loop that was just killed may hold the lock for an instant more.
        for _ in 0..50 {
            match folder.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                locked => return locked.map(|()| Self(folder)).cannot_at("lock", workspace),
            }
        }
        Err(Error::refused(format!("another loop is running in {}", printable(workspace)))
            .with_help("`coldroom status` shows it; for a second loop, use a copy of the project"))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread forked may share the descriptor.
        _ = self.0.unlock();
    }
}

/// Turns `workspace`, which was just frozen as `now`, into `wanted`. What the freeze left out is
/// not touched, nor is a path that `keep` names.
pub(super) fn replace(
    workspace: &Path,
    now: &Candidate,
    wanted: &Candidate,
    keep: impl Fn(&Path) -> bool,
) -> Result<()> {
    let (root, view) = (Folder::open(workspace)?, wanted.checked_view()?.0);
    let owner = fs::metadata(workspace).cannot_at("read", workspace)?;
    let changed: std::collections::BTreeSet<_> = diff(now, wanted)
        .into_iter()
        .map(|change| change.path)
        .filter(|path| !keep(path))
        .collect();
    // Backwards, so that a folder is empty by the time it goes.
    for entry in now.walk().rev().filter(|entry| changed.contains(&entry.path)) {
        remove(&root, entry).cannot_at("remove", workspace.join(&entry.path))?;
    }
    for entry in wanted.walk().filter(|entry| changed.contains(&entry.path)) {
        match create(&root, entry, view.path(), &owner) {
            // Something that the freeze left out is in the way, and stays.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.cannot_at("create", workspace.join(&entry.path))?,
        }
    }
    Ok(())
}

fn parent<'a>(root: &Folder, entry: &'a Entry) -> io::Result<(std::os::fd::OwnedFd, &'a Path)> {
    let (parent, name) = entry.path.parent().zip(entry.path.file_name()).ok_or(Errno::INVAL)?;
    Ok((root.at(parent, OFlags::PATH | OFlags::DIRECTORY, 0)?, name.as_ref()))
}

fn remove(root: &Folder, entry: &Entry) -> io::Result<()> {
    let (parent, name) = parent(root, entry)?;
    let flags = if entry.kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    match rustix::fs::unlinkat(parent, name, flags) {
        Err(Errno::NOTEMPTY) => Ok(()),
        removed => Ok(removed?),
    }
}

fn create(root: &Folder, entry: &Entry, view: &Path, owner: &fs::Metadata) -> io::Result<()> {
    let (parent, name) = parent(root, entry)?;
    match entry.kind {
        Kind::Folder => rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777))?,
        Kind::Link => rustix::fs::symlinkat(&entry.target, &parent, name)?,
        Kind::File | Kind::Executable => {
            let mode = if entry.kind == Kind::File { 0o666 } else { 0o777 };
            let file =
                root.at(&entry.path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
            io::copy(&mut File::open(view.join(&entry.path))?, &mut File::from(file))?;
        }
    }
    if rustix::process::geteuid().is_root() {
        let (uid, gid) = (Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid()));
        rustix::fs::chownat(parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}
