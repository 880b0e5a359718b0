//! Where a build's progress and its commands' output go.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, PoisonError};

use crate::sandbox::Output;
use crate::text::printable;

const LONGEST_LINE: usize = 16 << 10;

#[derive(Clone)]
pub(super) struct Log {
    out: Arc<Mutex<Box<dyn Write + Send>>>,
    warned: Arc<Mutex<BTreeSet<String>>>,
}

impl Log {
    pub(super) fn new(output: Output) -> Self {
        let out: Box<dyn Write + Send> = match output {
            Output::Capture => Box::new(io::sink()),
            Output::Inherit => Box::new(io::stderr()),
            Output::Writer(writer) => writer,
        };
        Self { out: Arc::new(Mutex::new(out)), warned: Arc::default() }
    }

    pub(super) fn line(&self, text: impl Display) {
        let mut out = self.out.lock().unwrap_or_else(PoisonError::into_inner);
        // A build goes on when nobody reads.
        _ = out.write_all(format!("{text}\n").as_bytes()).and_then(|()| out.flush());
    }

    /// Every `RUN` has the same policy, and so the same warnings. Each is given once.
    pub(super) fn warn(&self, warning: &str) {
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.into()) {
            self.line(format_args!("warning: {}", printable(warning)));
        }
    }

    /// For one stream of a command.
    pub(super) fn output(&self) -> Output {
        Output::to(Indented { log: self.clone(), pending: Vec::new() })
    }
}

/// Passes on whole lines, indented and printable, so that none can pass for Coldroom's own.
struct Indented {
    log: Log,
    pending: Vec<u8>,
}

impl Indented {
    fn end_line(&mut self) {
        // A progress bar rewrites its line, of which the last version counts.
        let mut versions = self.pending.rsplit(|&byte| byte == b'\r');
        let line = versions.find(|version| !version.is_empty()).unwrap_or_default();
        let cells = line
            .split(|&byte| byte == b'\t')
            .map(|cell| printable(std::ffi::OsStr::from_bytes(cell)));
        self.log.line(format_args!("    {}", cells.collect::<Vec<_>>().join("\t")));
        self.pending.clear();
    }
}

impl Write for Indented {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.pending.extend(part.strip_suffix(b"\n").unwrap_or(part));
            if part.ends_with(b"\n") || self.pending.len() > LONGEST_LINE {
                self.end_line();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Indented {
    fn drop(&mut self) {
        if !self.pending.is_empty() {
            self.end_line();
        }
    }
}
