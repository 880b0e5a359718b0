//! Checks a run's records against its signed head, and names what was changed.

use std::collections::BTreeSet;
use std::io::ErrorKind::NotFound;
use std::io::Read;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};

use super::entry::{Entry, HEAD_TYPE, Head, State};
use super::envelope::Envelope;
use super::files::{self, Digests, LARGEST_RECORD};
use super::stream::Stream;
use super::{PublicKey, corrupt, digest};
use crate::error::Context;
use crate::store::layout::run::{HEAD, JOURNAL};
use crate::text::printable;
use crate::{Error, Result};

/// A journal whose lines are those that its head counts.
pub(super) struct Chain<'a> {
    dir: &'a Path,
    pub(super) head: Head,
    pub(super) state: State,
    text: Vec<u8>,
}

impl<'a> Chain<'a> {
    pub(super) fn read(dir: &'a Path, key: Option<&PublicKey>) -> Result<Self> {
        // The head comes first: a live journal only grows past it.
        let (head, state) = read_state(dir, key)?;
        Self::of(dir, head, state, read(dir, JOURNAL)?)
    }

    /// Reads a run whose lock the caller holds, so that nothing is writing it.
    pub(super) fn read_locked(dir: &'a Path, key: &PublicKey) -> Result<Self> {
        let head = read_head(dir, Some(key))?;
        let state = idle_state(&head);
        Self::of(dir, head, state, read(dir, JOURNAL)?)
    }

    pub(super) fn of(dir: &'a Path, head: Head, state: State, text: Vec<u8>) -> Result<Self> {
        let chain = Self { dir, head, state, text };
        // Two more than the head counts, since an interrupted run may have one.
        let lines: Vec<&[u8]> = chain.lines().take(chain.head.records.saturating_add(2)).collect();
        chain.check_records(&lines)?;
        chain.check_nothing_added(&lines)?;
        Ok(chain)
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.text.split_inclusive(|&byte| byte == b'\n')
    }

    pub(super) fn signed_length(&self) -> u64 {
        self.lines().take(self.head.records).map(|line| line.len() as u64).sum()
    }

    pub(super) fn entries<R: DeserializeOwned>(&self) -> Result<Vec<Entry<R>>> {
        let entries = self.lines().take(self.head.records).map(serde_json::from_slice);
        entries.collect::<Result<_, _>>().cannot_at("read a record of", self.dir.join(JOURNAL))
    }

    /// Goes back from the head, where trust starts, so that the record at fault is known exactly.
    fn check_records(&self, lines: &[&[u8]]) -> Result<()> {
        let records = self.head.records;
        let fault =
            |seq, what: &str| corrupt(format!("record {seq} of {records} in {JOURNAL} {what}"));
        let mut expected = self.head.digest.clone();
        let mut later_index = usize::MAX;
        for seq in (1..=records).rev() {
            let is_expected = |line: &&[u8]| digest(line) == expected;
            let index = if lines.get(seq - 1).is_some_and(is_expected) {
                Some(seq - 1)
            } else {
                lines.iter().position(is_expected)
            };
            let Some(index) = index else { return Err(fault(seq, self.fate_of(seq, lines))) };
            if index > later_index {
                return Err(fault(seq, &format!("is out of order, on line {}", index + 1)));
            }
            later_index = index;
            expected = parse(lines[index]).cannot_at("read", self.dir.join(JOURNAL))?.prev;
        }
        Ok(())
    }

