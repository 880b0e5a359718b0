//! Sees one command through, from outside: its streams, its signals and its time.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::guard::Guard;
use super::launch::{FAILURE_ROOM, failure};
use super::relay::{self, Relay};
use super::report::Limit;
use super::streams::{Stream, Streams};
use super::sys::CommandLine;
use super::wire::{Channel, Tag};
use super::{Cancel, ExecContext, Outcome, Signals};
use crate::error::Context;
use crate::policy::blueprint::User;
use crate::text::printable;
use crate::{Error, Result};

/// How long a killed command has to be gone, and how lately a key must have been pressed for a
/// stop to count as Ctrl-Z.
const MOMENT: Duration = Duration::from_secs(2);

pub(crate) struct Job<'a> {
    pub(crate) command: &'a [OsString],
    pub(crate) context: &'a ExecContext,
    /// Another user than the sandbox's own.
    pub(crate) user: Option<User>,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) cancel: Option<&'a Cancel>,
    pub(crate) signals: Option<&'a Signals>,
    pub(crate) hash_output: bool,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) outcome: Outcome,
    pub(crate) duration: Duration,
    pub(crate) cpu_time: Duration,
    /// Of the largest process.
    pub(crate) peak_memory: u64,
    pub(crate) hit: Vec<Limit>,
    pub(crate) streams: [Stream; 2],
    /// Why the program could not be executed.
    pub(crate) not_executed: Option<String>,
    /// Whether a [`Cancel`] killed it, or dropped its output.
    pub(crate) cancelled: bool,
}

impl Ended {
    /// What holds until the sandbox says otherwise.
    pub(crate) fn killed() -> Self {
        Self {
            outcome: Outcome::Signaled { signal: libc::SIGKILL },
            duration: Duration::ZERO,
            cpu_time: Duration::ZERO,
            peak_memory: 0,
            hit: Vec::new(),
            streams: Default::default(),
            not_executed: None,
            cancelled: false,
        }
    }

    /// Adds the limits that the sandbox's cgroup reached while the command ran.
    pub(crate) fn add_limits(&mut self, reached: impl IntoIterator<Item = Limit>) {
        self.hit.extend(reached);
        // The kernel may pick the command, init, or a child whose status a shell passes on.
        if self.hit.contains(&Limit::Memory)
            && !self.cancelled
            && self.outcome.exit_status() == Outcome::OutOfMemory.exit_status()
        {
            self.outcome = Outcome::OutOfMemory;
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.not_executed.clone());
        if self.streams.iter().any(|stream| stream.abandoned) {
            warnings.push("output was dropped: its reader had not taken it by the end".into());
        }
        warnings
    }

    /// Reads the numbers of [`Tag::Exited`].
    pub(super) fn take_in(&mut self, [status, cpu, peak, is_full]: [i64; 4]) {
        let status = ExitStatus::from_raw(status as i32);
        self.outcome = match status.code() {
            Some(code) => Outcome::Exited { code },
            None => Outcome::Signaled { signal: status.signal().unwrap_or(libc::SIGKILL) },
        };
        self.cpu_time = Duration::from_micros(cpu as u64);
        self.peak_memory = peak as u64 * 1024;
        self.hit.extend((is_full == 1).then_some(Limit::Space));
    }
}

