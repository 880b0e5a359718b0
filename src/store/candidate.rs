//! Finding, recording, reading and verifying candidates.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::manifest::Manifest;
use super::pack::{BUFFER, Objects, Written};
use super::stamps::StampCache;
use super::tree::{self, Entry, Kind};
use super::{CandidateId, FileLock, Store, TempDir, corrupt, layout, names_in, parallel};
use crate::error::Context;
use crate::policy::selection::Selector;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// Each scratch folder is a mount, so a tree of many small projects gets the shallowest ones.
const MAX_AUTOMATIC_SCRATCH: usize = 128;
const MIN_PREFIX: usize = 4;

/// A frozen tree in a store. `gc` keeps it while this value, or a clone, lives.
#[derive(Clone)]
pub struct Candidate(Arc<Record>);

struct Record {
    store: Store,
    id: CandidateId,
    manifest: Manifest,
    backing: Backing,
}

enum Backing {
    /// A shared lock on the record's file.
    Stored(FileLock),
    /// A variant, which is in memory alone.
    Variant {
        /// The candidates that it has files of. This keeps `gc` from them.
        _sources: Vec<Candidate>,
        written: Written,
    },
}

impl Store {
    /// The candidate whose id is, or starts with, `id`. The `sha256:` is optional.
    pub fn candidate(&self, id: impl AsRef<str>) -> Result<Candidate> {
        let shown = printable(id.as_ref());
        let lower = id.as_ref().trim().to_ascii_lowercase();
        let prefix = lower.strip_prefix("sha256:").unwrap_or(&lower);
        if prefix.len() < MIN_PREFIX || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::invalid(format!("`{shown}` is not a candidate's id"))
                .with_help(format!("give at least {MIN_PREFIX} of its hex digits")));
        }
        let _no_gc = self.hold()?;
        let mut ids = self.ids()?;
        ids.retain(|id| id.hex().starts_with(prefix));
        match ids[..] {
            [id] => self.load(id),
            [] => Err(Error::new(
                ErrorKind::NotFound,
                format!("no candidate {shown} is in the store"),
            )
            .with_help("`coldroom list` shows those that are")),
            [a, b, ..] => Err(Error::invalid(format!("`{shown}` starts both {a} and {b}"))
                .with_help("give more digits")),
        }
    }

    /// The ids of all candidates.
    pub fn ids(&self) -> Result<Vec<CandidateId>> {
        let names = names_in(&layout::candidates(&self.path))?;
        Ok(names.iter().filter_map(|name| CandidateId::leading(name)).collect())
    }

    /// Opens a record and checks it against its id. The caller keeps `gc` waiting.
    pub(super) fn load(&self, id: CandidateId) -> Result<Candidate> {
        let path = layout::candidate(&self.path, id);
        let file = File::open(&path).cannot_at("open", &path)?;
        let lock = FileLock::on(file, File::lock_shared).cannot_at("read", &path)?;
        let mut encoded = Vec::new();
        lock.file().read_to_end(&mut encoded).cannot_at("read", &path)?;
        let manifest = Manifest::decode(&encoded, &path)?;
        if tree::id(&manifest.entries) != id {
            return Err(corrupt(format!("the record of {id} does not match that id")));
        }
        let backing = Backing::Stored(lock);
        Ok(Candidate(Arc::new(Record { store: self.clone(), id, manifest, backing })))
    }

    /// Records a tree whose files are in the store. The caller keeps `gc` waiting.
    pub(super) fn record(&self, temp: &TempDir, manifest: Manifest) -> Result<Candidate> {
        let draft = temp.path().join("record");
        let (written, id) =
            parallel::both(|| fs::write(&draft, manifest.encode()), || tree::id(&manifest.entries));
        written.cannot_at("write", &draft)?;
        let lock = FileLock::new(&draft, File::lock_shared)?;
        let path = layout::candidate(&self.path, id);
        // A sound record is never replaced, because its users' locks are on its inode.
        match fs::hard_link(&draft, &path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match self.load(id) {
                Ok(known) if known.entries() == manifest.entries => return Ok(known),
                Err(error) if error.kind() == ErrorKind::Failed => return Err(error),
                _ => fs::rename(&draft, &path).cannot_at("replace", &path)?,
            },
            linked => linked.cannot_at("write", &path)?,
        }
        let backing = Backing::Stored(lock);
        Ok(Candidate(Arc::new(Record { store: self.clone(), id, manifest, backing })))
    }
}

