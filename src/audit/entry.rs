//! The lines of a journal, and the head that vouches for them.

use serde::{Deserialize, Serialize};

use super::Time;
use super::files::Digests;
use super::stream::Stream;
use crate::policy::{Version, words};

pub(super) const HEAD_TYPE: &str = "application/vnd.coldroom.head+json";

/// One line of a journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry<R> {
    pub(super) version: Version,
    /// The line's number, from 1.
    pub(crate) seq: usize,
    pub(crate) time: Time,
    /// Since the writer's last record, by a clock that cannot step. 0.1.0 did not write it.
    #[serde(default)]
    pub(crate) after_ms: Option<u64>,
    pub(super) prev: String,
    pub(crate) record: R,
    /// The files that this record binds, named from the run's folder.
    #[serde(default, skip_serializing_if = "Digests::is_empty")]
    pub(crate) files: Digests,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) log: Option<LogSegment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) timeline: Option<LogSegment>,
}

impl<R> Entry<R> {
    pub(super) fn segment_of(&self, stream: Stream) -> Option<&LogSegment> {
        match stream {
            Stream::Violations => self.log.as_ref(),
            Stream::Timeline => self.timeline.as_ref(),
        }
    }
}

/// What the log of violations, or the timeline, gained since the line before.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct LogSegment {
    pub(super) bytes: u64,
    pub(super) digest: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) version: Version,
    pub(super) run: String,
    pub(super) records: usize,
    /// The digest of the last line, or of the run's name while there is none.
    pub(super) digest: String,
    pub(super) finished: bool,
}

words! {
    /// How far a run has come.
    pub(crate) enum State {
        Running = "running",
        Interrupted = "interrupted",
        Finished = "finished",
    }
}
