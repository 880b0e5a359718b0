//! Turns a live workspace back into a candidate.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::{Access, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::diff::unequal;
use super::pack::{BUFFER, Objects};
use super::write::write_content;
use super::{Candidate, Entry, Folder, Kind};
use crate::error::Context;
use crate::host_path::{DraftFile, Rights, add_rights};
use crate::policy::Policy;
use crate::policy::guarded::GuardedPaths;
use crate::text::printable;
use crate::{Error, Result};

/// What a path is now, and what it is to be.
type Change<'a> = (Option<&'a Entry>, Option<&'a Entry>);

impl Candidate {
    /// Turns `workspace`, a real path that was just frozen as `now`, into this candidate.
    ///
    /// It leaves alone what the freeze left out, every `.git`, and what any of `policies` hides or
    /// protects. It fails if one of those is in the way. A file that is replaced keeps its
    /// permissions, but for the exec bit.
    pub(crate) fn restore(&self, workspace: &Path, now: &Self, policies: &[Policy]) -> Result<()> {
        let guarded = guarded_paths(workspace, now, policies)?;
        let changes = self.changes_from(now, &guarded);
        let root = Folder::open(workspace)?;
        let status = rustix::fs::fstat(&root).cannot_at("read", workspace)?;
        let owner = rustix::process::geteuid().is_root().then_some(status);
        let rights = Rights::default();
        let mut target = Workspace { root, path: workspace, owner, guarded, unlocked: Vec::new() };

        self.with_objects(|objects| {
            // Damage in the store must be found before anything is removed.
            let mut buffer = vec![0; BUFFER];
            for file in changes.iter().filter_map(|(_, new)| *new).filter(|new| new.kind.is_file())
            {
                objects.copy(file, &mut buffer, |_| Ok(()))?;
            }
            for folder in touched_folders(&changes) {
                let unlocked = rights.retry(|_| target.unlock(folder));
                unlocked.cannot_at("write in", workspace.join(folder))?;
            }
            // Backwards, so that a directory is empty by the time it goes.
            for (old, new) in changes.iter().rev() {
                if let Some(old) = old
                    && !(old.kind.is_file() && new.is_some_and(|new| new.kind.is_file()))
                {
                    let removed = rights.retry(|_| target.remove(old));
                    removed.cannot_at("remove", workspace.join(&old.path))?;
                }
            }
            // One entry that fails keeps no other from coming back.
            let mut restored = Ok(());
            for (old, new) in &changes {
                if let Some(new) = new {
                    let create = |_| target.create(*old, new, objects, &mut buffer);
                    restored = restored.and(rights.retry(create));
                }
            }
            restored
        })
    }

    /// Whether `now` holds no file or link that a restore would change. A directory may have stayed
    /// for what is left alone in it.
    pub(crate) fn is_restored(
        &self,
        workspace: &Path,
        now: &Self,
        policies: &[Policy],
    ) -> Result<bool> {
        let changes = self.changes_from(now, &guarded_paths(workspace, now, policies)?);
        Ok(changes.iter().filter_map(|(old, _)| *old).all(|old| old.kind == Kind::Folder))
    }

    fn changes_from<'a>(&'a self, now: &'a Self, guarded: &GuardedPaths) -> Vec<Change<'a>> {
        unequal(now.entries(), self.entries())
            .filter(|(old, new)| old.or(*new).is_some_and(|entry| is_free(&entry.path, guarded)))
            .collect()
    }
}

fn guarded_paths(workspace: &Path, now: &Candidate, policies: &[Policy]) -> Result<GuardedPaths> {
    let mut guarded = GuardedPaths::of(policies, workspace)?;
    for link in now.walk().filter(|entry| entry.kind == Kind::Link) {
        guarded.notice_link(&link.path);
    }
    Ok(guarded)
}

fn is_free(path: &Path, guarded: &GuardedPaths) -> bool {
    !path.iter().any(|name| name == ".git") && !guarded.covers(path)
}

/// The directories that may gain or lose an entry.
fn touched_folders<'a>(changes: &[Change<'a>]) -> BTreeSet<&'a Path> {
    let mut folders = BTreeSet::new();
    for (old, new) in changes {
        folders.extend(old.or(*new).and_then(|entry| entry.path.parent()));
        folders.extend(old.filter(|old| old.kind == Kind::Folder).map(|old| old.path.as_path()));
    }
    folders
}

struct Workspace<'a> {
    root: Folder,
    path: &'a Path,
    /// Whose the new entries are, if root restores.
    owner: Option<Stat>,
    guarded: GuardedPaths,
    /// The directories that were made writable, and the modes that they get back.
    unlocked: Vec<(&'a Path, Mode)>,
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        for (path, mode) in self.unlocked.iter().rev() {
            // Some have been removed.
            if let Ok(folder) = self.root.folder(path) {
                _ = rustix::fs::fchmod(folder, *mode);
            }
        }
    }
}

