//! Sandboxes that stay up for many commands: in this program, or under a supervisor by name.

pub(crate) mod agent;
mod asynchronous;
#[cfg(feature = "cli")]
mod container;
pub(crate) mod door;
mod exec;
mod files;
mod finished;
pub(crate) mod freeze;
#[cfg(feature = "cli")]
pub(crate) mod lingering;
pub(crate) mod named;
mod protocol;
pub(crate) mod reach;
#[cfg(feature = "images")]
mod snapshot;
#[cfg(feature = "cli")]
pub(crate) mod supervisor;
pub(crate) mod transfer;
mod unused;
mod wait;

use std::os::fd::OwnedFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub use self::exec::Exec;
pub use self::finished::Finished;
use self::freeze::Paused;
#[cfg(feature = "images")]
pub use self::snapshot::Snapshot;
use crate::audit::Recorder;
use crate::error::Context;
use crate::policy::Policy;
use crate::qa::{Qa, RunningTest};
use crate::sandbox::report::{CommandReport, PublishedPort};
use crate::sandbox::{
    Channel, Hold, LateGrant, Outcome, Pause, PersistentSandbox, PreparedSandbox, Purpose, Report,
    Sandbox, Threads,
};
use crate::store::{Candidate, Store};
use crate::{Error, ErrorKind, Result};

/// A Tester's receipt lists every command, so it takes no more than this.
const MOST_TESTER_COMMANDS: usize = 10_000;

/// A sandbox that stays up. Files in its HOME and /tmp, and processes that a command leaves, last
/// until it is stopped or dropped. Several threads may run commands in it at once.
///
/// ```
/// use coldroom::{Exec, Role, Sandbox};
///
/// # let project = tempfile::tempdir()?;
/// let session = Sandbox::new(Role::Developer, project.path()).start()?;
/// session.exec(Exec::new(["sh", "-c", "echo kept > /tmp/note"]))?;
/// assert_eq!(session.exec(Exec::new(["cat", "/tmp/note"]))?.stdout(), b"kept\n");
/// session.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    // First, so that the sandbox has gone before the folders that it has mounted.
    sandbox: PersistentSandbox,
    blueprint: PreparedSandbox,
    policy: Policy,
    has_project: bool,
    published: Vec<PublishedPort>,
    /// A Tester's.
    candidate: Option<Candidate>,
    /// The stop takes it.
    conclusion: Mutex<Option<Conclusion>>,
    /// A Tester's commands. One that is still running counts as killed.
    commands: Mutex<Vec<CommandReport>>,
    /// How many freezes and snapshots are under way. It is locked while a command is admitted, so that a pause
    /// finds that command's subreaper there.
    pauses: Mutex<usize>,
    /// Shared by those: the sandbox goes on when the last one ends.
    pause: Mutex<Option<Pause>>,
    resumed: Condvar,
    #[cfg(feature = "images")]
    snapshots: snapshot::Snapshots,
}

/// What completes the report, once the sandbox has ended.
struct Conclusion {
    recorder: Option<Recorder>,
    test: Option<RunningTest>,
}

impl Sandbox {
    /// Starts the sandbox with no command. The policy's timeout applies to each that follows.
    pub fn start(mut self) -> Result<Session> {
        self.invocation.spec.warnings = unused::by_sandbox(&self);
        let blueprint = self.prepare(Purpose::Run)?;
        let recorder = self.recorder();
        let policy = self.invocation.spec.policy.clone();
        let has_project = self.has_project();
        #[cfg(feature = "images")]
        let snapshots = snapshot::Snapshots::new(self.invocation.spec.store.as_deref());
        let sandbox = self.invocation.start(&blueprint)?;
        Ok(Session {
            has_project,
            #[cfg(feature = "images")]
            snapshots,
            ..Session::new(sandbox, blueprint, policy, recorder, None)
        })
    }
}

