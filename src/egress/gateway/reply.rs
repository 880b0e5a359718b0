//! Reads a reply as it passes, for its usage, its tool calls and for how it ended.

use bytes::{Bytes, BytesMut};
use serde_json::Value;

use super::protocol::{self, Progress};
use super::tool_calls::ToolCalls;
use super::{Protocol, Usage};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Framing {
    /// Server-sent events.
    Events,
    /// One JSON document.
    Document,
}

pub(super) struct Reply {
    protocol: Protocol,
    framing: Framing,
    /// The unfinished event of a stream, or the document so far.
    pending: BytesMut,
    /// Where the unfinished line starts in `pending`.
    line_start: usize,
    pub(super) usage: Usage,
    pub(super) calls: ToolCalls,
    pub(super) progress: Progress,
    /// The event that reported a failure.
    pub(super) error: Option<String>,
}

impl Reply {
    pub(super) fn new(protocol: Protocol, framing: Framing) -> Self {
        Self {
            protocol,
            framing,
            pending: BytesMut::new(),
            line_start: 0,
            usage: Usage::default(),
            calls: ToolCalls::default(),
            progress: Progress::Partial,
            error: None,
        }
    }

    /// Takes a piece of the body, and gives the events that it completes.
    pub(super) fn feed(&mut self, piece: &[u8]) -> Bytes {
        if self.framing == Framing::Document {
            self.pending.extend_from_slice(piece);
            return Bytes::new();
        }
        let mut complete = 0;
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            self.pending.extend_from_slice(part);
            if part.ends_with(b"\n") {
                let start = std::mem::replace(&mut self.line_start, self.pending.len());
                if self.pending[start..].trim_ascii().is_empty() {
                    self.event_text(&data(&self.pending[complete..]));
                    complete = self.pending.len();
                }
            }
        }
        self.line_start -= complete;
        self.pending.split_to(complete).freeze()
    }

    /// Takes the clean end of the body, and gives what was still held.
    pub(super) fn finish(&mut self) -> Bytes {
        let rest = self.pending.split().freeze();
        if self.framing == Framing::Events {
            self.event_text(&data(&rest));
        } else if let Ok(document) = serde_json::from_slice(&rest) {
            match document {
                // Gemini's stream, when it is not asked for as events.
                Value::Array(events) => events.iter().for_each(|event| self.event(event)),
                whole => self.event(&whole),
            }
            self.progress = Progress::Ended;
        }
        self.calls.finish_all();
        rest
    }

    /// How many bytes are held in memory.
    pub(super) fn held(&self) -> usize {
        self.pending.len()
    }

    fn event_text(&mut self, data: &[u8]) {
        if self.protocol == Protocol::Chat && data.trim_ascii() == b"[DONE]" {
            self.progress = Progress::Ended;
        } else if let Ok(event) = serde_json::from_slice(data) {
            self.event(&event);
        }
    }

    fn event(&mut self, event: &Value) {
        self.usage = self.usage.combine(self.protocol.usage(event), u64::max);
        self.calls.read(self.protocol, event);
        self.progress = self.progress.max(self.protocol.progress(event));
        if self.error.is_none() && protocol::is_error(event) {
            self.error = Some(event.to_string());
        }
    }
}

/// The `data` lines of one event, joined.
fn data(event: &[u8]) -> Vec<u8> {
    let event = event.strip_prefix("\u{feff}".as_bytes()).unwrap_or(event);
    let lines = event.split_inclusive(|&byte| byte == b'\n');
    lines.filter_map(|line| line.strip_prefix(b"data:")).collect::<Vec<_>>().concat()
}