impl<'a> Workspace<'a> {
    fn unlock(&mut self, path: &'a Path) -> io::Result<()> {
        let folder = match self.root.at(path, OFlags::PATH | OFlags::DIRECTORY, 0) {
            // It is yet to be made.
            Err(error) if is_no_folder(&error) => return Ok(()),
            folder => folder?,
        };
        let needed = Access::WRITE_OK | Access::EXEC_OK;
        let access = || rustix::fs::accessat(&folder, ".", needed, AtFlags::empty());
        if access() == Err(Errno::ACCESS) {
            self.unlocked.extend(add_rights(&folder, Mode::RWXU)?.map(|mode| (path, mode)));
        }
        Ok(access()?)
    }

    fn remove(&self, entry: &Entry) -> io::Result<()> {
        let (parent, name) = self.root.parent(&entry.path)?;
        if entry.kind != Kind::Folder {
            return Ok(rustix::fs::unlinkat(parent, name, AtFlags::empty())?);
        }
        let folder = self.root.folder(&entry.path)?;
        for inner in folder.names()? {
            if is_free(&entry.path.join(&inner), &self.guarded) {
                remove_if_special(&folder, &inner)?;
            }
        }
        match rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
            // It holds something that is left alone.
            Err(Errno::NOTEMPTY) => Ok(()),
            removed => Ok(removed?),
        }
    }

    fn create(
        &self,
        old: Option<&Entry>,
        new: &Entry,
        objects: &Objects,
        buffer: &mut [u8],
    ) -> Result<()> {
        let shown = self.path.join(&new.path);
        let (parent, name) = self.root.parent(&new.path).cannot_at("create", &shown)?;
        let parent = Folder::from(parent);
        remove_if_special(&parent, name).cannot_at("remove", &shown)?;
        let existing = match rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            status => Some(status.cannot_at("examine", &shown)?),
        };
        if let Some(status) = &existing {
            if FileType::from_raw_mode(status.st_mode) != file_type(new.kind) {
                let shown = printable(&shown);
                return Err(Error::failed(format!(
                    "cannot restore {shown}: something excluded, hidden or protected is in its place"
                ))
                .with_help("move that away, and go on with `--resume`"));
            }
            // The freeze left it out.
            if old.is_none() {
                return Ok(());
            }
        }
        match new.kind {
            Kind::Folder => rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(0o777))
                .cannot_at("create", &shown)?,
            Kind::Link => {
                rustix::fs::symlinkat(&new.target, &parent, name).cannot_at("create", &shown)?;
            }
            Kind::File | Kind::Executable => {
                let kept = existing.as_ref().map(|status| kept_mode(status.st_mode, new.kind));
                let draft = DraftFile::new(&parent, kept.unwrap_or(new.kind.mode() | 0o022));
                let draft = draft.cannot_at("create", &shown)?;
                write_content(&draft.file, &shown, new, objects, buffer, |_| {})?;
                if let Some(mode) = kept {
                    rustix::fs::fchmod(&draft.file, Mode::from_raw_mode(mode))
                        .cannot_at("write", &shown)?;
                }
                draft.replace(name).cannot_at("write", &shown)?;
            }
        }
        if let Some(owner) = &self.owner {
            let owner = existing.as_ref().unwrap_or(owner);
            let uid = Uid::from_raw(owner.st_uid);
            let gid = Gid::from_raw(owner.st_gid);
            rustix::fs::chownat(&parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
                .cannot_at("set the owner of", &shown)?;
        }
        Ok(())
    }
}

/// No freeze lists a FIFO, a socket or a device.
fn remove_if_special(folder: &Folder, name: &OsStr) -> io::Result<()> {
    let status = match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(()),
        status => status?,
    };
    match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile | FileType::Directory | FileType::Symlink => Ok(()),
        _ => Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?),
    }
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::Folder => FileType::Directory,
        Kind::Link => FileType::Symlink,
        Kind::File | Kind::Executable => FileType::RegularFile,
    }
}

fn is_no_folder(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// The permissions of a file that had `mode`, once it is of the kind `wanted`.
fn kept_mode(mode: u32, wanted: Kind) -> u32 {
    let mode = mode & 0o777;
    match wanted {
        _ if Kind::of_file(mode) == wanted => mode,
        // Whoever may read it may run it.
        Kind::Executable => mode | 0o100 | (mode & 0o044) >> 2,
        _ => mode & !0o111,
    }
}
