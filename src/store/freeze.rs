//! Turns a workspace into a candidate.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::manifest::Manifest;
use super::pack::{Batch, Objects, Writer};
use super::stamps::{self, Stamp, StampCache};
use super::tree::{self, Entry, Kind};
use super::walk::{Walk, changing, unchanged, walk};
use super::{Candidate, Folder, Progress, Store, layout, parallel};
use crate::error::Context;
use crate::host_path::Rights;
use crate::policy::selection::Selection;
use crate::text::printable;
use crate::{Error, Result};

/// How often a file that is being written is read again.
const ATTEMPTS: usize = 3;

/// What a freeze made, and what it could not take.
#[derive(Debug)]
#[non_exhaustive]
pub struct Frozen {
    /// The candidate.
    pub candidate: Candidate,
    /// The sockets, FIFOs and devices of the workspace, which no candidate holds.
    pub skipped: Vec<PathBuf>,
}

impl Store {
    /// Freezes `dir`, without its `.git`, its scratch folders and `__pycache__`.
    pub fn freeze(&self, dir: impl AsRef<Path>) -> Result<Candidate> {
        Ok(self.freeze_selected(dir, &Selection::default())?.candidate)
    }

    /// Freezes what `selection` takes from `dir`.
    pub fn freeze_selected(&self, dir: impl AsRef<Path>, selection: &Selection) -> Result<Frozen> {
        let origin = dir.as_ref().canonicalize().cannot_at("freeze", &dir)?;
        if self.path.starts_with(&origin) {
            let store = printable(&self.path);
            let origin = printable(&origin);
            return Err(Error::refused(format!(
                "the store {store} is inside the workspace {origin}"
            ))
            .with_help("name a narrower workspace, or another store with `--store`"));
        }
        let root = Folder::open(&origin)?;
        let _no_gc = self.hold()?;
        let temp = self.temp_dir()?;
        let cache = StampCache::of(self, &origin);

        let start = stamps::now();
        let last = || cache.read().and_then(|(id, stamps)| Some((self.load(id).ok()?, stamps)));
        let ((last, known), walked) =
            parallel::both(|| (last(), Objects::load(self)), || walk(&root, &origin, selection));
        let mut walked = walked?;
        if !selection.is_everything() {
            super::placeholders::leave_out(&root, &mut walked);
        }
        let (old, old_stamps) = last.as_ref().map_or((&[][..], &[][..]), |(c, s)| (c.entries(), s));
        let unread = reuse_digests(old, old_stamps, &mut walked);
        tracing::debug!(entries = walked.entries.len(), unread = unread.len(), "walked");
        if !unread.is_empty() {
            self.store_files(&root, &origin, Batch::new(&temp, &known?), &unread, &mut walked)?;
        }

        let Walk { entries, mut stamps, skipped } = walked;
        stamps.iter_mut().for_each(|stamp| *stamp = stamp.if_settled(start));
        let candidate = match &last {
            Some((last, _)) if old == entries => last.clone(),
            _ => self.record(&temp, Manifest { origin, entries })?,
        };
        candidate.touch()?;
        if !unread.is_empty() || stamps != old_stamps || old != candidate.entries() {
            cache.write(&temp, candidate.id(), &stamps)?;
        }
        tracing::debug!(id = %candidate.id(), "frozen");
        Ok(Frozen { candidate, skipped })
    }

    fn store_files(
        &self,
        root: &Folder,
        origin: &Path,
        batch: Batch,
        unread: &[usize],
        walked: &mut Walk,
    ) -> Result<()> {
        let size = tree::size(unread.iter().map(|&index| &walked.entries[index]));
        let progress = self.progress("freezing", size);
        let rights = Rights::default();
        let open = |path: &Path| rights.retry(|_| root.read(path));
        let (stored, writers) = parallel::map(
            unread,
            || batch.writer(),
            |writer, &index| store_file(&open, origin, &walked.entries[index], writer, &progress),
        )?;
        for (&index, (entry, stamp)) in unread.iter().zip(stored) {
            walked.entries[index] = entry;
            walked.stamps[index] = stamp;
        }
        // Files may have grown since the walk.
        let mut budget = tree::Budget::default();
        walked.entries.iter().try_for_each(|entry| budget.spend(entry))?;
        batch.commit(&layout::packs(&self.path), writers).map(drop)
    }
}

/// Fills in the digests of unchanged files, and gives the indices of the other files.
fn reuse_digests(old: &[Entry], old_stamps: &[Stamp], new: &mut Walk) -> Vec<usize> {
    let pairs: Vec<_> = tree::align(old, &new.entries).filter_map(|(i, j)| Some((i, j?))).collect();
    let mut unread = Vec::new();
    for (i, j) in pairs {
        let entry = &mut new.entries[j];
        let same =
            |&i: &usize| old_stamps.get(i) == Some(&new.stamps[j]) && old[i].size == entry.size;
        match i.filter(same) {
            _ if !entry.kind.is_file() => {}
            Some(i) => entry.digest = old[i].digest,
            None => unread.push(j),
        }
    }
    unread
}

/// Stores one whole version of a file: one that did not change while it was read.
fn store_file(
    open: &dyn Fn(&Path) -> io::Result<File>,
    origin: &Path,
    listed: &Entry,
    writer: &mut Writer,
    progress: &Progress,
) -> Result<(Entry, Stamp)> {
    let shown = origin.join(&listed.path);
    for _ in 0..ATTEMPTS {
        let file = unchanged(open(&listed.path), "read", &shown)?;
        let before = rustix::fs::fstat(&file).cannot_at("examine", &shown)?;
        if FileType::from_raw_mode(before.st_mode) != FileType::RegularFile {
            break;
        }
        let mut entry = Entry::new(listed.path.clone(), Kind::of_file(before.st_mode));
        entry.size = before.st_size as u64;
        tree::Budget::default().spend(&entry)?;
        let source = (&file).take(entry.size);
        let (digest, length) = writer.add(source, &shown, |count| progress.advance(count))?;
        let after = rustix::fs::fstat(&file).cannot_at("examine", &shown)?;
        if length == entry.size && Stamp::of(&after) == Stamp::of(&before) {
            entry.digest = digest;
            return Ok((entry, Stamp::of(&before)));
        }
    }
    Err(changing(&shown))
}
