//! The record of a command that Coldroom ran itself.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::excerpt;
use crate::exit_code;
use crate::sandbox::{Outcome, Report, Verdict};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CommandRun {
    pub run: String,
    #[serde(flatten)]
    pub status: CommandStatus,
    pub duration_ms: u64,
    /// The end of a failing command's output. The step's log has all of it.
    pub output: String,
}

impl CommandRun {
    pub(crate) fn passed(&self) -> bool {
        self.status.exit_code() == exit_code::SUCCESS
    }

    pub(crate) fn duration(&self) -> Duration {
        Duration::from_millis(self.duration_ms)
    }

    /// Such as "`make test` exited 2".
    pub(crate) fn describe(&self) -> String {
        format!("`{}` {}", excerpt::head(&self.run, 300), self.status)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredStatus", into = "StoredStatus")]
pub(crate) enum CommandStatus {
    Ended(Outcome),
    /// It changed the candidate, so its outcome means nothing.
    Void(Outcome),
    /// All that release 0.1.0 recorded.
    ExitCode(u8),
}

impl CommandStatus {
    pub(crate) fn of(report: &Report) -> Self {
        match report.verdict() {
            Some(Verdict::Void) => Self::Void(report.outcome()),
            _ => Self::Ended(report.outcome()),
        }
    }

    /// As `coldroom qa` would exit.
    pub(crate) fn exit_code(self) -> u8 {
        match self {
            Self::Ended(outcome) => outcome.exit_status(),
            Self::Void(_) => exit_code::VOID,
            Self::ExitCode(code) => code,
        }
    }
}

impl fmt::Display for CommandStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ended(Outcome::Exited { code }) => write!(f, "exited {code}"),
            Self::Ended(outcome) => outcome.fmt(f),
            Self::Void(_) => f.write_str("changed the candidate"),
            Self::ExitCode(code @ exit_code::VOID) => {
                write!(f, "changed the candidate, or exited {code}")
            }
            Self::ExitCode(exit_code::TIMEOUT) => f.write_str("timed out"),
            Self::ExitCode(code) => write!(f, "exited {code}"),
        }
    }
}

/// A status as fields of a record.
#[derive(Serialize, Deserialize)]
struct StoredStatus {
    exit: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    void: bool,
}

impl From<StoredStatus> for CommandStatus {
    fn from(stored: StoredStatus) -> Self {
        match stored.outcome {
            Some(outcome) if stored.void => Self::Void(outcome),
            Some(outcome) => Self::Ended(outcome),
            None => Self::ExitCode(stored.exit),
        }
    }
}

impl From<CommandStatus> for StoredStatus {
    fn from(status: CommandStatus) -> Self {
        let exit = status.exit_code();
        match status {
            CommandStatus::Ended(outcome) => Self { exit, outcome: Some(outcome), void: false },
            CommandStatus::Void(outcome) => Self { exit, outcome: Some(outcome), void: true },
            CommandStatus::ExitCode(_) => Self { exit, outcome: None, void: false },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn outcomes_that_share_an_exit_code_stay_apart_in_a_record() {
        for (status, exit, words) in [
            (CommandStatus::Ended(Outcome::Exited { code: 124 }), 124, "exited 124"),
            (CommandStatus::Ended(Outcome::Timeout), 124, "timed out"),
            (CommandStatus::Ended(Outcome::Exited { code: 123 }), 123, "exited 123"),
            (CommandStatus::Void(Outcome::Exited { code: 0 }), 123, "changed the candidate"),
            (CommandStatus::Ended(Outcome::Signaled { signal: 9 }), 137, "was killed by signal 9"),
            (CommandStatus::Ended(Outcome::OutOfMemory), 137, "ran out of memory"),
        ] {
            let stored =
                json!(CommandRun { run: "x".into(), status, duration_ms: 1, output: "".into() });
            assert_eq!(stored["exit"], exit);
            let read: CommandRun = serde_json::from_value(stored).unwrap();
            assert_eq!(read.status, status);
            assert_eq!(read.describe(), format!("`x` {words}"));
            assert!(!read.passed());
        }
    }

    #[test]
    fn a_record_with_only_an_exit_code_is_read_and_written_as_it_was() {
        for (exit, words) in [(0, "exited 0"), (123, "or exited 123"), (124, "timed out")] {
            let stored = json!({"run": "x", "exit": exit, "duration_ms": 1, "output": ""});
            let read: CommandRun = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(read.passed(), exit == 0);
            assert!(read.describe().ends_with(words));
            assert_eq!(json!(read), stored);
        }
    }
}
