//! What a Docker engine does with a session.

use std::sync::PoisonError;
use std::time::Duration;

use super::{PausedSession, Session, lock};
use crate::error::Context;
use crate::sandbox::process::{Launch, NotStarted, Process};
use crate::sandbox::{Channel, PersistentSandbox};
use crate::{Error, Result};

/// How long a command waits for the end of a commit.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Session {
    pub(crate) fn sandbox(&self) -> &PersistentSandbox {
        &self.sandbox
    }

    /// Starts a command, and does not wait for its end.
    pub(crate) fn spawn(&self, launch: &Launch) -> Result<Process, NotStarted> {
        let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
        let waited =
            self.resumed.wait_timeout_while(lock(&self.pauses), LONGEST_PAUSE, |count| *count > 0);
        let (pauses, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if *pauses > 0 {
            return Err(Error::refused("the container is paused").into());
        }
        self.sandbox.admit(theirs.0)?;
        Process::start(&self.sandbox, ours, launch)
    }

    /// Stops every process until [`Self::resume`].
    pub(crate) fn suspend(&self) -> Result<()> {
        let mut paused = self.pause_all()?;
        paused.still = None;
        std::mem::forget(paused);
        Ok(())
    }

    /// Call it once for each [`Self::suspend`].
    pub(crate) fn resume(&self) {
        drop(PausedSession { session: self, still: None, _containers: None });
    }
}
