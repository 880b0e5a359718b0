//! The bytes of files, each stored once, many to a pack.
//!
//! Making an inode costs more than hashing a typical source file, so a freeze appends to a few
//! packs. A pack is a header, the objects, one index row for each, and the number of rows.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sha2::{Digest as _, Sha256};

use super::id::Digest;
use super::manifest::take;
use super::{Entry, Store, TempDir, corrupt, header, layout, names_in, versioned, write_sparse};
use crate::error::Context;
use crate::text::printable;
use crate::{ErrorKind, Result};

const FORMAT: &str = "coldroom-pack";
/// A digest, an offset and a length.
const ROW: usize = 48;
/// `gc` copies a pack to drop part of it, so a pack ends with the object that passes this size.
pub(super) const FULL: u64 = 64 << 20;
pub(super) const BUFFER: usize = 256 << 10;
/// The digest of a row whose object proved damaged.
const STRUCK: Digest = [0; 32];

/// Where an object lies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Extent {
    pub(super) pack: u32,
    /// Counted from the end of the index.
    row: u32,
    offset: u64,
    pub(super) length: u64,
}

/// Files that are in memory, and in no pack.
pub(super) type Written = Arc<HashMap<Digest, Vec<u8>>>;

/// The index of every pack. It is true while its maker keeps `gc` waiting.
#[derive(Default)]
pub(super) struct Objects {
    /// Each pack, and its number of rows.
    pub(super) packs: Vec<(PathBuf, usize)>,
    pub(super) extents: HashMap<Digest, Extent>,
    pub(super) written: Written,
}

impl Objects {
    pub(super) fn load(store: &Store) -> Result<Self> {
        Self::load_from(&layout::packs(&store.path))
    }

    pub(super) fn load_from(dir: &Path) -> Result<Self> {
        let mut objects = Self::default();
        for name in names_in(dir)? {
            objects.add_pack(dir.join(name))?;
        }
        Ok(objects)
    }

    pub(super) fn add_pack(&mut self, path: PathBuf) -> Result<()> {
        let pack = self.packs.len() as u32;
        let index = read_index(&path)?;
        let rows = index.rchunks_exact(ROW).zip(0..).filter_map(|(mut rest, row)| {
            let digest = take(&mut rest).filter(|digest| *digest != STRUCK)?;
            let [offset, length] = [take(&mut rest)?, take(&mut rest)?].map(u64::from_le_bytes);
            Some((digest, Extent { pack, row, offset, length }))
        });
        self.extents.reserve(index.len() / ROW);
        self.extents.extend(rows);
        self.packs.push((path, index.len() / ROW));
        Ok(())
    }

    /// The bytes of an extent, unchecked.
    pub(super) fn open(&self, extent: Extent) -> Result<impl Read + use<>> {
        let path = &self.packs[extent.pack as usize].0;
        let mut file = File::open(path).cannot_at("open", path)?;
        // A damaged offset that cannot be reached shows as a wrong hash.
        let _ = io::Seek::seek(&mut file, io::SeekFrom::Start(extent.offset));
        Ok(file.take(extent.length))
    }

    /// Feeds a file's bytes to `sink`, and fails at the end if they were not the right ones.
    pub(super) fn copy(
        &self,
        entry: &Entry,
        buffer: &mut [u8],
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        if let Some(bytes) = self.written.get(&entry.digest) {
            return sink(bytes);
        }
        let extent = self.extents.get(&entry.digest).filter(|extent| extent.length == entry.size);
        if let Some(&extent) = extent
            && hash(self.open(extent)?, &entry.path, buffer, sink)? == entry.digest
        {
            return Ok(());
        }
        let path = printable(&entry.path);
        Err(corrupt(format!("the stored copy of {path} is damaged or missing"))
            .with_help("freeze the workspace again, or import the candidate, to restore it"))
    }

    /// Whether a file is intact. If not, it is struck from the index, so that a freeze stores it anew.
    pub(super) fn check(
        &self,
        entry: &Entry,
        buffer: &mut [u8],
        sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        match self.copy(entry, buffer, sink) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {}
            other => return other.map(|()| true),
        }
        if let Some(&extent) = self.extents.get(&entry.digest) {
            self.strike(extent)?;
        }
        Ok(false)
    }

    pub(super) fn strike(&self, extent: Extent) -> Result<()> {
        let path = &self.packs[extent.pack as usize].0;
        let strike = || {
            let file = File::options().write(true).open(path)?;
            let row = file.metadata()?.len() - 8 - (u64::from(extent.row) + 1) * ROW as u64;
            file.write_all_at(&STRUCK, row)
        };
        strike().cannot_at("mark the damage in", path)
    }
}

