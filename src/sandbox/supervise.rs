//! Sees one command through, from outside: its streams, its signals and its time.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use coldroom_jail::cgroup::Controller;
use coldroom_jail::{Channel, CommandLine, Event, Exit, Groups, Request, Run};
use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::advice::explained_for_command;
use super::guard::Guard;
use super::relay::{self, Relay};
use super::report::Limit;
use super::signals::Suspend;
use super::streams::{Stream, Streams};
use super::{Cancel, ExecContext, Outcome, Signals};
use crate::error::Context;
use crate::policy::blueprint::Account;
use crate::text::printable;
use crate::{Error, Result, exit_code};

/// How long a killed command has to be gone, and how lately a key must have been pressed for a
/// stop to count as Ctrl-Z.
const MOMENT: Duration = Duration::from_secs(2);

pub(crate) struct Job<'a> {
    pub(crate) command: &'a [OsString],
    pub(crate) context: &'a ExecContext,
    /// Another user than the context's.
    pub(crate) user: Option<&'a Account>,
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
    pub(crate) fn add_limits(&mut self, reached: impl IntoIterator<Item = Controller>) {
        self.hit.extend(reached.into_iter().map(|controller| match controller {
            Controller::Memory => Limit::Memory,
            Controller::Pids => Limit::Pids,
            Controller::Cpu => Limit::Cpus,
        }));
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

    pub(super) fn record_exit(&mut self, exit: Exit) {
        self.outcome = match exit.status.code() {
            Some(code) => Outcome::Exited { code },
            None => Outcome::Signaled { signal: exit.status.signal().unwrap_or(libc::SIGKILL) },
        };
        self.cpu_time = exit.cpu_time;
        self.peak_memory = exit.peak_memory;
        if exit.is_full {
            self.hit.push(Limit::Space);
        }
    }

    fn record_not_executed(&mut self, program: &OsStr, errno: Errno) {
        let is_missing = matches!(errno, Errno::NOENT | Errno::NOTDIR);
        let code = if is_missing { exit_code::NOT_FOUND } else { exit_code::NOT_EXECUTABLE };
        self.outcome = Outcome::Exited { code: code.into() };
        self.not_executed = Some(format!("cannot execute {}: {errno}", printable(program)));
    }
}

impl Job<'_> {
    /// `channel` leads to init or to a subreaper.
    pub(crate) fn run(
        &self,
        channel: &Channel,
        streams: Streams,
        guard: Option<&mut Guard>,
    ) -> Result<Ended> {
        let line = self.command_line()?;
        if self.cancel.is_some_and(Cancel::is_cancelled) {
            return Ok(self.never_started());
        }
        let account = self.account();
        let settings = relay::Settings {
            interactive: self.signals.is_some(),
            limit: self.context.max_output,
            hash: self.hash_output,
            owner: self.context.pipe_owner.map(|first| first + account.map_or(0, |user| user.uid)),
        };
        let (relay, ends) =
            Relay::start(streams, &settings, channel).cannot("relay the command's streams")?;
        let has_terminal = relay.terminal.is_some();
        let run = Run {
            command_line: line.0,
            streams: ends,
            has_terminal,
            user: account.map(Account::ids),
            groups: Groups::new(account.iter().flat_map(|account| account.groups.iter().copied())),
        };
        // If nobody is there to hear it, the channel says why.
        _ = channel.request(Request::Run(run));
        let ended = Ended::killed();
        Supervision {
            job: self,
            channel,
            guard,
            relay,
            started: Instant::now(),
            killed: None,
            ended,
        }
        .run()
    }

    /// Who to become, unless that is who init is.
    fn account(&self) -> Option<&Account> {
        let uids = &self.context.uids;
        let is_other = |account: &&Account| uids.len() > 1 && (account.uid, account.gid) != (0, 0);
        self.user.or(self.context.account.as_ref()).filter(is_other)
    }

    fn never_started(&self) -> Ended {
        let digest = self.hash_output.then(|| crate::audit::digest(b""));
        let empty = Stream { digest, ..Stream::default() };
        Ended {
            cancelled: true,
            not_executed: Some("the command never started: it was cancelled".into()),
            streams: [empty.clone(), empty],
            ..Ended::killed()
        }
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
                signals.suspend(Suspend::Process);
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

/// Which sources have something to be read.
struct Ready {
    channel: bool,
    signals: bool,
    guard: bool,
}

struct Supervision<'a> {
    job: &'a Job<'a>,
    channel: &'a Channel,
    guard: Option<&'a mut Guard>,
    relay: Relay,
    started: Instant,
    killed: Option<Instant>,
    ended: Ended,
}

