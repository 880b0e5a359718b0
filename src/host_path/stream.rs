//! Writes a result to standard output, or to another stream.

use std::io::{self, Write};

use crate::Result;
use crate::error::Context;

/// Lets `fill` write to `stream`. A reader that has gone wants no more, so that is no error.
pub(crate) fn write_stream(
    stream: impl Write,
    name: &str,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut writer = PipeWriter { stream, is_closed: false };
    let filled = fill(&mut writer);
    let written = filled.and_then(|()| writer.flush().cannot(&format!("write to {name}")));
    match written {
        Err(error) if writer.is_closed && error.kind() == crate::ErrorKind::Failed => Ok(()),
        written => written,
    }
}

struct PipeWriter<W> {
    stream: W,
    is_closed: bool,
}

impl<W> PipeWriter<W> {
    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl<W: Write> Write for PipeWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.stream.write(bytes);
        self.note(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.stream.flush();
        self.note(flushed)
    }
}
