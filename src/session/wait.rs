//! The wait of a command that has not been let into its sandbox yet.

use std::time::{Duration, Instant};

use super::finished::Finished;
use crate::sandbox::{Cancel, Ended, Limit, Outcome};

/// How often a wait looks at its timeout and its cancellation.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// The command's own timeout bounds this wait, and starts anew when the command does.
pub(super) struct Wait {
    started: Instant,
    timeout: Option<Duration>,
    cancel: Option<Cancel>,
}

impl Wait {
    pub(super) fn new(timeout: Option<Duration>, cancel: Option<Cancel>) -> Self {
        Self { started: Instant::now(), timeout, cancel }
    }

    /// How the command has ended, if it may wait no longer.
    pub(super) fn expired(&self) -> Option<Finished> {
        let mut ended = Ended::killed();
        ended.duration = self.started.elapsed();
        if self.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            ended.cancelled = true;
        } else if self.timeout.is_some_and(|timeout| ended.duration >= timeout) {
            ended.outcome = Outcome::Timeout;
            ended.hit.push(Limit::Timeout);
        } else {
            return None;
        }
        let cause = "the command never started: the sandbox was being frozen, or did not answer";
        ended.not_executed = Some(cause.into());
        Some(Finished::new(ended))
    }
}
