//! Keeps what a command prints, while the command runs.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::Result;
use crate::error::Context;
use crate::sandbox::Output;

/// A value that a sandbox's relay or the gateway changes from a thread of its own.
#[derive(Debug, Default)]
pub(super) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// A stream that goes to a function.
pub(super) fn output_to(on_bytes: impl FnMut(&[u8]) -> io::Result<()> + Send + 'static) -> Output {
    struct FnWriter<F>(F);

    impl<F: FnMut(&[u8]) -> io::Result<()>> Write for FnWriter<F> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0(bytes).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    Output::to(FnWriter(on_bytes))
}

/// The start of a stream, in a file.
pub(super) struct Transcript {
    file: File,
    /// `None` once the stream has been cut.
    room: Option<usize>,
}

impl Transcript {
    pub(super) fn create(path: &Path, room: usize) -> Result<Shared<Self>> {
        let file = File::create(path).cannot_at("create", path)?;
        Ok(Shared::new(Self { file, room: Some(room) }))
    }

    pub(super) fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(room) = self.room else { return Ok(()) };
        self.file.write_all(&bytes[..bytes.len().min(room)])?;
        self.room = room.checked_sub(bytes.len());
        if self.room.is_none() {
            self.file.write_all(b"\n[coldroom: the rest is past the limit, and was not kept]\n")?;
        }
        Ok(())
    }
}

/// The end of a stream of errors, which usually names the cause.
#[derive(Debug, Default)]
pub(super) struct Tail(Vec<u8>);

impl Tail {
    /// Room for a stack trace after the cause.
    const LENGTH: usize = 8 << 10;
    const QUOTED: usize = 600;

    pub(super) fn keep(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(Self::LENGTH));
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }

    /// `cause`, and then the last words.
    pub(super) fn after(&self, cause: impl std::fmt::Display) -> String {
        let text = String::from_utf8_lossy(&self.0[self.0.len().saturating_sub(Self::QUOTED)..]);
        match Vec::from_iter(text.split_whitespace()).join(" ") {
            words if words.is_empty() => cause.to_string(),
            words => format!("{cause}: {words}"),
        }
    }
}
