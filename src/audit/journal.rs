//! A run's `journal.jsonl`, and the signed `head.json` that vouches for it.
//!
//! Each line holds the digest of the line before it, and the head holds that of the last. A record
//! exists once the head counts it, so a kill at any point leaves at most one line to discard.

use std::fs::{self, File};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::chain::Chain;
pub(crate) use super::chain::is_live;
pub(crate) use super::entry::{Entry, State};
use super::entry::{HEAD_TYPE, Head, LogSegment};
use super::envelope::Envelope;
use super::files::{self, Digests};
use super::stream::{Stream, StreamFile};
use super::{Key, Log, Time, digest, receipt, runs};
use crate::error::Context;
use crate::policy::Version;
use crate::store::layout::run::{HEAD, JOURNAL, VIOLATIONS};
use crate::text::printable;
use crate::{Error, Result};

/// How safe a record is once `append` returns.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// It is on the disk, and so survives a power cut.
    Synced,
    /// It survives a kill of this process.
    Unsynced,
}

/// The one writer of a run's records. Dropping it before `finish` leaves the run interrupted.
pub(crate) struct Journal<R> {
    dir: PathBuf,
    key: Key,
    head: Head,
    /// Locked for as long as the run is written.
    file: File,
    length: u64,
    streams: Arc<[StreamFile; 2]>,
    /// How many bytes of each the records bind.
    bound: [u64; 2],
    durability: Durability,
    opened: Instant,
    /// From `opened` to the last record, in whole milliseconds.
    elapsed: Duration,
    records: PhantomData<fn(R)>,
}

impl<R: Serialize> Journal<R> {
    /// Starts a new run in a store. `kind`, such as `loop`, becomes part of its name.
    pub(crate) fn create(store: &Path, kind: &str) -> Result<Self> {
        Self::start(store, kind, Durability::Synced)
    }

    pub(super) fn start(store: &Path, kind: &str, durability: Durability) -> Result<Self> {
        let key = Key::of(store)?;
        let (run, dir) = runs::create(store, kind)?;
        let head =
            Head { version: Version, digest: digest(&run), run, records: 0, finished: false };
        let mut journal = Self::new(&dir, key, head.clone(), lock(&dir)?)?;
        journal.durability = durability;
        journal.commit(head)?;
        Ok(journal)
    }

    /// Takes up a run again, once all of it has been verified. It is unfinished until `finish`.
    pub(crate) fn open(store: &Path, dir: &Path) -> Result<(Self, Vec<Entry<R>>)>
    where
        R: DeserializeOwned,
    {
        let key = Key::of(store)?;
        let file = lock(dir)?;
        let chain = Chain::read_locked(dir, &key.public())?;
        chain.check_files()?;
        let [violations, timeline] = Stream::ALL.map(|stream| chain.check_stream(stream));
        let bound = [violations?, timeline?];
        let entries = chain.entries()?;
        let mut journal = Self::new(dir, key, chain.head.clone(), file)?;
        journal.length = chain.signed_length();
        journal.bound = bound;
        for (stream, bound) in journal.streams.iter().zip(bound) {
            stream.mend(bound)?;
        }
        journal.file.set_len(journal.length).cannot_at("write", dir.join(JOURNAL))?;
        journal.commit(Head { finished: false, ..chain.head })?;
        Ok((journal, entries))
    }

