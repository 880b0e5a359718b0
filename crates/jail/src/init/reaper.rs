//! Starts a command, passes it signals, reaps, and says how it ended.
//!
//! Init does this for a jail that runs one command. In a jail that stays up it forks a subreaper to
//! do it for each, so that one command can be killed without the others.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions};

use super::confine::{become_user, join_groups};
use super::drain;
use super::failure::{During, Outcome};
use super::ready::wait_for;
use crate::channel::Channel;
use crate::message::{Event, Exit, Query, Request, Run};
use crate::plan::Plan;
use crate::step::Step;
use crate::sys::{self, InChild, SpawnError};

#[derive(Clone, Copy, PartialEq)]
enum Rank {
    Init,
    Subreaper,
}

#[derive(PartialEq)]
enum Next {
    Continue,
    Kill,
}

struct Reaper<'a> {
    plan: &'a Plan,
    channel: &'a Channel,
    me: &'a InChild,
    rank: Rank,
    command: Option<Pid>,
    /// The command's wait status, once it has ended.
    status: Option<i32>,
    /// Until Coldroom asks for it.
    name_server: Option<OwnedFd>,
    announces: bool,
}

/// `parent` is a pidfd. The channel alone would not show that Coldroom died, if some other child
/// of Coldroom held a copy of its end.
pub(super) fn run_as_init(
    plan: &Plan,
    channel: &Channel,
    parent: BorrowedFd,
    name_server: OwnedFd,
    me: &InChild,
) -> Outcome<'static> {
    Reaper { name_server: Some(name_server), ..Reaper::new(plan, channel, me, Rank::Init) }
        .run(Some(parent))
}

fn run_as_subreaper(plan: &Plan, channel: &Channel, me: &InChild) -> Outcome<'static> {
    sys::close_all_but(&[channel.0.as_raw_fd()], me).during(Step::StartSubreaper)?;
    let own = rustix::process::setsid().during(Step::StartSubreaper)?;
    // Whatever the command orphans comes here, and so can be found.
    rustix::process::set_child_subreaper(Some(own)).during(Step::StartSubreaper)?;
    // If init dies the kernel kills this process, so it needs no other parent to watch.
    Reaper::new(plan, channel, me, Rank::Subreaper).run(None)
}

impl<'a> Reaper<'a> {
    fn new(plan: &'a Plan, channel: &'a Channel, me: &'a InChild, rank: Rank) -> Self {
        Self {
            plan,
            channel,
            me,
            rank,
            command: None,
            status: None,
            name_server: None,
            announces: false,
        }
    }

