//! Where a command's input comes from, and where its output goes.

use std::io::Write;

use schemars::JsonSchema;
use serde::Serialize;

/// A command's standard input.
#[derive(Default)]
#[non_exhaustive]
pub enum Input {
    /// Nothing.
    #[default]
    Null,
    /// This program's own. What the command leaves unread of a file or a pipe stays unread.
    Inherit,
    /// These bytes.
    Bytes(Vec<u8>),
    /// A regular file, from its position on.
    File(std::fs::File),
}

/// What becomes of a command's standard output or error.
#[derive(Default)]
#[non_exhaustive]
pub enum Output {
    /// It is kept in the report, up to the policy's `max_output` or else 16 MiB.
    #[default]
    Capture,
    /// It goes to this program's own.
    Inherit,
    /// It goes to a writer as it comes. If the writer fails, the command's pipe is closed.
    Writer(Box<dyn Write + Send>),
}

impl Output {
    /// Sends the stream to `writer`.
    pub fn to(writer: impl Write + Send + 'static) -> Self {
        Self::Writer(Box::new(writer))
    }
}

/// What came out of one stream.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub(crate) struct Stream {
    /// How many bytes the command wrote.
    pub(crate) bytes: u64,
    /// Whether some were dropped: past the limit, or unread at a timeout, signal or cancellation.
    pub(crate) cut: bool,
    /// Whether Coldroom stopped waiting for the reader.
    #[serde(skip)]
    pub(crate) abandoned: bool,
    #[serde(skip)]
    pub(crate) captured: Vec<u8>,
    /// `sha256:HEX` of all the bytes, for a Tester.
    #[serde(skip)]
    pub(crate) digest: Option<String>,
}

#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) stdin: Input,
    pub(crate) stdout: Output,
    pub(crate) stderr: Output,
}

impl Streams {
    pub(crate) fn inherited() -> Self {
        Self { stdin: Input::Inherit, stdout: Output::Inherit, stderr: Output::Inherit }
    }
}
