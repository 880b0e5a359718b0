//! The account of one command in a sandbox that stays up.

use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::sandbox::report::StreamSize;
use crate::sandbox::{Ended, Limit, Outcome};

/// How one command of a session ended. Serialised, it is what `coldroom exec --report` writes.
#[derive(Debug)]
pub struct Finished {
    pub(super) ended: Ended,
    warnings: Vec<String>,
}

impl Finished {
    pub(super) fn new(ended: Ended) -> Self {
        Self { warnings: ended.warnings(), ended }
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// How it ended.
    pub fn outcome(&self) -> Outcome {
        self.ended.outcome
    }

    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        self.ended.outcome.success()
    }

    /// Whether a [`Cancel`](crate::Cancel) ended it. The outcome is then that of a SIGKILL.
    pub fn was_cancelled(&self) -> bool {
        self.ended.cancelled
    }

    /// Its standard output, if that was captured.
    pub fn stdout(&self) -> &[u8] {
        &self.ended.streams[0].captured
    }

    /// Its standard error, if that was captured.
    pub fn stderr(&self) -> &[u8] {
        &self.ended.streams[1].captured
    }

    /// The limits that were reached while it ran. Commands that run at once share those of memory,
    /// processes and CPU.
    pub fn limits_hit(&self) -> &[Limit] {
        &self.ended.hit
    }

    /// Whether the program started. If not, the outcome is Coldroom's, and a warning says why.
    pub fn was_executed(&self) -> bool {
        self.ended.not_executed.is_none()
    }

    /// How long it ran.
    pub fn duration(&self) -> Duration {
        self.ended.duration
    }

    /// How much it wrote to standard output.
    pub fn stdout_size(&self) -> StreamSize {
        StreamSize::of(&self.ended.streams[0])
    }

    /// How much it wrote to standard error.
    pub fn stderr_size(&self) -> StreamSize {
        StreamSize::of(&self.ended.streams[1])
    }

    /// What the user should know, such as why the program could not be executed.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Serialize for Finished {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let [stdout, stderr] = &self.ended.streams;
        let document = serde_json::json!({
            "version": 1,
            "outcome": self.outcome(),
            "cancelled": self.was_cancelled(),
            "executed": self.was_executed(),
            "duration_ms": self.duration().as_millis() as u64,
            "limits_hit": self.limits_hit(),
            "warnings": self.warnings,
            "stdout": stdout,
            "stderr": stderr,
        });
        document.serialize(to)
    }
}
