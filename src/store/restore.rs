//! Turns a live workspace back into a candidate.

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Gid, Mode, Stat, Uid};
use rustix::io::Errno;

use super::diff::unequal;
use super::pack::{BUFFER, Objects};
use super::write::write_content;
use super::{Candidate, Entry, Folder, Kind};
use crate::Result;
use crate::error::Context;
use crate::host_path::DraftFile;
use crate::policy::Policy;
use crate::policy::guarded::GuardedPaths;

impl Candidate {
    /// Turns `workspace`, a real path that was just frozen as `now`, into this candidate.
    ///
    /// It leaves alone what the freeze left out, every `.git`, and what any of `policies` hides or
    /// protects. A file that is replaced keeps its permissions, but for the exec bit.
    pub(crate) fn restore(&self, workspace: &Path, now: &Self, policies: &[Policy]) -> Result<()> {
        let mut guarded = GuardedPaths::of(policies, workspace)?;
        for link in now.walk().filter(|entry| entry.kind == Kind::Link) {
            guarded.notice_link(&link.path);
        }
        let is_free = |entry: &Entry| {
            !entry.path.iter().any(|name| name == ".git") && !guarded.covers(&entry.path)
        };
        let changes: Vec<_> = unequal(now.entries(), self.entries())
            .filter(|(old, new)| old.or(*new).is_some_and(is_free))
            .collect();
        let root = Folder::open(workspace)?;
        let owner = rustix::fs::fstat(&root).cannot_at("read", workspace)?;
        let target = Workspace { root, path: workspace, owner };

        self.with_objects(|objects| {
            // Damage in the store must be found before anything is removed.
            let mut buffer = vec![0; BUFFER];
            for file in changes.iter().filter_map(|(_, new)| *new).filter(|new| new.kind.is_file())
            {
                objects.copy(file, &mut buffer, |_| Ok(()))?;
            }
            // Backwards, so that a directory is empty by the time it goes.
            for (old, new) in changes.iter().rev() {
                if let Some(old) = old
                    && !(old.kind.is_file() && new.is_some_and(|new| new.kind.is_file()))
                {
                    target.remove(old).cannot_at("remove", workspace.join(&old.path))?;
                }
            }
            for (old, new) in &changes {
                if let Some(new) = new {
                    target.create(*old, new, objects, &mut buffer)?;
                }
            }
            Ok(())
        })
    }
}

struct Workspace<'a> {
    root: Folder,
    path: &'a Path,
    /// Whose the new entries are, when root restores.
    owner: Stat,
}

impl Workspace<'_> {
    fn remove(&self, entry: &Entry) -> io::Result<()> {
        let (parent, name) = self.root.parent(&entry.path)?;
        let flags = if entry.kind == Kind::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match rustix::fs::unlinkat(parent, name, flags) {
            // It holds something that is left alone.
            Err(Errno::NOTEMPTY) => Ok(()),
            removed => Ok(removed?),
        }
    }

    /// Something that is left alone may be in the way of `new`, or of its directory. That stays.
    fn create(
        &self,
        old: Option<&Entry>,
        new: &Entry,
        objects: &Objects,
        buffer: &mut [u8],
    ) -> Result<()> {
        let shown = self.path.join(&new.path);
        let (parent, name) = match self.root.parent(&new.path) {
            Err(error) if is_blocked(&error) => return Ok(()),
            found => found.cannot_at("create", &shown)?,
        };
        let parent = Folder::from(parent);
        let existing = match rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            status => Some(status.cannot_at("examine", &shown)?),
        };
        if let Some(status) = &existing {
            let is_file = FileType::from_raw_mode(status.st_mode) == FileType::RegularFile;
            if !(is_file && old.is_some_and(|old| old.kind.is_file())) {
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
        if rustix::process::geteuid().is_root() {
            let owner = existing.as_ref().unwrap_or(&self.owner);
            let uid = Uid::from_raw(owner.st_uid);
            let gid = Gid::from_raw(owner.st_gid);
            rustix::fs::chownat(&parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)
                .cannot_at("set the owner of", &shown)?;
        }
        Ok(())
    }
}

fn is_blocked(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOTDIR | Errno::LOOP))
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
