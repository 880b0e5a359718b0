//! Writes a candidate's entries into a folder.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};

use super::diff::unequal;
use super::pack::{BUFFER, Objects};
use super::tree::{self, Entry, Kind};
use super::{Candidate, Folder, Progress, parallel, write_sparse};
use crate::error::Context;
use crate::host_path::{DraftFolder, LastLink, Writable};
use crate::text::printable;
use crate::{Error, Result};

/// The time of everything in a view: 2000-01-01, because zip files cannot hold one before 1980.
pub(super) const FIXED_TIME: Timespec = Timespec { tv_sec: 946_684_800, tv_nsec: 0 };
const FIXED_TIMES: Timestamps =
    Timestamps { last_access: FIXED_TIME, last_modification: FIXED_TIME };

/// Which modes and times the entries get.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stamping {
    /// The same for every user and on every day.
    Fixed,
    /// Those of any new file: the user's umask, and now.
    Natural,
}

impl Candidate {
    /// Writes the tree into `dir`, which must be missing or empty. A failure leaves nothing.
    ///
    /// A symlink on the way is refused if it leads out of the current directory, or out of the
    /// workspace that the candidate came from: a sandbox could have made it.
    pub fn checkout(&self, dir: impl AsRef<Path>) -> Result<()> {
        let dir = dir.as_ref();
        let located = self.writable().locate("write", dir, LastLink::Follow)?;
        // An existing directory stays, since it may be a mount or someone's current one.
        let (parent, missing) = if located.kind().cannot_at("examine", dir)?.is_some() {
            let existing = located.open_folder().cannot_at("list", dir)?;
            if !existing.names().cannot_at("list", dir)?.is_empty() {
                return Err(Error::refused(format!("{} is not empty", printable(dir)))
                    .with_help("name a new folder: a checkout overwrites nothing"));
            }
            (existing, PathBuf::new())
        } else {
            (located.parent, Path::new(&located.name).join(located.rest))
        };
        let draft = DraftFolder::new(&parent).cannot_at("create", dir)?;
        let root = draft.create_folder(&missing).cannot_at("create", dir)?;
        self.write_to(Target { root, dir, stamping: Stamping::Natural }, &[])?;
        draft.add_all().cannot_at("write", dir)
    }

    /// Where the sandboxes that made this candidate could write, as far as is known.
    pub(crate) fn writable(&self) -> Writable {
        match self.origin() {
            Some(origin) => Writable::here().and(origin),
            None => Writable::here(),
        }
    }

    /// Turns `dir`, which holds the tree `old`, into this candidate.
    pub(super) fn write(&self, dir: &Path, old: &[Entry], stamping: Stamping) -> Result<()> {
        self.write_to(Target { root: Folder::open(dir)?, dir, stamping }, old)
    }

    fn write_to(&self, target: Target, old: &[Entry]) -> Result<()> {
        let Target { dir, stamping, .. } = target;
        let changes: Vec<_> = unequal(old, self.entries()).collect();
        // Backwards, so that a folder is empty by the time it goes.
        for entry in changes.iter().rev().filter_map(|(old, _)| *old) {
            let removed = target.root.parent(&entry.path);
            (removed.and_then(|(parent, name)| Folder::remove_in(parent, name)))
                .cannot_at("remove", dir.join(&entry.path))?;
        }
        let (files, others): (Vec<&Entry>, Vec<&Entry>) =
            changes.iter().filter_map(|(_, new)| *new).partition(|entry| entry.kind.is_file());
        for entry in &others {
            target.folder_or_link(entry).cannot_at("create", dir.join(&entry.path))?;
        }
        let progress = self.store().progress("writing", tree::size(files.iter().copied()));
        self.with_objects(|objects| {
            let write = |buffer: &mut Vec<u8>, entry: &&Entry| {
                target.file(entry, objects, buffer, &progress)
            };
            parallel::map(&files, || vec![0; BUFFER], write)
        })?;
        if stamping == Stamping::Natural {
            return Ok(());
        }
        // Last, because adding or removing an entry moves its folder's time.
        let parents = changes.iter().filter_map(|(old, new)| old.or(*new)?.path.parent());
        let parents: BTreeSet<_> = parents.map(Path::as_os_str).collect();
        let folders = (parents.into_iter().map(Path::new))
            .chain(others.iter().map(|entry| entry.path.as_path()))
            .filter(|path| self.kind_at(path) == Some(Kind::Folder));
        folders.chain([Path::new("")]).try_for_each(|path| {
            (target.root.at(path, OFlags::DIRECTORY, 0))
                .and_then(|folder| fix(&folder.into(), Kind::Folder))
                .cannot_at("finish", dir.join(path))
        })
    }
}

struct Target<'a> {
    root: Folder,
    dir: &'a Path,
    stamping: Stamping,
}

impl Target<'_> {
    fn folder_or_link(&self, entry: &Entry) -> io::Result<()> {
        let (parent, name) = self.root.parent(&entry.path)?;
        if entry.kind == Kind::Folder {
            return Ok(rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o777))?);
        }
        rustix::fs::symlinkat(&entry.target, &parent, name)?;
        if self.stamping == Stamping::Fixed {
            rustix::fs::utimensat(parent, name, &FIXED_TIMES, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn file(
        &self,
        entry: &Entry,
        objects: &Objects,
        buffer: &mut [u8],
        progress: &Progress,
    ) -> Result<()> {
        let shown = self.dir.join(&entry.path);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let file = self.root.at(&entry.path, flags, entry.kind.mode() | 0o022);
        let file = File::from(file.cannot_at("create", &shown)?);
        write_content(&file, &shown, entry, objects, buffer, |count| progress.advance(count))?;
        if self.stamping == Stamping::Fixed {
            fix(&file, entry.kind).cannot_at("finish", &shown)?;
        }
        Ok(())
    }
}

/// Fills an empty file, and leaves holes for its zeros.
pub(super) fn write_content(
    file: &File,
    shown: &Path,
    entry: &Entry,
    objects: &Objects,
    buffer: &mut [u8],
    advance: impl Fn(usize),
) -> Result<()> {
    let mut offset = 0;
    let mut may_end_in_hole = false;
    objects.copy(entry, buffer, |data| {
        write_sparse(file, data, offset).cannot_at("write", shown)?;
        offset += data.len() as u64;
        may_end_in_hole = data.last() == Some(&0);
        advance(data.len());
        Ok(())
    })?;
    if may_end_in_hole {
        file.set_len(entry.size).cannot_at("write", shown)?;
    }
    Ok(())
}

fn fix(file: &File, kind: Kind) -> io::Result<()> {
    rustix::fs::fchmod(file, Mode::from_raw_mode(kind.mode()))?;
    Ok(rustix::fs::futimens(file, &FIXED_TIMES)?)
}
