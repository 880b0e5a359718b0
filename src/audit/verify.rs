//! Checks a run's records against its signed head, and names what was changed.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::envelope::Envelope;
use super::files::{self, Digests, LARGEST_RECORD};
use super::journal::{self, Entry, FILE, HEAD, HEAD_TYPE, Head, State};
use super::{PublicKey, corrupt, digest, log};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// A run that is as it was signed.
#[derive(Debug, Serialize)]
pub(crate) struct Intact {
    pub(crate) run: String,
    pub(crate) state: State,
    pub(crate) records: usize,
    pub(crate) files: usize,
}

/// Verifies the run in `dir`. A mismatch is an error of the kind `Corrupt`.
pub(crate) fn run(dir: &Path, key: &PublicKey) -> Result<Intact> {
    let chain = Chain::read(dir, Some(key), journal::is_live(dir))?;
    let (files, _) = chain.check_files()?;
    Ok(Intact { run: chain.head.run, state: chain.state, records: chain.head.records, files })
}

/// How far a run has come, by its head alone.
pub(crate) fn state(dir: &Path) -> Result<State> {
    let is_live = journal::is_live(dir);
    Ok(state_of(&read_head(dir, None)?, is_live))
}

fn state_of(head: &Head, is_live: bool) -> State {
    match (is_live, head.finished) {
        (true, _) => State::Running,
        (false, true) => State::Finished,
        (false, false) => State::Interrupted,
    }
}

/// A journal whose lines are those that its head counts.
pub(super) struct Chain<'a> {
    dir: &'a Path,
    pub(super) head: Head,
    pub(super) state: State,
    text: Vec<u8>,
}

impl<'a> Chain<'a> {
    pub(super) fn read(dir: &'a Path, key: Option<&PublicKey>, is_live: bool) -> Result<Self> {
        // The head comes first: a live journal only grows past it.
        let head = read_head(dir, key)?;
        let state = state_of(&head, is_live);
        Self::of(dir, head, state, read(dir, FILE)?)
    }

    pub(super) fn of(dir: &'a Path, head: Head, state: State, text: Vec<u8>) -> Result<Self> {
        let chain = Self { dir, head, state, text };
        chain.check_lines()?;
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
        entries.collect::<Result<_, _>>().cannot_at("read a record of", self.dir.join(FILE))
    }

    /// Goes back from the head, where trust starts, so that the record at fault is known exactly.
    fn check_lines(&self) -> Result<()> {
        let records = self.head.records;
        let mut expected = self.head.digest.clone();
        let lines: Vec<&[u8]> = self.lines().take(records.saturating_add(2)).collect();
        let parse = |line: &[u8]| serde_json::from_slice::<Entry<IgnoredAny>>(line);
        let fault =
            |seq, what: &str| corrupt(format!("record {seq} of {records} in {FILE} {what}"));
        let mut last_place = None;
        for seq in (1..=records).rev() {
            let is_it = |line: &&[u8]| digest(line) == expected;
            let place = match lines.get(seq - 1).is_some_and(is_it) {
                true => Some(seq - 1),
                false => lines.iter().position(is_it),
            };
            let Some(place) = place else {
                let is_torn =
                    lines.get(seq - 1).is_some_and(|line| parse(line).is_err_and(|e| e.is_eof()));
                let claims = |line: &&[u8]| parse(line).is_ok_and(|entry| entry.seq == seq);
                return Err(match (is_torn, lines.len() < records && !lines.iter().any(claims)) {
                    (true, _) => fault(seq, "is cut off"),
                    (_, true) => fault(seq, "is missing"),
                    _ => fault(seq, "was edited"),
                });
            };
            if last_place.is_some_and(|later| place > later) {
                return Err(fault(seq, &format!("is out of order, on line {}", place + 1)));
            }
            last_place = Some(place);
            expected = parse(lines[place]).cannot_at("read", self.dir.join(FILE))?.prev;
        }
        // Every record is there and in order, so any other line was put in.
        let is_foreign = |(place, line): (usize, &&[u8])| {
            let next = lines.get(place + 1).filter(|_| place + 1 < records);
            let expected =
                next.map_or(Some(self.head.digest.clone()), |n| Some(parse(n).ok()?.prev));
            expected != Some(digest(line))
        };
        let allowed = match self.state {
            State::Running => usize::MAX,
            State::Interrupted => records + 1,
            State::Finished => records,
        };
        if lines.len() > allowed || lines.iter().take(records).enumerate().any(is_foreign) {
            let misplaced =
                |(place, line): (usize, &&[u8])| parse(line).map_or(true, |e| e.seq != place + 1);
            let line = lines.iter().enumerate().position(misplaced).unwrap_or(records) + 1;
            return Err(corrupt(format!("line {line} of {FILE} was added: it is not signed")));
        }
        Ok(())
    }

    /// Checks all that the records bind. Gives the number of files, and of the log's bytes.
    pub(super) fn check_files(&self) -> Result<(usize, u64)> {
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
        Ok((count, self.check_log(&entries)?))
    }

    fn check_log(&self, entries: &[Entry<IgnoredAny>]) -> Result<u64> {
        let name = log::FILE;
        let mut length = 0;
        let log = files::open(&self.dir.join(name)).map_err(|cause| unreadable(name, cause))?;
        let next = |bytes| -> Result<Vec<u8>> {
            let mut stretch = Vec::new();
            (&log)
                .take(bytes)
                .read_to_end(&mut stretch)
                .map_err(|cause| unreadable(name, cause))?;
            Ok(stretch)
        };
        for (seq, stretch) in entries.iter().filter_map(|e| Some((e.seq, e.log.as_ref()?))) {
            if digest(next(stretch.bytes)?) != stretch.digest {
                return Err(corrupt(format!("{name} was changed after record {seq}")));
            }
            length += stretch.bytes;
        }
        if self.state == State::Finished && !next(1)?.is_empty() {
            return Err(corrupt(format!("{name} was added to after the run finished")));
        }
        Ok(length)
    }
}

fn read_head(dir: &Path, key: Option<&PublicKey>) -> Result<Head> {
    if !dir.join(HEAD).exists() && !dir.join(FILE).exists() {
        return Err(Error::invalid(format!("{} is not a run: it has no {FILE}", printable(dir))));
    }
    let bytes = read(dir, HEAD)?;
    let envelope = Envelope::parse(&bytes, HEAD)?;
    let payload = envelope.open(HEAD_TYPE, key, HEAD)?;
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
        std::io::ErrorKind::NotFound => corrupt(format!("{name} is missing")),
        std::io::ErrorKind::PermissionDenied => {
            Error::failed(format!("cannot read {name}: {cause}"))
        }
        _ => corrupt(format!("cannot read {name}: {cause}")),
    }
}
