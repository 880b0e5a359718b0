//! When to ask again, and when to ask the next endpoint.

use std::thread;
use std::time::Duration;

use super::endpoint::Endpoint;
use crate::{Error, Result};

/// Failures in a row that end a pull.
const TRIES: u32 = 6;
/// Those of a mirror, or of a host that has never answered.
const FEW_TRIES: u32 = 2;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(super) enum Fault {
    /// Another try may work.
    Passing {
        error: Error,
        retry_after: Option<Duration>,
    },
    Final(Error),
}

impl Fault {
    pub(super) fn passing(error: Error) -> Self {
        Self::Passing { error, retry_after: None }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

/// The tries for one manifest or blob.
pub(super) struct Tries<'a> {
    endpoints: &'a [Endpoint],
    failures: u32,
    /// Why each endpoint before the current one was given up.
    given_up: Vec<Error>,
}

impl<'a> Tries<'a> {
    /// There is at least one endpoint.
    pub(super) fn new(endpoints: &'a [Endpoint]) -> Self {
        Self { endpoints, failures: 0, given_up: Vec::new() }
    }

    pub(super) fn passed_over(&self) -> usize {
        self.given_up.len()
    }

    pub(super) fn endpoint(&self) -> &'a Endpoint {
        &self.endpoints[self.passed_over()]
    }

    pub(super) fn run<T>(&mut self, step: impl Fn(&Endpoint) -> Result<T, Fault>) -> Result<T> {
        loop {
            match step(self.endpoint()) {
                Ok(done) => return Ok(done),
                Err(fault) => self.recover(fault)?,
            }
        }
    }

    /// New bytes have arrived, so earlier failures no longer count.
    pub(super) fn note_progress(&mut self) {
        self.failures = 0;
    }

    /// Waits or moves to the next endpoint. An error means that nothing is left to try.
    pub(super) fn recover(&mut self, fault: Fault) -> Result<()> {
        let is_last = self.passed_over() + 1 == self.endpoints.len();
        let most = if is_last && self.endpoint().has_answered() { TRIES } else { FEW_TRIES };
        self.failures += 1;
        let error = match fault {
            Fault::Final(error) => error,
            Fault::Passing { error, retry_after: Some(wait) } if wait > LONGEST_WAIT => {
                let wait = humantime::format_duration(wait);
                Error::failed(format!("{}, and asks for a wait of {wait}", error.message()))
                    .with_help("pull later, log in for a higher limit, or set up a mirror")
            }
            Fault::Passing { error, .. } if self.failures >= most => {
                Error::failed(format!("{}, on the last of {most} tries", error.message()))
            }
            Fault::Passing { error, retry_after } => {
                // Pulls that failed together should not come back together.
                let share = 0.5 + fastrand::f64() / 2.0;
                let backoff = FIRST_WAIT.mul_f64(share) * (1 << (self.failures - 1));
                let wait = backoff.max(retry_after.unwrap_or_default());
                tracing::warn!(%error, ?wait, "trying again");
                thread::sleep(wait);
                return Ok(());
            }
        };
        if is_last {
            return Err(self.with_mirrors_errors(error));
        }
        tracing::warn!(%error, "passing over a mirror");
        self.given_up.push(error);
        self.failures = 0;
        Ok(())
    }

    fn with_mirrors_errors(&self, error: Error) -> Error {
        if self.given_up.is_empty() {
            return error;
        }
        let earlier = Vec::from_iter(self.given_up.iter().map(Error::message)).join("; ");
        let whole = Error::new(error.kind(), format!("{} (mirrors: {earlier})", error.message()));
        match error.help() {
            Some(help) => whole.with_help(help),
            None => whole,
        }
    }
}
