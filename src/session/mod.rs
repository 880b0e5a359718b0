//! Sandboxes that stay up for many commands: in this program, or under a supervisor by name.

mod asynchronous;
mod exec;
pub(crate) mod named;
mod protocol;
pub(crate) mod supervisor;
pub(crate) mod transfer;

use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::exec::{Exec, Finished};
use crate::audit::Recorder;
use crate::error::Context;
use crate::policy::Policy;
use crate::qa::{Qa, Trial};
use crate::sandbox::report::Entered;
use crate::sandbox::{Channel, Outcome, Prepared, Purpose, Report, Sandbox, Standing};
use crate::store::{Candidate, Store};
use crate::{Error, Result};

/// A Tester's receipt lists every command, so it takes no more than this.
const MOST_TESTED: usize = 10_000;

/// A sandbox that stays up. Files in its HOME and /tmp, and processes that a command leaves, last
/// until it is stopped or dropped. Several threads may run commands in it at once.
///
/// ```no_run
/// use coldroom::{Exec, Role, Sandbox};
///
/// let session = Sandbox::new(Role::Developer, "my-app").start()?;
/// session.exec(Exec::new(["sh", "-c", "echo kept > /tmp/note"]))?;
/// assert_eq!(session.exec(Exec::new(["cat", "/tmp/note"]))?.stdout(), b"kept\n");
/// let report = session.stop()?;
/// # Ok::<(), coldroom::Error>(())
/// ```
pub struct Session {
    // First, so that the sandbox has gone before the folders that it has mounted.
    standing: Standing,
    blueprint: Prepared,
    policy: Policy,
    has_project: bool,
    recorder: Option<Recorder>,
    trial: Option<Trial>,
    /// A Tester's commands. One that is still running counts as killed.
    entered: Mutex<Vec<Entered>>,
    pauses: Mutex<usize>,
}

impl Sandbox {
    /// Starts the sandbox with no command. The policy's timeout applies to each that follows.
    pub fn start(mut self) -> Result<Session> {
        let (blueprint, recorder) = (self.prepare(Purpose::Run)?, self.recorder());
        let (policy, has_project) = (self.order.policy.clone(), self.has_project());
        let standing = self.order.stand(&blueprint)?;
        Ok(Session { has_project, ..Session::new(standing, blueprint, policy, recorder, None) })
    }
}

impl Qa {
    /// Starts a Tester's sandbox with no command. It passes if it is given at least one, and every
    /// one exits with 0.
    pub fn start(mut self) -> Result<Session> {
        let (recorder, policy) = (self.recorder(), self.order.policy.clone());
        let trial = self.trial()?;
        let blueprint = trial.blueprint().clone();
        Ok(Session::new(self.order.stand(&blueprint)?, blueprint, policy, recorder, Some(trial)))
    }
}

impl Session {
    fn new(
        standing: Standing,
        blueprint: Prepared,
        policy: Policy,
        recorder: Option<Recorder>,
        trial: Option<Trial>,
    ) -> Self {
        let (entered, pauses) = Default::default();
        Self { standing, blueprint, policy, has_project: true, recorder, trial, entered, pauses }
    }

    /// Runs a command to its end, under the sandbox's whole policy.
    pub fn exec(&self, exec: Exec) -> Result<Finished> {
        let exec = exec.find_user(&|lookup| self.exec(lookup))?;
        let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
        let ticket = self.admit(exec.words(), theirs.0)?;
        let finished = exec.run(&self.standing.door, &ours)?;
        self.note(ticket, finished.outcome());
        Ok(finished)
    }

    /// Freezes the workspace, with every process in the sandbox stopped meanwhile.
    pub fn freeze(&self, store: &Store) -> Result<Candidate> {
        if let Some(trial) = &self.trial {
            return Ok(trial.candidate().clone());
        }
        let selection = self.policy.selection()?;
        self.pause(true)?;
        let frozen = store.freeze_selected(&self.blueprint.workspace, &selection);
        self.pause(false)?;
        Ok(frozen?.candidate)
    }

    /// Ends everything inside. A Tester's report has the verdict and the receipt.
    pub fn stop(self) -> Result<Report> {
        let entered = std::mem::take(&mut *lock(&self.entered));
        let outcome = match entered.iter().find(|entered| !entered.outcome.success()) {
            Some(failed) => failed.outcome,
            // A Tester that tested nothing has not passed.
            None => Outcome::Exited { code: (self.trial.is_some() && entered.is_empty()).into() },
        };
        let mut report = self.standing.stop(&self.blueprint, outcome)?;
        report.commands = entered;
        match (self.trial, self.recorder) {
            (Some(trial), recorder) => trial.conclude(&mut report, recorder)?,
            (None, Some(recorder)) => report.run = recorder.finish(&report)?,
            (None, None) => {}
        }
        Ok(report)
    }

    /// Gives a command a keeper on `channel`. The ticket is for [`Self::note`].
    fn admit(&self, command: Vec<String>, channel: OwnedFd) -> Result<usize> {
        let mut entered = lock(&self.entered);
        let ticket = entered.len();
        if ticket == MOST_TESTED {
            return Err(Error::refused(format!(
                "a tester's sandbox takes at most {MOST_TESTED} commands"
            )));
        }
        self.standing.admit(channel)?;
        if self.trial.is_some() {
            entered.push(Entered { command, outcome: Outcome::Signaled { signal: libc::SIGKILL } });
        }
        Ok(ticket)
    }

    fn note(&self, ticket: usize, outcome: Outcome) {
        lock(&self.entered)
            .get_mut(ticket)
            .into_iter()
            .for_each(|entered| entered.outcome = outcome);
    }

    /// Pauses nest: the sandbox goes on when the last one ends.
    fn pause(&self, paused: bool) -> Result<()> {
        if paused && !self.has_project {
            return Err(Error::invalid("this sandbox has no project to freeze"));
        }
        let mut pauses = lock(&self.pauses);
        *pauses = if paused { *pauses + 1 } else { pauses.saturating_sub(1) };
        self.standing.pause(*pauses > 0)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