    /// What became of a record that no line matches.
    fn fate_of(&self, seq: usize, lines: &[&[u8]]) -> &'static str {
        let is_torn = |line: &&[u8]| parse(line).is_err_and(|error| error.is_eof());
        let has_number = |line: &&[u8]| parse(line).is_ok_and(|entry| entry.seq == seq);
        if lines.get(seq - 1).is_some_and(is_torn) {
            "is cut off"
        } else if lines.len() < self.head.records && !lines.iter().any(has_number) {
            "is missing"
        } else {
            "was edited"
        }
    }

    /// Every record is there and in order, so any other line was put in.
    fn check_nothing_added(&self, lines: &[&[u8]]) -> Result<()> {
        let records = self.head.records;
        let is_signed = |index: usize| {
            let expected = match lines.get(index + 1) {
                Some(next) if index + 1 < records => parse(next).ok().map(|entry| entry.prev),
                _ => Some(self.head.digest.clone()),
            };
            expected == Some(digest(lines[index]))
        };
        let most_lines = match self.state {
            State::Running => usize::MAX,
            State::Interrupted => records + 1,
            State::Finished => records,
        };
        if lines.len() <= most_lines && (0..records.min(lines.len())).all(is_signed) {
            return Ok(());
        }
        let is_misnumbered =
            |index: usize| !parse(lines[index]).is_ok_and(|entry| entry.seq == index + 1);
        let line = (0..lines.len()).position(is_misnumbered).unwrap_or(records) + 1;
        Err(corrupt(format!("line {line} of {JOURNAL} was added: it is not signed")))
    }

    /// Checks the files that the records bind, and gives their number.
    pub(super) fn check_files(&self) -> Result<usize> {
        let entries = self.entries::<IgnoredAny>()?;
        let mut count = 0;
        for Entry { files: bound, seq, .. } in &entries {
            let is_top = |name: &&String| {
                name.rsplit_once('/').is_none_or(|(up, _)| !bound.contains_key(up))
            };
            let mut found = Digests::new();
            for top in bound.keys().filter(is_top) {
                found.extend(files::digests(self.dir, top.as_ref())?);
            }
            let names: BTreeSet<&String> = bound.keys().chain(found.keys()).collect();
            for name in names {
                let what = match (bound.get(name), found.get(name)) {
                    (then, now) if then == now => continue,
                    (None, _) => "was added after",
                    (_, None) => "is missing, and is named by",
                    _ => "was changed after",
                };
                return Err(corrupt(format!("{name} {what} record {seq}")));
            }
            count += bound.values().filter(|kind| *kind != "folder").count();
        }
        Ok(count)
    }

    /// Checks a stream, and gives the number of its bytes that the records bind.
    pub(super) fn check_stream(&self, stream: Stream) -> Result<u64> {
        let entries = self.entries::<IgnoredAny>()?;
        let name = stream.name();
        let is_unbound = entries.iter().all(|entry| entry.segment_of(stream).is_none());
        let file = match files::open(&self.dir.join(name)) {
            // Only a traced run has one.
            Err(error) if error.kind() == NotFound && stream == Stream::Timeline && is_unbound => {
                return Ok(0);
            }
            file => file.map_err(|cause| unreadable(name, cause))?,
        };
        let next =
            |bytes| files::digest_of((&file).take(bytes)).map_err(|cause| unreadable(name, cause));
        let mut length = 0;
        for (seq, segment) in entries.iter().filter_map(|e| Some((e.seq, e.segment_of(stream)?))) {
            if next(segment.bytes)? != segment.digest {
                return Err(corrupt(format!("{name} was changed after record {seq}")));
            }
            length += segment.bytes;
        }
        if self.state == State::Finished && next(1)? != digest([]) {
            return Err(corrupt(format!("{name} was added to after the run finished")));
        }
        Ok(length)
    }
}

fn parse(line: &[u8]) -> serde_json::Result<Entry<IgnoredAny>> {
    serde_json::from_slice(line)
}

fn read_head(dir: &Path, key: Option<&PublicKey>) -> Result<Head> {
    if !dir.join(HEAD).exists() && !dir.join(JOURNAL).exists() {
        return Err(Error::invalid(format!(
            "{} is not a run: it has no {JOURNAL}",
            printable(dir)
        )));
    }
    let bytes = read(dir, HEAD)?;
    let envelope = Envelope::parse(&bytes, HEAD)?;
    let payload = envelope.open_own(HEAD_TYPE, key, HEAD)?;
    if envelope.to_bytes() != bytes {
        return Err(corrupt(format!("{HEAD} was changed after it was signed")));
    }
    serde_json::from_slice(&payload).cannot_at("read", dir.join(HEAD))
}

fn read(dir: &Path, name: &str) -> Result<Vec<u8>> {
    files::read(files::open(&dir.join(name)), LARGEST_RECORD)
        .map_err(|cause| unreadable(name, cause))
}

fn unreadable(name: &str, cause: std::io::Error) -> Error {
    match cause.kind() {
        NotFound => corrupt(format!("{name} is missing")),
        std::io::ErrorKind::PermissionDenied => {
            Error::failed(format!("cannot read {name}: {cause}")).caused_by(cause)
        }
        _ => corrupt(format!("cannot read {name}: {cause}")).caused_by(cause),
    }
}

/// Whether some process is writing this run.
pub(crate) fn is_live(dir: &Path) -> bool {
    files::open(&dir.join(JOURNAL)).is_ok_and(|file| file.try_lock_shared().is_err())
}

/// A run's head, and how far the run has come.
pub(super) fn read_state(dir: &Path, key: Option<&PublicKey>) -> Result<(Head, State)> {
    // The lock comes first: a run that ends in between then counts as running.
    let was_live = is_live(dir);
    let head = read_head(dir, key)?;
    let state = if was_live { State::Running } else { idle_state(&head) };
    Ok((head, state))
}

fn idle_state(head: &Head) -> State {
    if head.finished { State::Finished } else { State::Interrupted }
}
