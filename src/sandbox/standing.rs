//! A sandbox that stays up, and the door through which commands enter it.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use serde::{Deserialize, Serialize};

use super::cgroup::Counter;
use super::launch::{FAILURE_ROOM, Live, failure};
use super::supervise::Ended;
use super::wire::{Channel, Tag};
use super::{Cancel, Outcome, Pause, Prepared, Report, Threads};
use crate::Result;
use crate::error::Context;
use crate::policy::Blueprint;

/// How long init has to end the sandbox, before it is killed itself.
const LAST_WORDS: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// What every command of a sandbox starts with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Door {
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) folder: OsString,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_output: Option<u64>,
    /// The id that must own a pipe for the command to reopen it, if that is not the caller's.
    pub(crate) stranger: Option<u32>,
    /// The uids that a command may have.
    pub(crate) uids: std::ops::Range<u32>,
    pub(crate) counters: Vec<Counter>,
}

impl Door {
    pub(super) fn new(blueprint: &Blueprint, live: &Live) -> Self {
        Self {
            env: blueprint.env.clone().into_iter().collect(),
            folder: blueprint.folder.clone().into(),
            timeout: blueprint.limits.timeout.map(|span| span.0),
            max_output: blueprint.limits.max_output.map(|size| size.0),
            stranger: live.ids.stranger(),
            uids: live.ids.uids(),
            counters: live.cgroup.counters(),
        }
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.folder.clone().into()
    }
}

/// Dropping it kills everything inside.
pub(crate) struct Standing {
    pub(crate) door: Door,
    channel: Arc<Channel>,
    gone: Cancel,
    watcher: Option<JoinHandle<Result<(Live, Ended)>>>,
}

impl Standing {
    pub(super) fn new(live: Live, blueprint: &Blueprint) -> Result<Self> {
        let (door, channel) = (Door::new(blueprint, &live), Arc::clone(&live.channel));
        let gone = Cancel::new();
        let signal = gone.clone();
        let watcher = thread::Builder::new().name("watcher".into()).spawn(move || {
            let watched = watch(live);
            signal.cancel();
            watched
        });
        Ok(Self { door, channel, gone, watcher: Some(watcher.cannot("start a thread")?) })
    }

    /// Starts a keeper, which runs one command for whoever holds the other end of `channel`.
    pub(crate) fn admit(&self, channel: OwnedFd) -> Result<()> {
        self.channel
            .send(Tag::Keeper, &[], &[channel.as_fd()])
            .cannot("reach the sandbox, which has ended")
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

    /// Readable once the sandbox has ended by itself.
    pub(crate) fn gone(&self) -> Result<BorrowedFd<'_>> {
        self.gone.descriptor().cannot("watch the sandbox")
    }

    /// Ends the sandbox. `outcome` stands for its commands.
    pub(crate) fn stop(mut self, blueprint: &Prepared, outcome: Outcome) -> Result<Report> {
        let (live, ended) = self.end().expect("only a drop ends it otherwise")?;
        let report = live.conclude(blueprint, &[], ended)?;
        Ok(Report { outcome, ..report })
    }

    fn end(&mut self) -> Option<Result<(Live, Ended)>> {
        let watcher = self.watcher.take()?;
        _ = self.channel.send(Tag::Kill, &[], &[]);
        if let Ok(gone) = self.gone.descriptor() {
            let mut fds = [PollFd::from_borrowed_fd(gone, PollFlags::IN)];
            _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&LAST_WORDS)));
        }
        // This wakes the watcher even if init is stuck.
        _ = rustix::net::shutdown(&*self.channel, rustix::net::Shutdown::Read);
        Some(watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        self.end();
    }
}

/// Keeps the guard going until init ends. If the guard fails, the sandbox goes with `live`.
fn watch(mut live: Live) -> Result<(Live, Ended)> {
    let (started, mut ended) = (Instant::now(), Ended::killed());
    loop {
        let wake_at = live.guard.wake_at();
        let left = wake_at
            .and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        let watched = [live.channel.as_fd()].into_iter().chain(live.guard.descriptor());
        let mut fds: Vec<PollFd> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, left.as_ref()))
            .cannot("watch the sandbox")?;
        if !fds[0].revents().is_empty() {
            break;
        }
        if let Err(error) = live.guard.check() {
            return Err(live.abandon(error));
        }
    }
    match live.channel.receive(&mut [0; FAILURE_ROOM]).cannot("hear from the sandbox")? {
        Some(message) if message.tag == Tag::Exited => ended.take_in(message.numbers),
        Some(message) => return Err(failure(&message)),
        None => {}
    }
    ended.duration = started.elapsed();
    Ok((live, ended))
}