impl Job<'_> {
    /// `channel` leads to init or to a keeper.
    pub(crate) fn run(
        &self,
        channel: &Channel,
        streams: Streams,
        guard: Option<&mut Guard>,
    ) -> Result<Ended> {
        let line = self.command_line()?;
        let settings = relay::Settings {
            interactive: self.signals.is_some(),
            limit: self.context.max_output,
            hash: self.hash_output,
            owner: self
                .context
                .pipe_owner
                .map(|first| first + self.user.map_or(0, |user| user.uid)),
        };
        let (relay, ends) =
            Relay::start(streams, &settings, channel).cannot("relay the command's streams")?;
        let fds = [line.0.as_fd(), ends[0].as_fd(), ends[1].as_fd(), ends[2].as_fd()];
        // If nobody is there to hear it, the channel says why.
        let user = self.user.map_or([0; 3], |user| [1, user.uid, user.gid]);
        let numbers = [relay.terminal.is_some().into(), user[0], user[1], user[2]];
        _ = channel.send(Tag::Run, &numbers.map(i64::from), &fds);
        drop(ends);
        let ended = Ended::killed();
        Watch { job: self, channel, guard, relay, started: Instant::now(), killed: None, ended }
            .run()
    }

    /// What has come from the caller since the command ended.
    fn interruption(&self) -> Option<Interruption> {
        if self.cancel.is_some_and(Cancel::is_cancelled) {
            return Some(Interruption::Cancel);
        }
        let signals = self.signals?;
        match signals.next()? {
            Signal::SIGWINCH => None,
            Signal::SIGTSTP => {
                signals.suspend(false);
                None
            }
            signal => Some(Interruption::Signal(signal)),
        }
    }

    fn command_line(&self) -> Result<CommandLine> {
        if self.command.is_empty() {
            return Err(Error::invalid("no command was given"));
        }
        // A later value replaces an earlier one.
        let env: std::collections::BTreeMap<_, _> =
            self.context.env.iter().map(|(k, v)| (k, v)).collect();
        let env = env
            .into_iter()
            .map(|(name, value)| [name, OsStr::new("="), value].into_iter().collect());
        let env: Vec<OsString> = env.collect();
        let [args, env] = [self.command, &env]
            .map(|list| list.iter().map(OsString::as_os_str).collect::<Vec<_>>());
        CommandLine::new(&self.context.folder, &args, &env).cannot("pass on the command")
    }
}

/// Why Coldroom no longer waits for the reader of a command's output.
#[derive(Clone, Copy)]
enum Interruption {
    Timeout,
    Cancel,
    Signal(Signal),
}

struct Watch<'a> {
    job: &'a Job<'a>,
    channel: &'a Channel,
    guard: Option<&'a mut Guard>,
    relay: Relay,
    started: Instant,
    killed: Option<Instant>,
    ended: Ended,
}