    fn new(dir: &Path, key: Key, head: Head, file: File) -> Result<Self> {
        let path = dir.join(VIOLATIONS);
        File::options().append(true).create(true).open(&path).cannot_at("open", path)?;
        Ok(Self {
            dir: dir.to_owned(),
            key,
            head,
            file,
            length: 0,
            streams: Arc::new(Stream::ALL.map(|stream| StreamFile::new(dir, stream))),
            bound: [0; 2],
            durability: Durability::Synced,
            opened: Instant::now(),
            elapsed: Duration::ZERO,
            records: PhantomData,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.head.run
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The sum of `after_ms` over the records that this writer has appended.
    pub(crate) fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The log for this run's sandboxes. Each record binds what was logged before it.
    pub(crate) fn log(&self) -> Log {
        let streams = Arc::clone(&self.streams);
        Log::new(move |stream, line| streams[stream as usize].write(line))
    }

    pub(super) fn write_log(&self, stream: Stream, line: &[u8]) {
        self.streams[stream as usize].write(line);
    }

    pub(crate) fn append(&mut self, record: &R) -> Result<()> {
        self.append_with(record, [""; 0])
    }

    /// Appends a record that binds files or whole folders of the run, which must never change
    /// again. A relative path starts at the run's folder.
    pub(crate) fn append_with(
        &mut self,
        record: &R,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<()> {
        let mut bound = Digests::new();
        for path in paths {
            let path = path.as_ref().strip_prefix(&self.dir).unwrap_or(path.as_ref());
            self.dir.join(path).symlink_metadata().cannot_at("record", self.dir.join(path))?;
            bound.extend(files::digests(&self.dir, path)?);
        }
        let after_ms = self.opened.elapsed().saturating_sub(self.elapsed).as_millis() as u64;
        let entry = Entry {
            version: Version,
            seq: self.head.records + 1,
            time: Time::now(),
            after_ms: Some(after_ms),
            prev: self.head.digest.clone(),
            record,
            files: bound,
            log: self.unbound(Stream::Violations)?,
            timeline: self.unbound(Stream::Timeline)?,
        };
        let mut line = serde_json::to_vec(&entry).cannot("write a record")?;
        line.push(b'\n');
        let end = self.length + line.len() as u64;
        // Setting the length discards what a failed attempt may have left.
        (self.file.write_all_at(&line, self.length).and_then(|()| self.file.set_len(end)))
            .and_then(|()| self.sync_files(&entry))
            .cannot_at("write", self.dir.join(JOURNAL))?;
        self.commit(Head { records: entry.seq, digest: digest(line), ..self.head.clone() })?;
        self.length = end;
        for stream in Stream::ALL {
            self.bound[stream as usize] += entry.segment_of(stream).map_or(0, |it| it.bytes);
        }
        self.elapsed += Duration::from_millis(after_ms);
        Ok(())
    }

    /// Signs a receipt about a candidate, and stores it in the run. The caller binds the path.
    pub(crate) fn receipt(
        &self,
        kind: receipt::Kind,
        candidate: impl ToString,
        predicate: &impl Serialize,
    ) -> Result<PathBuf> {
        let candidate = candidate.to_string();
        let envelope = receipt::sign(&self.key, kind, &candidate, predicate)?;
        let path = receipt::path_in(&self.dir, &candidate, self.head.records + 1);
        self.replace(&path, &envelope.to_bytes())?;
        Ok(path)
    }

    /// Signs the run as finished. The last sandbox must have ended before the last record.
    pub(crate) fn finish(mut self) -> Result<()> {
        for (stream, what) in Stream::ALL.into_iter().zip(["a violation", "an event"]) {
            if self.unbound(stream)?.is_some() {
                return Err(Error::failed(format!(
                    "{what} was logged after the run's last record"
                )));
            }
        }
        self.commit(Head { finished: true, ..self.head.clone() })
    }

    fn unbound(&self, stream: Stream) -> Result<Option<LogSegment>> {
        self.streams[stream as usize].after(self.bound[stream as usize])
    }

    /// A head must not reach the disk before what it vouches for.
    fn sync_files(&self, entry: &Entry<&R>) -> std::io::Result<()> {
        if self.durability == Durability::Unsynced {
            return Ok(());
        }
        // A name that needed escaping is not found, and is left to the kernel's own time.
        let bound = entry.files.keys().flat_map(|name| files::open(&self.dir.join(name)));
        for file in bound {
            file.sync_data()?;
        }
        for stream in Stream::ALL.into_iter().filter(|&it| entry.segment_of(it).is_some()) {
            self.streams[stream as usize].sync()?;
        }
        self.file.sync_data()
    }

    fn commit(&mut self, head: Head) -> Result<()> {
        let envelope = Envelope::sign(&self.key, HEAD_TYPE, &head)?;
        self.replace(&self.dir.join(HEAD), &envelope.to_bytes())?;
        self.head = head;
        Ok(())
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let replace = || {
            let draft = files::draft(path, bytes)?;
            if self.durability == Durability::Synced {
                draft.as_file().sync_data()?;
            }
            fs::rename(draft.keep()?.1, path)
        };
        replace().cannot_at("write", path)
    }
}

impl<R> Drop for Journal<R> {
    fn drop(&mut self) {
        // Closing would not do: a sandbox that is just starting may share the descriptor.
        _ = self.file.unlock();
    }
}

fn lock(dir: &Path) -> Result<File> {
    let path = dir.join(JOURNAL);
    let file = File::options().write(true).create(true).truncate(false).open(&path);
    let file = file.cannot_at("open", &path)?;
    // A reader holds the lock for an instant, to see whether the run is live.
    for _ in 0..50 {
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            locked => return locked.map(|()| file).cannot_at("lock", path),
        }
    }
    Err(Error::refused(format!("another Coldroom is writing the run {}", printable(dir))))
}

/// Reads a run, which may be live. The chain is checked; the signature and the files are not.
pub(crate) fn read<R: DeserializeOwned>(dir: &Path) -> Result<(Vec<Entry<R>>, State)> {
    let chain = Chain::read(dir, None)?;
    Ok((chain.entries()?, chain.state))
}