impl Supervision<'_> {
    fn run(mut self) -> Result<Ended> {
        while self.step()? {}
        self.ended.duration = self.started.elapsed();
        tracing::debug!(outcome = ?self.ended.outcome, "the command ended");
        let Self { job, channel, relay, mut ended, killed, .. } = self;
        let is_too_large = ended.outcome.exit_status() == exit_code::of_signal(libc::SIGXFSZ);
        if job.context.is_root_full() || is_too_large && job.context.root_marker.is_some() {
            ended.hit.push(Limit::RootSize);
        }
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
        ended.streams = relay.finish(channel, give_up).cannot("pass on the command's output")?;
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
            _ = self.channel.request(Request::Kill);
        }
        let guard_time = self.guard.as_ref().and_then(|guard| guard.wake_at());
        let until = match self.killed {
            Some(at) if at.elapsed() > MOMENT => return Ok(false),
            Some(at) => Some(at + MOMENT),
            None => deadlines.iter().filter_map(|(_, time)| *time).chain(guard_time).min(),
        };
        let ready = self.wait(until).cannot("wait for the command")?;
        self.relay.wake().cannot("relay the command's output")?;
        if let Some(guard) = self.guard.as_mut().filter(|_| ready.guard || is_past(guard_time)) {
            guard.check()?;
        }
        if let Some(signal) = self.job.signals.filter(|_| ready.signals).and_then(Signals::next) {
            self.pass_on(signal)?;
        }
        if ready.channel { self.listen() } else { Ok(true) }
    }

    fn wait(&self, until: Option<Instant>) -> std::io::Result<Ready> {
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
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        let [channel, signals, guard] = named.map(|fd| fd.is_some() && ready.next() == Some(true));
        Ok(Ready { channel, signals, guard })
    }

    /// Takes one event, and returns whether the command is still there.
    fn listen(&mut self) -> Result<bool> {
        match self.channel.next_event(&mut [0; Event::ROOM]).cannot("hear from the sandbox")? {
            Some(Event::Stopped) => {
                self.follow_stop()?;
                return Ok(true);
            }
            Some(Event::NotExecuted(errno)) => {
                self.ended.record_not_executed(&self.job.command[0], errno);
            }
            Some(Event::Exited(exit)) => self.ended.record_exit(exit),
            Some(Event::Failed(failure)) => {
                return Err(explained_for_command(failure, &self.job.context.folder()));
            }
            Some(Event::Ready(_) | Event::Answer(_)) => {
                return Err(Errno::PROTO).cannot("hear from the sandbox");
            }
            None => {}
        }
        Ok(false)
    }

    /// A command that could stop Coldroom at will would stop its clock and its guard too. So
    /// Coldroom stops with it only just after a key was pressed.
    fn follow_stop(&self) -> Result<()> {
        if self.relay.terminal.is_none() {
            return Ok(());
        }
        if self.relay.last_input().is_some_and(|at| at.elapsed() < MOMENT) {
            return self.suspend(Suspend::Group);
        }
        self.signal(Signal::SIGCONT);
        Ok(())
    }

    fn pass_on(&self, signal: Signal) -> Result<()> {
        match (signal, &self.relay.terminal) {
            (Signal::SIGWINCH, Some(terminal)) => terminal.resize(),
            (Signal::SIGTSTP, _) => {
                self.signal(Signal::SIGSTOP);
                self.suspend(Suspend::Process)?;
            }
            _ => self.signal(signal),
        }
        Ok(())
    }

    fn suspend(&self, whom: Suspend) -> Result<()> {
        let terminal = self.relay.terminal.as_ref();
        terminal.inspect(|terminal| terminal.hand_back());
        self.job.signals.inspect(|signals| signals.suspend(whom));
        terminal
            .map_or(Ok(()), |terminal| terminal.take_over())
            .cannot("take the terminal back")?;
        self.signal(Signal::SIGCONT);
        Ok(())
    }

    fn signal(&self, signal: Signal) {
        _ = self.channel.request(Request::Signal(signal as i32));
    }
}