impl Watch<'_> {
    fn run(mut self) -> Result<Ended> {
        while self.step()? {}
        self.ended.duration = self.started.elapsed();
        tracing::debug!(outcome = ?self.ended.outcome, "the command ended");
        let Self { job, relay, mut ended, killed, .. } = self;
        let timed_out = ended.hit.iter().any(|limit| matches!(limit, Limit::Timeout | Limit::Idle));
        if timed_out {
            ended.outcome = Outcome::Timeout;
        } else if killed.is_some() {
            // It may have ended by itself just before.
            ended.cancelled = ended.outcome == Outcome::Signaled { signal: libc::SIGKILL };
        }

        // The time limit is the command's. If that ended in time, its reader may take any time.
        let mut interruption = None;
        let give_up = || {
            let is_late = timed_out && killed.is_some_and(|at| at.elapsed() > MOMENT);
            interruption = interruption
                .or(is_late.then_some(Interruption::Timeout))
                .or_else(|| job.interruption());
            interruption.is_some()
        };
        ended.streams = relay.finish(give_up).cannot("pass on the command's output")?;
        if ended.streams.iter().any(|stream| stream.cut) {
            ended.hit.push(Limit::Output);
        }
        for stream in &mut ended.streams {
            stream.cut |= stream.abandoned;
        }
        let signal = match interruption {
            None | Some(Interruption::Timeout) => return Ok(ended),
            Some(Interruption::Signal(signal)) => signal,
            Some(Interruption::Cancel) => {
                ended.cancelled |= !timed_out;
                Signal::SIGKILL
            }
        };
        if ended.outcome.success() {
            ended.outcome = Outcome::Signaled { signal: signal as i32 };
        }
        Ok(ended)
    }

    /// Waits for one event, and returns whether the command is still there.
    fn step(&mut self) -> Result<bool> {
        let deadlines = [
            (
                Limit::Timeout,
                self.job.context.timeout.and_then(|time| self.started.checked_add(time)),
            ),
            (
                Limit::Idle,
                self.job.idle_timeout.and_then(|time| self.relay.last_output().checked_add(time)),
            ),
        ];
        let is_past = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        let overdue = deadlines.iter().find(|(_, time)| is_past(*time));
        if self.killed.is_none()
            && (overdue.is_some() || self.job.cancel.is_some_and(Cancel::is_cancelled))
        {
            self.ended.hit.extend(overdue.map(|(limit, _)| *limit));
            self.killed = Some(Instant::now());
            _ = self.channel.send(Tag::Kill, &[], &[]);
        }
        let guard_time = self.guard.as_ref().and_then(|guard| guard.wake_at());
        let until = match self.killed {
            Some(at) if at.elapsed() > MOMENT => return Ok(false),
            Some(at) => Some(at + MOMENT),
            None => deadlines.iter().filter_map(|(_, time)| *time).chain(guard_time).min(),
        };
        let [spoken, signalled, guarded] = self.wait(until).cannot("wait for the command")?;
        self.relay.wake().cannot("relay the command's output")?;
        if let Some(guard) = self.guard.as_mut().filter(|_| guarded || is_past(guard_time)) {
            guard.check()?;
        }
        if let Some(signal) = self.job.signals.filter(|_| signalled).and_then(Signals::next) {
            self.pass_on(signal)?;
        }
        if spoken { self.listen() } else { Ok(true) }
    }

    /// Returns whether the channel, the signals and the guard have something.
    fn wait(&self, until: Option<Instant>) -> std::io::Result<[bool; 3]> {
        let cancel = self
            .job
            .cancel
            .filter(|_| self.killed.is_none())
            .map(Cancel::descriptor)
            .transpose()?;
        let named: [Option<BorrowedFd>; 3] = [
            Some(self.channel.as_fd()),
            self.job.signals.map(Signals::descriptor),
            self.guard.as_ref().and_then(|guard| guard.descriptor()),
        ];
        let all = named.into_iter().flatten().chain(cancel).chain(self.relay.silent());
        let mut fds: Vec<PollFd> =
            all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let left = until.and_then(|until| {
            Timespec::try_from(until.saturating_duration_since(Instant::now())).ok()
        });
        match rustix::event::poll(&mut fds, left.as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        Ok(named.map(|fd| fd.is_some() && ready.next() == Some(true)))
    }

    fn listen(&mut self) -> Result<bool> {
        let mut room = [0; FAILURE_ROOM];
        let Some(message) = self.channel.receive(&mut room).cannot("hear from the sandbox")? else {
            return Ok(false);
        };
        let [number, ..] = message.numbers;
        match message.tag {
            // A command that could stop Coldroom at will would stop its clock and its guard too.
            Tag::Stopped if self.relay.terminal.is_some() => {
                match self.relay.last_input().is_some_and(|at| at.elapsed() < MOMENT) {
                    true => self.suspend(true)?,
                    false => self.signal(Signal::SIGCONT),
                }
                return Ok(true);
            }
            Tag::Stopped => return Ok(true),
            Tag::NotExecuted => {
                let cause = std::io::Error::from_raw_os_error(number as i32);
                let program = &self.job.command[0];
                let is_missing = matches!(number as i32, libc::ENOENT | libc::ENOTDIR);
                self.ended.outcome = Outcome::Exited { code: if is_missing { 127 } else { 126 } };
                self.ended.not_executed =
                    Some(format!("cannot execute {}: {cause}", printable(program)));
            }
            Tag::Exited => self.ended.take_in(message.numbers),
            _ => return Err(failure(&message)),
        }
        Ok(false)
    }

    fn pass_on(&self, signal: Signal) -> Result<()> {
        match (signal, &self.relay.terminal) {
            (Signal::SIGWINCH, Some(terminal)) => terminal.resize(),
            (Signal::SIGTSTP, _) => {
                self.signal(Signal::SIGSTOP);
                self.suspend(false)?;
            }
            _ => self.signal(signal),
        }
        Ok(())
    }

    fn suspend(&self, whole_group: bool) -> Result<()> {
        let terminal = self.relay.terminal.as_ref();
        terminal.inspect(|terminal| terminal.hand_back());
        self.job.signals.inspect(|signals| signals.suspend(whole_group));
        terminal
            .map_or(Ok(()), |terminal| terminal.take_over())
            .cannot("take the terminal back")?;
        self.signal(Signal::SIGCONT);
        Ok(())
    }

    fn signal(&self, signal: Signal) {
        _ = self.channel.send(Tag::Signal, &[signal as i64], &[]);
    }
}