impl Candidate {
    /// The hash of the whole tree.
    pub fn id(&self) -> CandidateId {
        self.0.id
    }

    /// Reads every stored byte, and names the files that are damaged or missing: none, if all is
    /// well. The next freeze or import of such a file restores it.
    pub fn verify(&self) -> Result<Vec<PathBuf>> {
        let _no_gc = self.store().hold()?;
        let objects = self.objects()?;
        let files: Vec<&Entry> = self.walk().filter(|entry| entry.kind.is_file()).collect();
        let progress = self.store().progress("verifying", self.size());
        let check = |buffer: &mut Vec<u8>, entry: &&Entry| {
            let intact = objects.check(entry, buffer, |data| {
                progress.advance(data.len());
                Ok(())
            })?;
            Ok((!intact).then(|| entry.path.clone()))
        };
        let (damaged, _) = parallel::map(&files, || vec![0; BUFFER], check)?;
        let damaged: Vec<PathBuf> = damaged.into_iter().flatten().collect();
        if !damaged.is_empty() {
            StampCache::clear_all(self.store())?;
        }
        Ok(damaged)
    }

    /// Runs `read` on the store's objects. Damage that it meets is noted, for a freeze to repair.
    pub(super) fn with_objects<T>(&self, read: impl FnOnce(&Objects) -> Result<T>) -> Result<T> {
        let _no_gc = self.store().hold()?;
        let result = read(&self.objects()?);
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Corrupt) {
            self.verify()?;
        }
        result
    }

    fn objects(&self) -> Result<Objects> {
        let mut objects = Objects::load(self.store())?;
        if let Backing::Variant { written, .. } = &self.0.backing {
            objects.written = Arc::clone(written);
        }
        Ok(objects)
    }

    /// A tree of `entries`, whose files are in `written` or in one of `sources`.
    pub(super) fn unrecorded(
        &self,
        entries: Vec<Entry>,
        sources: Vec<Self>,
        written: Written,
    ) -> Self {
        Self(Arc::new(Record {
            store: self.store().clone(),
            id: tree::id(&entries),
            manifest: Manifest { origin: self.0.manifest.origin.clone(), entries },
            backing: Backing::Variant { _sources: sources, written },
        }))
    }

    pub(super) fn is_variant(&self) -> bool {
        matches!(self.0.backing, Backing::Variant { .. })
    }

    fn record_file(&self) -> io::Result<&File> {
        match &self.0.backing {
            Backing::Stored(lock) => Ok(lock.file()),
            Backing::Variant { .. } => Err(io::ErrorKind::NotFound.into()),
        }
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    /// The workspace where it was first frozen, unless it was imported.
    pub(crate) fn origin(&self) -> Option<&Path> {
        Some(self.0.manifest.origin.as_path()).filter(|path| path.is_absolute())
    }

    /// The bytes of all its files.
    pub(crate) fn size(&self) -> u64 {
        tree::size(self.walk())
    }

    /// When it was last frozen or imported.
    pub(crate) fn frozen_at(&self) -> Result<SystemTime> {
        let status = self.record_file().and_then(File::metadata);
        status.and_then(|status| status.modified()).cannot("read a record's time")
    }

    pub(super) fn touch(&self) -> Result<()> {
        let touched = self.record_file().and_then(|file| file.set_modified(SystemTime::now()));
        touched.cannot("set a record's time")
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.0.manifest.entries
    }

    /// Every entry, sorted by name, with each folder's entries straight after it.
    pub(crate) fn walk(&self) -> std::slice::Iter<'_, Entry> {
        self.entries().iter()
    }

    fn index_of(&self, path: &Path) -> Option<usize> {
        self.entries().binary_search_by(|entry| tree::order(&entry.path, path)).ok()
    }

    /// The entry at `path`, which starts at the root. Links are not followed.
    pub(crate) fn entry(&self, path: impl AsRef<Path>) -> Option<&Entry> {
        self.index_of(path.as_ref()).map(|index| &self.entries()[index])
    }

    pub(crate) fn kind_at(&self, path: impl AsRef<Path>) -> Option<Kind> {
        self.entry(path).map(|entry| entry.kind)
    }

    /// The bytes of a file. `None` if `path` is no file, or one longer than `limit`.
    pub(crate) fn read(&self, path: impl AsRef<Path>, limit: u64) -> Result<Option<Vec<u8>>> {
        Ok(self.read_each(&[path], limit)?.remove(0))
    }

    /// Like [`Self::read`], for many files at less cost.
    pub(crate) fn read_each(
        &self,
        paths: &[impl AsRef<Path>],
        limit: u64,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let is_readable = |entry: &&Entry| entry.kind.is_file() && entry.size <= limit;
        let files: Vec<_> = paths.iter().map(|path| self.entry(path).filter(is_readable)).collect();
        if files.iter().all(Option::is_none) {
            return Ok(vec![None; files.len()]);
        }
        let mut buffer = vec![0; BUFFER];
        self.with_objects(|objects| {
            let mut read = |entry| {
                let mut bytes = Vec::new();
                objects.copy(entry, &mut buffer, |data| {
                    bytes.extend_from_slice(data);
                    Ok(())
                })?;
                Ok(bytes)
            };
            files.iter().map(|file| file.map(&mut read).transpose()).collect()
        })
    }

    /// The Tester's scratch folders, sorted and none inside another: those that `selection` names,
    /// and those of the projects in the tree. None crosses a link, or holds any but protected entries.
    pub(crate) fn scratch_folders(&self, selection: &Selector) -> Result<Vec<PathBuf>> {
        for path in selection.named_scratch() {
            if let Some(obstacle) = self.obstacle(path) {
                let verb = if obstacle.kind == Kind::Link { "cross the link" } else { "hide" };
                let path = printable(path);
                let obstacle = printable(&obstacle.path);
                let message = format!("the scratch folder {path} would {verb} {obstacle}");
                return Err(Error::refused(format!("{message}, which is part of the candidate"))
                    .with_help("choose another folder, or leave that entry out with `--exclude`"));
            }
        }
        let has_parent = |path: &Path| {
            path.parent().is_some_and(|up| up == "" || self.kind_at(up) == Some(Kind::Folder))
        };
        let mut folders: Vec<PathBuf> = (self.walk().filter(|entry| entry.kind.is_file()))
            .flat_map(|entry| selection.scratch_beside(&entry.path))
            .filter(|path| has_parent(path) && self.holds_only_protected(path, selection))
            .collect();
        folders.sort_by_cached_key(|path| (path.iter().count(), path.clone()));
        folders.dedup();
        folders.truncate(MAX_AUTOMATIC_SCRATCH);
        folders.extend_from_slice(selection.named_scratch());
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(folders)
    }

    /// The entries beneath a folder.
    pub(crate) fn entries_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Entry> {
        let after = self.index_of(folder).map_or(&[][..], |index| &self.entries()[index + 1..]);
        after.iter().take_while(move |entry| entry.path.starts_with(folder))
    }

    /// Whether a folder is missing, empty, or in the tree only for the protected paths in it.
    fn holds_only_protected(&self, folder: &Path, selection: &Selector) -> bool {
        let is_kept =
            |entry: &Entry| entry.kind == Kind::Folder || selection.is_protected(&entry.path);
        self.kind_at(folder).is_none_or(|kind| kind == Kind::Folder)
            && self.entries_in(folder).all(is_kept)
    }

    /// An entry that a folder mounted at `path` would cover or pass through.
    fn obstacle<'a>(&'a self, path: &'a Path) -> Option<&'a Entry> {
        let entries = self.entries();
        let mut on_the_way = path.ancestors().filter_map(|up| Some(&entries[self.index_of(up)?]));
        on_the_way.find(|entry| entry.kind != Kind::Folder).or_else(|| self.entries_in(path).next())
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Candidate").field(&self.id()).finish()
    }
}