impl Qa {
    /// Starts a Tester's sandbox with no command. It passes if it is given at least one, and every
    /// one exits with 0.
    pub fn start(mut self) -> Result<Session> {
        self.invocation.spec = self.checked_spec()?;
        self.invocation.spec.warnings.extend(unused::by_tester(&self.invocation));
        let recorder = self.recorder();
        let policy = self.invocation.spec.policy.clone();
        let test = self.begin_test()?;
        let blueprint = test.blueprint().clone();
        let sandbox = self.invocation.start(&blueprint)?;
        if let Some(recorder) = &recorder {
            recorder.keep();
        }
        Ok(Session::new(sandbox, blueprint, policy, recorder, Some(test)))
    }
}

impl Session {
    fn new(
        (sandbox, published): (PersistentSandbox, Vec<PublishedPort>),
        blueprint: PreparedSandbox,
        policy: Policy,
        recorder: Option<Recorder>,
        test: Option<RunningTest>,
    ) -> Self {
        Self {
            sandbox,
            blueprint,
            policy,
            has_project: true,
            published,
            candidate: test.as_ref().map(|test| test.candidate().clone()),
            conclusion: Mutex::new(Some(Conclusion { recorder, test })),
            commands: Mutex::default(),
            pauses: Mutex::default(),
            pause: Mutex::default(),
            resumed: Condvar::new(),
            #[cfg(feature = "images")]
            snapshots: snapshot::Snapshots::default(),
        }
    }

    /// Runs a command to its end, under the sandbox's whole policy. During a freeze or
    /// a snapshot it waits.
    pub fn exec(&self, exec: Exec) -> Result<Finished> {
        exec.run_as_user(&|exec| self.enter(exec))
    }

    fn enter(&self, exec: Exec) -> Result<Finished> {
        let wait = exec.wait();
        let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
        let mut pauses = lock(&self.pauses);
        while *pauses > 0 {
            if let Some(finished) = wait.expired() {
                return Ok(finished);
            }
            let woken = self.resumed.wait_timeout(pauses, wait::TICK);
            (pauses, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }
        let ticket = self.admit(exec.words(), theirs.0)?;
        drop(pauses);
        let finished = exec.run(&self.sandbox.context, &ours)?;
        self.record_outcome(ticket, finished.outcome());
        Ok(finished)
    }

    /// Freezes the workspace. Meanwhile every process in the sandbox is stopped, and new commands
    /// wait.
    pub fn freeze(&self, store: &Store) -> Result<Candidate> {
        if let Some(candidate) = &self.candidate {
            return Ok(candidate.clone());
        }
        let selection = self.policy.selection()?;
        let mut paused = self.pause()?;
        Ok(paused.freeze(store, &self.blueprint.workspace, &selection)?.candidate)
    }

    /// Grants more: `ro`, `allow_host`, `host_port` and `publish`, and no other key. Each passes the
    /// checks that it would have at the start, and commands that are running see it at once. It
    /// lasts until the stop, and is in the journal, the report and a Tester's receipt.
    ///
    /// ```
    /// use coldroom::{Exec, Policy, Role, Sandbox};
    ///
    /// # let project = tempfile::tempdir()?;
    /// # let data = tempfile::tempdir()?;
    /// # let store = tempfile::tempdir()?;
    /// # let store = coldroom::Store::open(store.path())?;
    /// let session = Sandbox::new(Role::Developer, project.path()).store(&store).start()?;
    /// session.allow(Policy::new().ro(data.path()))?;
    /// assert!(session.exec(Exec::new(["ls".as_ref(), data.path()]))?.success());
    /// assert_eq!(session.stop()?.granted().len(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn allow(&self, policy: Policy) -> Result<LateGrant> {
        self.sandbox.grantor.allow(policy)
    }

    /// The warnings of the start, such as those about settings that have no effect.
    pub fn warnings(&self) -> &[String] {
        &self.blueprint.warnings
    }

    /// The ports that were offered on the host's loopback at the start. [`Self::allow`] gives its own.
    pub fn published(&self) -> &[PublishedPort] {
        &self.published
    }

