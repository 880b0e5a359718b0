//! The last output of a container, on disk: a file that grows, and the one before it.
//!
//! An entry is a line or part of one: its stream, whether it starts a line, its time in nanoseconds,
//! its length, and its bytes.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::docker::{lock, since_epoch};
use crate::sandbox::process::Stream;

const LARGEST_FILE: u64 = 16 << 20;
const HEAD: usize = 14;

pub(in crate::docker) struct Log {
    directory: PathBuf,
    writer: Mutex<Writer>,
    grown: Condvar,
}

#[derive(Default)]
struct Writer {
    /// While the container runs.
    file: Option<File>,
    end: Cursor,
    /// For each stream.
    is_within_line: [bool; 2],
}

/// A place in a log. The default is its start.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(in crate::docker) struct Cursor {
    file: u64,
    offset: u64,
}

pub(in crate::docker) struct Entry {
    pub(in crate::docker) stream: Stream,
    pub(in crate::docker) starts_line: bool,
    pub(in crate::docker) time: SystemTime,
    pub(in crate::docker) bytes: Vec<u8>,
}

impl Log {
    pub(super) fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), writer: Mutex::default(), grown: Condvar::new() }
    }

    fn path(&self, file: u64) -> PathBuf {
        self.directory.join(format!("log-{file}"))
    }

    /// If the disk is full, the container goes on and the log has a gap.
    pub(super) fn add(&self, stream: Stream, bytes: &[u8]) {
        let mut writer = lock(&self.writer);
        let time = since_epoch(SystemTime::now()).as_nanos() as u64;
        let mut entries = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let was_within = std::mem::replace(
                &mut writer.is_within_line[stream as usize],
                !line.ends_with(b"\n"),
            );
            entries.extend([stream as u8, u8::from(!was_within)]);
            entries.extend(time.to_ne_bytes());
            entries.extend((line.len() as u32).to_ne_bytes());
            entries.extend(line);
        }
        if writer.end.offset >= LARGEST_FILE {
            if let Some(oldest) = writer.end.file.checked_sub(1) {
                _ = fs::remove_file(self.path(oldest));
            }
            writer.file = None;
            writer.end = Cursor { file: writer.end.file + 1, offset: 0 };
        }
        if let Err(error) = self.append(&mut writer, &entries) {
            tracing::debug!(%error, "a container's output is not logged");
        }
        self.grown.notify_all();
    }

    fn append(&self, writer: &mut Writer, entries: &[u8]) -> io::Result<()> {
        let mut file = match writer.file.take() {
            Some(file) => file,
            None => File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(self.path(writer.end.file))?,
        };
        file.seek(SeekFrom::Start(writer.end.offset))?;
        file.write_all(entries)?;
        writer.end.offset += entries.len() as u64;
        writer.file = Some(file);
        Ok(())
    }

    /// At the end of a run.
    pub(super) fn rest(&self) {
        lock(&self.writer).file = None;
        self.grown.notify_all();
    }

    pub(in crate::docker) fn end(&self) -> Cursor {
        lock(&self.writer).end
    }

    /// Returns when there may be more after `cursor`, or the run may have ended.
    pub(in crate::docker) fn wait(&self, cursor: Cursor, patience: Duration) {
        let writer = lock(&self.writer);
        if writer.end == cursor {
            drop(self.grown.wait_timeout(writer, patience).unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Gives `hear` the entries from `cursor` to `end`, as far as they are still kept.
    pub(in crate::docker) fn read(
        &self,
        cursor: &mut Cursor,
        end: Cursor,
        hear: &mut dyn FnMut(Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        let from = std::mem::replace(cursor, end);
        for number in from.file.max(end.file.saturating_sub(1))..=end.file {
            let Ok(mut file) = File::open(self.path(number)) else { continue };
            let start = if number == from.file { from.offset } else { 0 };
            let length =
                if number == end.file { end.offset.saturating_sub(start) } else { u64::MAX };
            file.seek(SeekFrom::Start(start))?;
            let mut entries = BufReader::new(file.take(length));
            while let Ok(entry) = Entry::read(&mut entries) {
                hear(entry)?;
            }
        }
        Ok(())
    }
}

impl Entry {
    fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut head = [0; HEAD];
        from.read_exact(&mut head)?;
        let [stream, starts_line, time @ .., a, b, c, d] = head;
        let mut bytes = Vec::new();
        from.take(u32::from_ne_bytes([a, b, c, d]).into()).read_to_end(&mut bytes)?;
        Ok(Self {
            stream: if stream == Stream::Stdout as u8 { Stream::Stdout } else { Stream::Stderr },
            starts_line: starts_line == 1,
            time: SystemTime::UNIX_EPOCH + Duration::from_nanos(u64::from_ne_bytes(time)),
            bytes,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_end_in_two_files() {
        let directory = tempfile::tempdir().unwrap();
        let log = Log::new(directory.path());
        let line = |number: u32| format!("{number:032767}\n");
        (0..1200).for_each(|number| log.add(Stream::Stdout, line(number).as_bytes()));
        let mut kept = Vec::new();
        let mut keep = |entry: Entry| {
            kept.push(String::from_utf8(entry.bytes).unwrap());
            Ok(())
        };
        log.read(&mut Cursor::default(), log.end(), &mut keep).unwrap();
        assert_eq!(kept, (512..1200).map(line).collect::<Vec<_>>());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    }
}
