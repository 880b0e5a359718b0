//! The live workspace: who may loop on it, and whether it is why a freeze failed.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::host_path::Folder;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// Keeps other loops off a workspace. The lock is on the folder itself, so it leaves no file
/// there, holds across stores, and ends with the process.
pub(super) struct Lock(File);

impl Lock {
    pub(super) fn take(workspace: &Path) -> Result<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(workspace);
        let folder = folder.cannot_at("open the workspace", workspace)?;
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

/// Whether a freeze failed over what the workspace holds, which the Developer can change.
pub(super) fn is_cause_of(workspace: &Path, error: &Error) -> bool {
    match error.kind() {
        // It is past a limit, or has an entry where a scratch folder must go.
        ErrorKind::Invalid | ErrorKind::Refused => true,
        // The store, or a full disk, fails in this way too.
        ErrorKind::Failed => has_unreadable_entry(workspace),
        _ => false,
    }
}

/// Lets the owner search each directory again. One that is shut is read-only to a Developer, which
/// therefore could not mend it. No link is followed.
pub(super) fn reopen_directories(workspace: &Path) {
    let Ok(top) = Folder::open(workspace) else { return };
    let mut pending = vec![PathBuf::from(".")];
    while let Some(path) = pending.pop() {
        // What stays shut fails the next freeze, with the cause.
        let names = reopen(&top, &path).unwrap_or_default();
        pending.extend(names.into_iter().map(|name| path.join(name)));
    }
}

/// Gives the names in it. It fails for anything but a directory.
fn reopen(top: &Folder, path: &Path) -> io::Result<Vec<OsString>> {
    let handle = top.at(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW, 0)?;
    let mode = rustix::fs::fstat(&handle)?.st_mode & 0o7777;
    if mode & 0o500 != 0o500 {
        let by_handle = format!("/proc/self/fd/{}", handle.as_raw_fd());
        rustix::fs::chmod(by_handle, Mode::from_raw_mode(mode | 0o500))?;
    }
    top.folder(path)?.names()
}

/// No link is followed, and no file is opened.
fn has_unreadable_entry(workspace: &Path) -> bool {
    let is_denied = |path: &Path, access| rustix::fs::access(path, access) == Err(Errno::ACCESS);
    let mut folders = vec![workspace.to_owned()];
    while let Some(folder) = folders.pop() {
        if is_denied(&folder, Access::READ_OK | Access::EXEC_OK) {
            return true;
        }
        let Ok(entries) = fs::read_dir(&folder) else { continue };
        for entry in entries.flatten() {
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_dir() {
                folders.push(entry.path());
            } else if kind.is_file() && is_denied(&entry.path(), Access::READ_OK) {
                return true;
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_readable_workspace_is_not_blamed_for_the_system_whatever_the_help_says() {
        let workspace = tempfile::tempdir().unwrap();
        fs::write(workspace.path().join("file"), "").unwrap();
        let full_disk = Error::failed("no space left").with_help("free some");
        assert!(!is_cause_of(workspace.path(), &full_disk));
        assert!(is_cause_of(workspace.path(), &Error::invalid("too many entries")));
    }
}
