//! Carries a command's output to its log and its clients, and their input to it.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::log::{Cursor, Log};
use crate::docker::http::Line;
use crate::docker::lock;
use crate::docker::refusal::{Answer, Refusal};
use crate::sandbox::process::{Process, Stream};

const USUAL_DETACH_KEYS: &str = "ctrl-p,ctrl-q";
const MOST_DETACH_KEYS: usize = 16;

pub(in crate::docker) struct Output {
    pub(in crate::docker) log: Option<Log>,
    listeners: Mutex<Vec<Listener>>,
    /// Held while a piece goes to the log and the listeners, so that a new one gets each piece once.
    turn: Mutex<()>,
}

/// A client that gets output.
#[derive(Clone)]
pub(in crate::docker) struct Listener {
    pub(in crate::docker) line: Arc<Line>,
    pub(in crate::docker) wants_stdout: bool,
    pub(in crate::docker) wants_stderr: bool,
    /// Without one, each piece has a head that names its stream.
    pub(in crate::docker) has_terminal: bool,
}

impl Listener {
    pub(in crate::docker) fn wants(&self, stream: Stream) -> bool {
        if stream == Stream::Stdout { self.wants_stdout } else { self.wants_stderr }
    }

    pub(in crate::docker) fn send(&self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if !self.wants(stream) {
            return Ok(());
        }
        if self.has_terminal {
            return self.line.send(bytes);
        }
        let head = [stream as u8 + 1, 0, 0, 0];
        self.line.send(&[&head, &(bytes.len() as u32).to_be_bytes(), bytes].concat())
    }
}

impl Output {
    pub(super) fn new(directory: &Path, keeps_log: bool) -> Self {
        Self {
            log: keeps_log.then(|| Log::new(directory)),
            listeners: Mutex::default(),
            turn: Mutex::default(),
        }
    }

    /// Waits for the slowest listener.
    pub(super) fn add(&self, stream: Stream, bytes: &[u8]) {
        let _turn = lock(&self.turn);
        if let Some(log) = &self.log {
            log.add(stream, bytes);
        }
        let listeners = lock(&self.listeners).clone();
        if listeners.iter().filter(|listener| listener.send(stream, bytes).is_err()).count() > 0 {
            lock(&self.listeners).retain(|listener| !listener.line.is_closed());
        }
    }

    /// From now until the end of the run, or of the next one.
    pub(in crate::docker) fn join(&self, listener: Listener) {
        let mut listeners = lock(&self.listeners);
        listeners.retain(|other| !other.line.is_closed());
        listeners.push(listener);
    }

    /// Sends the log. With `then`, which says whether the run goes on, the listener joins.
    pub(in crate::docker) fn replay(
        &self,
        listener: &Listener,
        then: &dyn Fn() -> bool,
    ) -> io::Result<()> {
        let mut cursor = Cursor::default();
        let mut catch_up = || match &self.log {
            Some(log) => log.read(&mut cursor, log.end(), &mut |entry| {
                listener.send(entry.stream, &entry.bytes)
            }),
            None => Ok(()),
        };
        catch_up()?;
        let _turn = lock(&self.turn);
        // First, so that a `close` can end the wait for this client.
        self.join(listener.clone());
        catch_up()?;
        if !then() {
            listener.line.close();
        }
        Ok(())
    }

    pub(super) fn close(&self) {
        std::mem::take(&mut *lock(&self.listeners))
            .iter()
            .for_each(|listener| listener.line.close());
        self.log.iter().for_each(Log::rest);
    }
}

/// Passes a client's input to a command. Returns false if the client typed `detach_keys`, and true
/// at the end of either side.
pub(in crate::docker) fn relay_input(line: &Line, process: &Process, detach_keys: &[u8]) -> bool {
    // What may be the start of the keys is held back.
    let mut held = 0;
    while let Some(mut typed) = line.receive() {
        let mut has_detached = false;
        if !detach_keys.is_empty() {
            let mut passed = Vec::new();
            for byte in typed {
                if byte != detach_keys[held] {
                    passed.extend(&detach_keys[..std::mem::take(&mut held)]);
                }
                if byte == detach_keys[held] {
                    held += 1
                } else {
                    passed.push(byte)
                }
                has_detached = held == detach_keys.len();
                if has_detached {
                    break;
                }
            }
            typed = passed;
        }
        // If the command takes no more, the client may still be sending.
        _ = process.write(&typed);
        if has_detached {
            line.close();
            return false;
        }
    }
    true
}

impl Listener {
    /// Reads such as `ctrl-p,ctrl-q`. Only a terminal has any.
    pub(in crate::docker) fn detach_keys(
        has_terminal: bool,
        written: Option<&str>,
    ) -> Answer<Vec<u8>> {
        let written = written.filter(|text| !text.is_empty()).unwrap_or(USUAL_DETACH_KEYS);
        let key = |name: &str| match name.as_bytes() {
            [byte] => Some(*byte),
            b"DEL" => Some(0x7f),
            [b'c', b't', b'r', b'l', b'-', byte @ (b'a'..=b'z' | b'@' | b'['..=b'_')] => {
                Some(byte & 0x1f)
            }
            _ => None,
        };
        let keys: Option<Vec<u8>> = written.split(',').map(key).collect();
        let keys = keys.filter(|keys| keys.len() <= MOST_DETACH_KEYS);
        let keys =
            keys.ok_or_else(|| Refusal::invalid(format!("invalid detach keys: {written}")))?;
        Ok(if has_terminal { keys } else { Vec::new() })
    }
}