    /// Ends everything inside. A Tester's report has the verdict and the receipt.
    pub fn stop(self) -> Result<Report> {
        self.end()
    }

    fn end(&self) -> Result<Report> {
        let Some(Conclusion { recorder, test }) = lock(&self.conclusion).take() else {
            return Err(Error::new(ErrorKind::NotFound, "the sandbox has been stopped already"));
        };
        // While this is locked, no command gets in that the report would lack.
        let mut commands = lock(&self.commands);
        let outcome = match commands.iter().find(|command| !command.outcome.success()) {
            Some(failed) => failed.outcome,
            // A Tester that tested nothing has not passed.
            None if self.candidate.is_some() && commands.is_empty() => Outcome::Exited { code: 1 },
            None => Outcome::Exited { code: 0 },
        };
        let mut report = self.sandbox.stop(&self.blueprint, outcome)?;
        report.commands = std::mem::take(&mut *commands);
        drop(commands);
        match (test, recorder) {
            (Some(test), recorder) => test.conclude(&mut report, recorder)?,
            (None, Some(recorder)) => report.run = recorder.finish(&report)?,
            (None, None) => {}
        }
        Ok(report)
    }

    /// Gives a command a subreaper on `channel`. The ticket is for [`Self::record_outcome`].
    fn admit(&self, command: Vec<String>, channel: OwnedFd) -> Result<usize> {
        let mut commands = lock(&self.commands);
        let ticket = commands.len();
        if ticket == MOST_TESTER_COMMANDS {
            return Err(Error::refused(format!(
                "a tester's sandbox takes at most {MOST_TESTER_COMMANDS} commands"
            )));
        }
        self.sandbox.admit(channel)?;
        if self.candidate.is_some() {
            commands.push(CommandReport {
                command,
                outcome: Outcome::Signaled { signal: libc::SIGKILL },
            });
        }
        Ok(ticket)
    }

    fn record_outcome(&self, ticket: usize, outcome: Outcome) {
        if let Some(command) = lock(&self.commands).get_mut(ticket) {
            command.outcome = outcome;
        }
    }

    fn pause(&self) -> Result<PausedSession<'_>> {
        if self.candidate.is_some() {
            return Err(Error::invalid("a tester's sandbox is on a frozen candidate already"));
        }
        if !self.has_project {
            return Err(Error::invalid("this sandbox has no project to freeze"));
        }
        self.pause_all()
    }

    fn pause_all(&self) -> Result<PausedSession<'_>> {
        let _containers = self.sandbox.owner.as_ref().map(|owner| owner.hold()).transpose()?;
        *lock(&self.pauses) += 1;
        let mut paused = PausedSession { session: self, still: None, _containers };
        paused.settle()?;
        Ok(paused)
    }

    fn is_paused(&self) -> bool {
        *lock(&self.pauses) > 0
    }
}

struct PausedSession<'a> {
    session: &'a Session,
    still: Option<Threads>,
    _containers: Option<Hold>,
}

impl Paused for PausedSession<'_> {
    fn settle(&mut self) -> Result<()> {
        let sandbox = &self.session.sandbox;
        let mut current = lock(&self.session.pause);
        let pause = match &mut *current {
            Some(pause) => pause,
            None => current.insert(sandbox.pause()?),
        };
        self.still = Some(sandbox.settle(pause)?);
        Ok(())
    }

    fn has_stayed_still(&self) -> Result<bool> {
        match &*lock(&self.session.pause) {
            Some(pause) => Ok(Some(pause.threads()?) == self.still),
            None => Ok(false),
        }
    }
}

impl Drop for PausedSession<'_> {
    fn drop(&mut self) {
        let mut pauses = lock(&self.session.pauses);
        *pauses -= 1;
        if *pauses > 0 {
            return;
        }
        if let Some(pause) = lock(&self.session.pause).take()
            && let Err(error) = self.session.sandbox.resume(pause)
        {
            // The sandbox has ended or is stuck, which its next command reports.
            tracing::debug!("{error}");
        }
        self.session.resumed.notify_all();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