/// The index rows. A pack that a power cut left incomplete has none.
fn read_index(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).cannot_at("open", path)?;
    let read = |length: u64, offset| {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset).map(|()| bytes).cannot_at("read", path)
    };
    let size = file.metadata().cannot_at("examine", path)?.len();
    match versioned(&read(size.min(32), 0)?, FORMAT, path) {
        Err(error) if error.kind() == ErrorKind::Corrupt => return Ok(Vec::new()),
        other => other?,
    };
    let end = size - 8;
    let count = take(&mut &read(8, end)?[..]).map_or(0, u64::from_le_bytes);
    match count.saturating_mul(ROW as u64) {
        length if length > end.min(FULL + ROW as u64) => Ok(Vec::new()),
        length => read(length, end - length),
    }
}

/// Hashes `source` while feeding it to `sink`. `shown` is for messages.
pub(super) fn hash(
    mut source: impl Read,
    shown: &Path,
    buffer: &mut [u8],
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<Digest> {
    let mut hash = Sha256::new();
    loop {
        let count = source.read(buffer).cannot_at("read", shown)?;
        if count == 0 {
            return Ok(hash.finalize().into());
        }
        hash.update(&buffer[..count]);
        sink(&buffer[..count])?;
    }
}

/// New packs, which enter the store together or not at all.
pub(super) struct Batch<'a> {
    temp: &'a TempDir,
    known: &'a Objects,
    added: Mutex<HashSet<Digest>>,
    drafts: Mutex<Vec<String>>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(temp: &'a TempDir, known: &'a Objects) -> Self {
        Self { temp, known, added: Mutex::default(), drafts: Mutex::default() }
    }

    /// One thread's way into the batch.
    pub(super) fn writer(&self) -> Writer<'_> {
        Writer { batch: self, buffer: vec![0; BUFFER], draft: None }
    }

    /// Moves the packs into `dir`, and gives their paths.
    pub(super) fn commit(&self, dir: &Path, writers: Vec<Writer>) -> Result<Vec<PathBuf>> {
        for draft in writers.into_iter().filter_map(|writer| writer.draft) {
            draft.seal(self)?;
        }
        let add = |name: &String| {
            let path = dir.join(name);
            fs::rename(self.temp.path().join(name), &path).cannot_at("create", &path).map(|()| path)
        };
        self.drafts.lock().expect("a worker panicked").iter().map(add).collect()
    }

    fn is_new(&self, digest: Digest) -> bool {
        !self.known.extents.contains_key(&digest)
            && self.added.lock().expect("a worker panicked").insert(digest)
    }
}

pub(crate) struct Writer<'a> {
    batch: &'a Batch<'a>,
    buffer: Vec<u8>,
    draft: Option<Draft>,
}

impl Writer<'_> {
    /// Stores what `source` gives, unless the store has it. The digest is of the very bytes stored.
    pub(crate) fn add(
        &mut self,
        source: impl Read,
        shown: &Path,
        advance: impl Fn(usize),
    ) -> Result<(Digest, u64)> {
        let mut draft = self.draft.take().map_or_else(|| Draft::new(self.batch.temp), Ok)?;
        let start = draft.end();
        let digest = hash(source, shown, &mut self.buffer, |data| {
            advance(data.len());
            draft.append(data)
        })?;
        let length = draft.end() - start;
        if self.batch.is_new(digest) {
            draft.index.extend([&digest[..], &start.to_le_bytes(), &length.to_le_bytes()].concat());
        } else {
            draft.rewind(start)?;
        }
        if draft.end() + draft.index.len() as u64 >= FULL {
            draft.seal(self.batch)?;
        } else {
            self.draft = Some(draft);
        }
        Ok((digest, length))
    }
}

/// A pack being written.
struct Draft {
    file: File,
    path: PathBuf,
    written: u64,
    pending: Vec<u8>,
    index: Vec<u8>,
}

impl Draft {
    fn new(temp: &TempDir) -> Result<Self> {
        let draft = tempfile::Builder::new().prefix(&temp.name()).tempfile_in(temp.path());
        let (file, path) = (draft.and_then(|draft| Ok(draft.keep()?)))
            .cannot_at("create a pack in", temp.path())?;
        Ok(Self { file, path, written: 0, pending: header(FORMAT).into_bytes(), index: Vec::new() })
    }

    fn end(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    fn append(&mut self, data: &[u8]) -> Result<()> {
        if self.pending.len() >= BUFFER {
            write_sparse(&self.file, &self.pending, self.written).cannot_at("write", &self.path)?;
            self.written = self.end();
            self.pending.clear();
        }
        self.pending.extend_from_slice(data);
        Ok(())
    }

    fn rewind(&mut self, end: u64) -> Result<()> {
        if end < self.written {
            self.file.set_len(end).cannot_at("write", &self.path)?;
            self.written = end;
        }
        self.pending.truncate((end - self.written) as usize);
        Ok(())
    }

    fn seal(mut self, batch: &Batch) -> Result<()> {
        if self.index.is_empty() {
            return Ok(());
        }
        let end = self.end();
        self.index.extend(((self.index.len() / ROW) as u64).to_le_bytes());
        write_sparse(&self.file, &self.pending, self.written)
            .and_then(|()| self.file.write_all_at(&self.index, end))
            .cannot_at("write", &self.path)?;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        batch.drafts.lock().expect("a worker panicked").push(name);
        Ok(())
    }
}
