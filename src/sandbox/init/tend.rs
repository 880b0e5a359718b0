//! Starts a command, passes it signals, reaps, and says how it ended.
//!
//! Init does this for a sandbox that runs one command. In a sandbox that stays up it forks a
//! keeper to do it for each, so that one command can be killed without the others.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal as NixSignal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions};

use super::{Doing, Failure, Step, become_user};
use crate::policy::blueprint::User;
use crate::sandbox::plan::Plan;
use crate::sandbox::sys::{self, InChild};
use crate::sandbox::wire::{Channel, Message, Tag};

struct Tender<'a> {
    plan: &'a Plan,
    channel: &'a Channel,
    me: &'a InChild,
    is_init: bool,
    command: Option<Pid>,
    status: Option<i32>,
}

/// `parent` is a pidfd. The channel alone would not show that Coldroom died, if some other child
/// of Coldroom held a copy of its end.
pub(super) fn sandbox(
    plan: &Plan,
    channel: &Channel,
    parent: BorrowedFd,
    me: &InChild,
) -> Step<'static> {
    Tender { plan, channel, me, is_init: true, command: None, status: None }.run(parent)
}

impl Tender<'_> {
    fn run(mut self, parent: BorrowedFd) -> Step<'static> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let children = SignalFd::with_flags(&SigSet::from(NixSignal::SIGCHLD), flags);
        let children = children.map_err(|_| Errno::MFILE).doing("watch the command")?;
        let mut killed = false;
        while self.status.is_none() && !killed {
            let mut fds = [self.channel.as_fd(), parent, children.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            retry_on_intr(|| rustix::event::poll(&mut fds, None)).doing("watch the command")?;
            let [spoken, orphaned, changed] = fds.map(|fd| !fd.revents().is_empty());
            if changed {
                _ = children.read_signal();
                self.reap(WaitOptions::NOHANG | WaitOptions::UNTRACED);
            }
            killed = match spoken {
                true => !self.obey(self.channel.receive(&mut []).doing("hear from Coldroom")?)?,
                false => orphaned,
            };
        }
        if self.is_init {
            while signal_everyone(NixSignal::SIGKILL).is_ok() {
                self.reap(WaitOptions::empty());
            }
        } else if killed {
            self.kill_descendants().doing("kill the command")?;
        }
        self.send_end().doing("answer Coldroom")
    }

    /// Returns whether to go on.
    fn obey(&mut self, message: Option<Message>) -> Step<'static, bool> {
        let Some(Message { tag, numbers: [number, has_user, uid, gid], fds, .. }) = message else {
            return Ok(false);
        };
        match (tag, fds) {
            (Tag::Run, [Some(line), Some(a), Some(b), Some(c)]) if self.command.is_none() => {
                let user = (has_user == 1).then_some(User { uid: uid as u32, gid: gid as u32 });
                return self.start(&line, [a, b, c], number == 1, user);
            }
            (Tag::Signal, _) => {
                let group = self.command.map(|pid| nix::unistd::Pid::from_raw(pid.as_raw_pid()));
                if let (Some(group), Ok(signal)) = (group, NixSignal::try_from(number as i32)) {
                    _ = nix::sys::signal::killpg(group, signal);
                }
            }
            (Tag::Socket, [Some(asker), ..]) => {
                let family = AddressFamily::from_raw(number as u16);
                let kind = SocketType::STREAM;
                answer(asker, rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None));
            }
            (Tag::Terminal, [Some(asker), ..]) => {
                let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
                answer(asker, rustix::fs::open(c"/dev/pts/ptmx", flags, Mode::empty()));
            }
            (Tag::Everyone, [Some(asker), ..]) => {
                _ = NixSignal::try_from(number as i32).and_then(signal_everyone);
                let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
                answer(asker, rustix::fs::open(c"/proc", flags, Mode::empty()));
            }
            (Tag::Keeper, [Some(holder), ..]) if self.is_init => self.fork_keeper(&Channel(holder)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn start(
        &mut self,
        line: &OwnedFd,
        streams: [OwnedFd; 3],
        terminal: bool,
        user: Option<User>,
    ) -> Step<'static, bool> {
        if terminal {
            rustix::process::ioctl_tiocsctty(&streams[0]).doing("take the terminal")?;
        }
        let prepare = |folder: &CStr| {
            // A group of its own, under a parent in the same session, is what lets Ctrl-Z stop it.
            rustix::process::setpgid(None, None)?;
            if terminal {
                rustix::termios::tcsetpgrp(&streams[0], rustix::process::getpid())?;
            }
            // The streams may have arrived under the numbers 0 to 2, in any order.
            let [a, b, c] = streams.each_ref().map(|fd| rustix::io::fcntl_dupfd_cloexec(fd, 3));
            rustix::stdio::dup2_stdin(a?)?;
            rustix::stdio::dup2_stdout(b?)?;
            rustix::stdio::dup2_stderr(c?)?;
            if let Some(user) = user {
                become_user(user)?;
            }
            rustix::process::chdir(folder)?;
            SigSet::empty().thread_set_mask().map_err(|_| Errno::INVAL)
        };
        match sys::spawn(line.as_fd(), &prepare, self.me) {
            Ok(child) => self.command = Some(child.pid),
            Err((errno, false)) => Err(errno).doing("start the command in its folder")?,
            Err((errno, true)) => {
                let errno = [errno.raw_os_error().into()];
                self.channel.send(Tag::NotExecuted, &errno, &[]).doing("answer Coldroom")?;
            }
        }
        Ok(self.command.is_some())
    }

    fn fork_keeper(&self, channel: &Channel) {
        let forked = sys::fork(libc::SIGCHLD, |me| {
            let keeper =
                Tender { channel, me, is_init: false, command: None, status: None, ..*self };
            let outcome = sys::close_all_but(&[channel.0.as_raw_fd()], me)
                .and_then(|()| rustix::process::setsid())
                // Whatever the command orphans comes to the keeper, and so can be found.
                .and_then(|own| rustix::process::set_child_subreaper(Some(own)))
                .doing("start a keeper")
                // If init dies the kernel kills the keeper, so it needs no other parent to watch.
                .and_then(|()| keeper.run(channel.as_fd()));
            if let Err(failure) = outcome {
                failure.send(channel);
            }
        });
        if let Err(errno) = forked {
            Failure { action: "start a keeper", path: c"", errno }.send(channel);
        }
    }

    /// Takes children until there are none left, or with `NOHANG` none that has changed.
    fn reap(&mut self, options: WaitOptions) {
        while self.reap_one(options) {}
    }

    fn reap_one(&mut self, options: WaitOptions) -> bool {
        let Ok(Some((pid, status))) = retry_on_intr(|| rustix::process::wait(options)) else {
            return false;
        };
        match (Some(pid) == self.command, status.stopped()) {
            (true, true) => _ = self.channel.send(Tag::Stopped, &[], &[]),
            (true, false) => self.status = Some(status.as_raw()),
            (false, _) => {}
        }
        true
    }

    /// Each round kills the keeper's children, and so inherits theirs.
    fn kill_descendants(&mut self) -> Result<()> {
        loop {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            let list = rustix::fs::open(c"/proc/thread-self/children", flags, Mode::empty())?;
            let mut room = [0; 4096];
            let length = rustix::io::read(list, &mut room)?;
            // Each number ends in a space, so one that was cut short is left for the next round.
            let listed = room[..length].split_inclusive(|&byte| byte == b' ');
            for number in listed.filter_map(|number| number.strip_suffix(b" ")) {
                if let Some(child) =
                    str::from_utf8(number).ok().and_then(|n| Pid::from_raw(n.parse().ok()?))
                {
                    _ = rustix::process::kill_process(child, rustix::process::Signal::KILL);
                }
            }
            if length == 0 || !self.reap_one(WaitOptions::empty()) {
                return Ok(());
            }
            self.reap(WaitOptions::NOHANG);
        }
    }

    fn send_end(&self) -> Result<()> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).map_err(|_| Errno::INVAL)?;
        let cpu = (usage.user_time() + usage.system_time()).num_microseconds();
        let mut limited = self.plan.operations.iter().filter(|operation| operation.limited);
        let is_full = limited.any(|operation| {
            rustix::fs::statvfs(&operation.route.absolute)
                .is_ok_and(|space| space.f_bavail == 0 || space.f_ffree == 0)
        });
        let status = self.status.unwrap_or(libc::SIGKILL).into();
        self.channel.send(Tag::Exited, &[status, cpu, usage.max_rss(), is_full.into()], &[])
    }
}

fn answer(asker: OwnedFd, made: Result<OwnedFd>) {
    let asker = Channel(asker);
    match made {
        Ok(fd) => _ = asker.send(Tag::Answer, &[], &[fd.as_fd()]),
        Err(errno) => Failure { action: "answer", path: c"", errno }.send(&asker),
    }
}

/// Every process of the sandbox but init and the caller.
fn signal_everyone(signal: NixSignal) -> nix::Result<()> {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(-1), signal)
}
