//! The live workspace: who may loop on it, and what in it keeps a freeze from working.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::host_path::{Folder, add_rights};
use crate::policy::selection::{Position, Selection, Selector};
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

/// Lets the owner read all that `selection` takes. What fails here is left for the freeze to report.
pub(super) fn make_freezable(workspace: &Path, selection: &Selection) {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(root) = rustix::fs::open(workspace, flags, Mode::empty()) else { return };
    _ = add_rights(&root, Mode::RUSR | Mode::XUSR);
    let root = Folder::from(root);
    let selector = selection.at(workspace);
    let mut pending = vec![(PathBuf::new(), Position::default())];
    while let Some((path, scope)) = pending.pop() {
        pending.extend(make_entries_readable(&root, &path, scope, &selector).unwrap_or_default());
    }
}

/// Gives the directories among them.
fn make_entries_readable(
    root: &Folder,
    path: &Path,
    mut scope: Position,
    selector: &Selector,
) -> io::Result<Vec<(PathBuf, Position)>> {
    let open = |path: &Path| root.at(path, OFlags::PATH | OFlags::NOFOLLOW, 0);
    let mut entries = Vec::new();
    for name in root.folder(path)?.names()? {
        let path = path.join(name);
        let kind = FileType::from_raw_mode(rustix::fs::fstat(open(&path)?)?.st_mode);
        if kind.is_file() {
            selector.notice(&mut scope, &path);
        }
        entries.push((path, kind));
    }
    let mut folders = Vec::new();
    for (path, kind) in entries {
        let Some(inner) = selector.admit(&scope, &path, kind.is_dir()) else { continue };
        if kind.is_dir() {
            _ = add_rights(&open(&path)?, Mode::RUSR | Mode::XUSR);
            folders.push((path, inner));
        } else if kind.is_file() {
            _ = add_rights(&open(&path)?, Mode::RUSR);
        }
    }
    Ok(folders)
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
    add_rights(&handle, Mode::RUSR | Mode::XUSR)?;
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
