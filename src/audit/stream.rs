//! The files of a run that grow line by line. Each record binds what they gained before it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sha2::{Digest, Sha256};

use super::entry::LogSegment;
use super::{files, timeline};
use crate::Result;
use crate::error::Context;
use crate::store::layout::run::{TIMELINE, VIOLATIONS};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Violations,
    Timeline,
}

impl Stream {
    pub(super) const ALL: [Self; 2] = [Self::Violations, Self::Timeline];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Violations => VIOLATIONS,
            Self::Timeline => TIMELINE,
        }
    }
}

/// Any thread may write. The file is made with the first line.
pub(super) struct StreamFile {
    stream: Stream,
    path: PathBuf,
    file: OnceLock<io::Result<File>>,
    /// The observer has nobody to tell of a failed write, so the next record fails instead.
    failure: OnceLock<String>,
}

impl StreamFile {
    pub(super) fn new(dir: &Path, stream: Stream) -> Self {
        let path = dir.join(stream.name());
        Self { stream, path, file: OnceLock::new(), failure: OnceLock::new() }
    }

    pub(super) fn write(&self, line: &[u8]) {
        let open = || {
            let file = File::options().append(true).create(true).open(&self.path)?;
            let hear = timeline::ON_BEGIN.get().filter(|_| self.stream == Stream::Timeline);
            hear.zip(self.path.parent()).inspect(|(hear, dir)| hear(dir));
            Ok(file)
        };
        // A line after one that was cut short could not be read.
        if self.failure.get().is_some() {
            return;
        }
        let written = match self.file.get_or_init(open).as_ref() {
            Ok(mut file) => file.write_all(line).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        if let Err(cause) = written {
            _ = self.failure.set(cause);
        }
    }

    /// The whole lines that follow `offset`, if there are any.
    pub(super) fn after(&self, offset: u64) -> Result<Option<LogSegment>> {
        self.failure.get().cloned().map_or(Ok(()), Err).cannot_at("write", &self.path)?;
        let read = || {
            let mut file = match files::open(&self.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && offset == 0 => {
                    return Ok(None);
                }
                file => file?,
            };
            file.seek(SeekFrom::Start(offset))?;
            let mut lines = BufReader::new(file.take(files::LARGEST_RECORD));
            let mut hasher = Sha256::new();
            let mut bytes = 0;
            let mut line = Vec::new();
            while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                hasher.update(&line);
                bytes += line.len() as u64;
                line.clear();
            }
            io::Result::Ok((bytes > 0).then(|| LogSegment { bytes, digest: files::finish(hasher) }))
        };
        read().cannot_at("read", &self.path)
    }

    /// Discards a last line that a kill cut off. The first `bound` bytes are known to be whole.
    pub(super) fn mend(&self, bound: u64) -> Result<()> {
        let whole = bound + self.after(bound)?.map_or(0, |segment| segment.bytes);
        match File::options().write(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            file => file.and_then(|file| file.set_len(whole)).cannot_at("write", &self.path),
        }
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        files::open(&self.path)?.sync_data()
    }
}
