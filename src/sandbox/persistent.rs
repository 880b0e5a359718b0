//! A sandbox that stays up.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use coldroom_jail::{Channel, Event, Request, Upper};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::advice::explained;
use super::running::RunningSandbox;
use super::supervise::Ended;
use super::{
    Cancel, ExecContext, Grantor, Limit, Outcome, Owner, Pause, PreparedSandbox, Report, Threads,
};
use crate::Result;
use crate::error::Context;
use crate::policy::Blueprint;

/// How long init has to end the sandbox, before it is killed itself.
const LAST_WORDS: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

type Watcher = JoinHandle<Result<(RunningSandbox, Ended)>>;

/// Dropping it kills everything inside.
pub(crate) struct PersistentSandbox {
    pub(crate) context: ExecContext,
    pub(crate) grantor: Grantor,
    /// If containers run beside it.
    pub(crate) owner: Option<Arc<Owner>>,
    machine_root: Option<PathBuf>,
    channel: Arc<Channel>,
    gone: Cancel,
    watcher: Mutex<Option<Watcher>>,
}

impl PersistentSandbox {
    pub(super) fn new(
        running: RunningSandbox,
        blueprint: &Blueprint,
        grantor: Grantor,
    ) -> Result<Self> {
        let context = ExecContext::new(blueprint, &running.jail);
        let channel = Arc::clone(&running.jail.channel);
        let machine_root = running.jail.applied.upper.as_ref().map(|up| up.join(Upper::CHANGES));
        let owner = running.owner.clone();
        let gone = Cancel::new();
        let signal = gone.clone();
        let watcher = thread::Builder::new().name("watcher".into()).spawn(move || {
            let watched = watch(running);
            signal.cancel();
            watched
        });
        Ok(Self {
            context,
            grantor,
            owner,
            machine_root,
            channel,
            gone,
            watcher: Mutex::new(Some(watcher.cannot("start a thread")?)),
        })
    }

    /// For a machine: the overlay's upper directory, which holds all that it has changed.
    pub(crate) fn machine_root(&self) -> Option<&Path> {
        self.machine_root.as_deref()
    }

    /// Starts a subreaper, which runs one command for whoever holds the other end of `channel`.
    pub(crate) fn admit(&self, channel: OwnedFd) -> Result<()> {
        super::remote::admit(&self.channel, channel)
    }

    /// Admit no command until the pause is given to [`Self::resume`].
    pub(crate) fn pause(&self) -> Result<Pause> {
        Pause::begin(&self.channel)
    }

    /// Returns once every process inside has stopped.
    pub(crate) fn settle(&self, pause: &mut Pause) -> Result<Threads> {
        pause.settle(&self.channel)
    }

    pub(crate) fn resume(&self, pause: Pause) -> Result<()> {
        pause.end(&self.channel)
    }

    /// Kills everything inside, and does not wait.
    pub(crate) fn kill(&self) {
        _ = self.channel.request(Request::Kill);
    }

    /// Readable once the sandbox has ended by itself.
    pub(crate) fn gone(&self) -> Result<BorrowedFd<'_>> {
        self.gone.descriptor().cannot("watch the sandbox")
    }

    /// Ends the sandbox. Call it once. `outcome` stands for its commands.
    pub(crate) fn stop(&self, blueprint: &PreparedSandbox, outcome: Outcome) -> Result<Report> {
        let (running, mut ended) = self.end().expect("only a drop ends it otherwise")?;
        ended.hit.extend(self.context.is_root_full().then_some(Limit::RootSize));
        let report = running.conclude(blueprint, &[], ended)?;
        Ok(Report { outcome, ..report })
    }

    fn end(&self) -> Option<Result<(RunningSandbox, Ended)>> {
        let watcher = self.watcher.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        self.kill();
        if let Ok(gone) = self.gone.descriptor() {
            let mut fds = [PollFd::from_borrowed_fd(gone, PollFlags::IN)];
            _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&LAST_WORDS)));
        }
        // This wakes the watcher even if init is stuck.
        _ = rustix::net::shutdown(&*self.channel, rustix::net::Shutdown::Read);
        Some(watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for PersistentSandbox {
    fn drop(&mut self) {
        self.end();
    }
}

/// Keeps the guard going until init ends. If the guard fails, the sandbox goes with `running`.
fn watch(mut running: RunningSandbox) -> Result<(RunningSandbox, Ended)> {
    let started = Instant::now();
    let mut ended = Ended::killed();
    loop {
        let wake_at = running.guard.wake_at();
        let left = wake_at
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let watched = [running.jail.channel.as_fd()].into_iter().chain(running.guard.descriptor());
        let mut fds: Vec<PollFd> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, left.as_ref()))
            .cannot("watch the sandbox")?;
        if !fds[0].revents().is_empty() {
            break;
        }
        if let Err(error) = running.guard.check() {
            return Err(running.abandon(error));
        }
    }
    let room = &mut [0; Event::ROOM];
    match running.jail.channel.next_event(room).cannot("hear from the sandbox")? {
        Some(Event::Exited(exit)) => ended.record_exit(exit),
        Some(Event::Failed(failure)) => return Err(explained(failure)),
        _ => {}
    }
    ended.duration = started.elapsed();
    Ok((running, ended))
}