    fn run(mut self, parent: Option<BorrowedFd>) -> Outcome<'static> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let children = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags);
        let children = children.map_err(sys::from_nix).during(Step::WatchCommand)?;
        let mut next = Next::Continue;
        while self.status.is_none() && next == Next::Continue {
            let [has_request, child_changed, is_orphan] =
                wait_for([Some(self.channel.as_fd()), Some(children.as_fd()), parent])
                    .during(Step::WatchCommand)?;
            if child_changed {
                _ = children.read_signal();
                self.reap(WaitOptions::NOHANG | WaitOptions::UNTRACED);
            }
            if has_request {
                next = self.obey()?;
            } else if is_orphan {
                next = Next::Kill;
            }
        }
        if self.rank == Rank::Init {
            while signal_everyone(Signal::SIGKILL).is_ok() {
                self.reap(WaitOptions::empty());
            }
        } else if next == Next::Kill {
            self.kill_descendants().during(Step::KillCommand)?;
        }
        self.report_exit().during(Step::Answer)?;
        if self.rank == Rank::Subreaper {
            drain::while_children_write(self.channel, &children).during(Step::WatchCommand)?;
        }
        Ok(())
    }

    fn obey(&mut self) -> Outcome<'static, Next> {
        match self.channel.next_request().during(Step::Receive)? {
            Some(Request::Run(run)) if self.command.is_none() => return self.start(&run),
            Some(Request::Announce) => self.announces = true,
            Some(Request::Signal(number)) => self.signal_command(number),
            Some(Request::Query(query, asker)) => {
                let answer = answer(query, &mut self.name_server).during(Step::Answer);
                _ = asker.report(answer.map_or_else(Event::Failed, Event::Answer));
            }
            Some(Request::Errand(asker)) => {
                let room = &mut [0; Event::ROOM];
                let file = asker.next_errand(room).and_then(|errand| errand.run());
                _ = asker
                    .report(file.during(Step::RunErrand).map_or_else(Event::Failed, Event::Answer));
            }
            Some(Request::Subreaper(holder)) if self.rank == Rank::Init => self.fork(&holder),
            _ => return Ok(Next::Kill),
        }
        Ok(Next::Continue)
    }

    fn start(&mut self, run: &Run) -> Outcome<'static, Next> {
        if run.has_terminal {
            rustix::process::ioctl_tiocsctty(&run.streams[0]).during(Step::TakeTerminal)?;
        }
        let prepare = |directory: &CStr| prepare_command(run, self.rank, directory);
        match sys::spawn(run.command_line.as_fd(), &prepare, self.me) {
            Ok(child) => {
                self.command = Some(child.pid);
                if self.announces {
                    self.channel.report(Event::Answer(child.pidfd)).during(Step::Answer)?;
                }
                Ok(Next::Continue)
            }
            Err(SpawnError::Prepare(errno)) => Err(errno).during(Step::StartCommand),
            Err(SpawnError::Execute(errno)) => {
                self.channel.report(Event::NotExecuted(errno)).during(Step::Answer)?;
                Ok(Next::Kill)
            }
        }
    }

    fn signal_command(&self, number: i32) {
        if let Some(command) = self.command
            && let Ok(signal) = Signal::try_from(number)
        {
            _ = nix::sys::signal::killpg(nix::unistd::Pid::from_raw(command.as_raw_pid()), signal);
        }
    }

    fn fork(&self, channel: &Channel) {
        let forked = sys::fork(libc::SIGCHLD, |me| {
            if let Err(failure) = run_as_subreaper(self.plan, channel, me) {
                _ = channel.report(Event::Failed(failure));
            }
        });
        if let Err(failure) = forked.during(Step::StartSubreaper) {
            _ = channel.report(Event::Failed(failure));
        }
    }

    /// Takes children until there are none left, or with `NOHANG` none that has changed.
    fn reap(&mut self, options: WaitOptions) {
        while self.reap_one(options) {}
    }

    /// Returns whether there was one.
    fn reap_one(&mut self, options: WaitOptions) -> bool {
        let Ok(Some((pid, status))) = retry_on_intr(|| rustix::process::wait(options)) else {
            return false;
        };
        if Some(pid) == self.command {
            if status.stopped() {
                _ = self.channel.report(Event::Stopped);
            } else {
                self.status = Some(status.as_raw());
            }
        }
        true
    }

    /// Each round kills the subreaper's children, and so inherits theirs.
    fn kill_descendants(&mut self) -> Result<()> {
        loop {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            let list = rustix::fs::open(c"/proc/thread-self/children", flags, Mode::empty())?;
            let mut room = [0; 4096];
            let length = rustix::io::read(list, &mut room)?;
            // Each number ends in a space, so one that was cut short is left for the next round.
            let words = room[..length].split_inclusive(|&byte| byte == b' ');
            for child in words.filter_map(|word| parse_pid(word.strip_suffix(b" ")?)) {
                _ = rustix::process::kill_process(child, rustix::process::Signal::KILL);
            }
            if length == 0 || !self.reap_one(WaitOptions::empty()) {
                return Ok(());
            }
            self.reap(WaitOptions::NOHANG);
        }
    }

    fn report_exit(&self) -> Result<()> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).map_err(sys::from_nix)?;
        let cpu_time = usage.user_time() + usage.system_time();
        let mut sized = self.plan.operations.iter().filter(|operation| operation.has_size);
        self.channel.report(Event::Exited(Exit {
            status: ExitStatus::from_raw(self.status.unwrap_or(libc::SIGKILL)),
            cpu_time: Duration::from_micros(cpu_time.num_microseconds() as u64),
            peak_memory: usage.max_rss() as u64 * 1024,
            is_full: sized.any(|operation| is_full(&operation.target.absolute)),
        }))
    }
}

/// Runs in the command's process, before it executes the program.
fn prepare_command(run: &Run, rank: Rank, directory: &CStr) -> Result<()> {
    if rank == Rank::Subreaper && !run.has_terminal {
        // In the subreaper's session, its group would be orphaned when the subreaper ends. If a
        // process in it is stopped at that moment, as in a pause, the kernel hangs up on them all.
        rustix::process::setsid()?;
    } else {
        // A group of its own, under a parent in the same session, is what lets Ctrl-Z stop it.
        rustix::process::setpgid(None, None)?;
    }
    if run.has_terminal {
        rustix::termios::tcsetpgrp(&run.streams[0], rustix::process::getpid())?;
    }
    // The streams may have arrived under the numbers 0 to 2, in any order.
    let [stdin, stdout, stderr] =
        run.streams.each_ref().map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 3));
    rustix::stdio::dup2_stdin(stdin?)?;
    rustix::stdio::dup2_stdout(stdout?)?;
    rustix::stdio::dup2_stderr(stderr?)?;
    if let Some(user) = run.user {
        join_groups(&run.groups)?;
        become_user(user)?;
    }
    rustix::process::chdir(directory)?;
    SigSet::empty().thread_set_mask().map_err(sys::from_nix)
}

fn answer(query: Query, name_server: &mut Option<OwnedFd>) -> Result<OwnedFd> {
    match query {
        Query::NameServer => name_server.take().ok_or(Errno::ALREADY),
        Query::Socket(family) => {
            rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        }
        Query::Terminal => {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            rustix::fs::open(super::NEW_TERMINAL, flags, Mode::empty())
        }
        Query::Root => rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()),
        Query::Proc { signal_all } => {
            if let Some(number) = signal_all {
                // This fails if init is alone.
                _ = signal_everyone(Signal::try_from(number).or(Err(Errno::INVAL))?);
            }
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            rustix::fs::open(c"/proc", flags, Mode::empty())
        }
    }
}

/// Every process of the jail but init and the caller.
fn signal_everyone(signal: Signal) -> nix::Result<()> {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), signal)
}

fn parse_pid(digits: &[u8]) -> Option<Pid> {
    Pid::from_raw(str::from_utf8(digits).ok()?.parse().ok()?)
}

fn is_full(path: &CStr) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|space| space.f_bavail == 0 || space.f_ffree == 0)
}
