//! Puts a sandbox's programs on its timeline, and tells which of them a process belongs to.
//!
//! The kernel does not tell whether an `execve` worked. So each is held until the process is seen to
//! have a new image. libc's `set_tid_address` shows that at once, before the program's own code runs.

mod arguments;
mod exits;
mod status;

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use coldroom_jail::{Call, Ruling};

use self::exits::Exits;
use self::status::{Image, Stat};
use super::files::Inspector;
use super::sockets::{self, Address};
use crate::audit::Timeline;
use crate::audit::timeline::{Caller, Cause, Event, Kind, Program};
use crate::host_path::LastLink;

/// No signal has a handler yet when a program makes the last of these, so it never gives EINTR.
pub(super) const CALLS: [i64; 4] =
    [libc::SYS_connect, libc::SYS_execve, libc::SYS_execveat, libc::SYS_set_tid_address];

/// A program with no libc is looked for this often, and for this long.
pub(super) const TICK: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(1);
const MOST_ANCESTORS: usize = 256;
const MOST_GROUPS: usize = 1024;

/// All pids here are the host's, but those in a [`Cause`].
pub(super) struct Programs {
    timeline: Timeline,
    /// Those that have called `execve`.
    processes: HashMap<u32, Process>,
    /// Those whose last call may have worked, and when they made it.
    unsettled: HashMap<u32, Instant>,
    /// The latest leaders of process groups, by which an orphan is placed.
    groups: VecDeque<(u32, Cause)>,
    exits: Exits,
    sweep_at: usize,
}

struct Process {
    started: u64,
    /// What its own deeds follow from.
    cause: Cause,
    /// As the sandbox numbers it.
    parent: Option<u32>,
    /// Once it has run a program: whether there was room to record that.
    is_recorded: Option<bool>,
    attempt: Option<Attempt>,
}

struct Attempt {
    before: Image,
    group: u32,
    program: Option<Program>,
}

impl Programs {
    pub(super) fn new(timeline: Timeline) -> rustix::io::Result<Self> {
        Ok(Self {
            timeline,
            processes: HashMap::new(),
            unsettled: HashMap::new(),
            groups: VecDeque::new(),
            exits: Exits::new()?,
            sweep_at: 0,
        })
    }

    /// Readable when [`Self::catch_up`] has something to do.
    pub(super) fn exits(&self) -> BorrowedFd<'_> {
        self.exits.as_fd()
    }

    /// Whether it also has to be called after a [`TICK`].
    pub(super) fn is_waiting(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// Must come before the call is answered.
    pub(super) fn hear(&mut self, files: &Inspector, call: &Call) {
        match call.number {
            _ if matches!(call.ruling(), Ruling::Foreign) => {}
            libc::SYS_execve | libc::SYS_execveat => _ = self.attempt(files, call),
            libc::SYS_set_tid_address => self.record(call.thread, false),
            libc::SYS_connect => _ = self.connect(files, call),
            _ => {}
        }
    }

    /// What the deeds of a thread follow from.
    pub(super) fn cause_of(&mut self, thread: u32) -> Cause {
        let mut find = || {
            let (pid, inside) = status::process_of(thread)?;
            let stat = Stat::of(pid)?;
            let inherited = self.ran(pid, &stat).or_else(|| self.forebear(&stat));
            Some(Cause { pid: Some(inside), ..inherited.unwrap_or_default() })
        };
        find().unwrap_or_default()
    }

    pub(super) fn catch_up(&mut self, has_exits: bool) {
        while has_exits && let Some((pid, status, zombie)) = self.exits.next() {
            self.end(pid, zombie.map(|stat| stat.image), Some(status));
        }
        let due = self.unsettled.iter().filter(|(_, since)| since.elapsed() >= TICK);
        for (pid, since) in due.map(|(&pid, &since)| (pid, since)).collect::<Vec<_>>() {
            Stat::of(pid).inspect(|stat| _ = self.ran(pid, stat));
            if since.elapsed() > PATIENCE {
                self.unsettled.remove(&pid);
            }
        }
    }

    /// For when the sandbox has ended.
    pub(super) fn finish(mut self) {
        self.catch_up(true);
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.end(pid, None, None);
        }
    }

    fn attempt(&mut self, files: &Inspector, call: &Call) -> Option<()> {
        let (pid, inside) = status::process_of(call.thread)?;
        let stat = Stat::of(pid)?;
        self.ran(pid, &stat);
        if !self.processes.contains_key(&pid) {
            self.sweep();
            let forebear = self.forebear(&stat).unwrap_or_default();
            let process = Process {
                started: stat.started,
                cause: Cause { pid: Some(inside), ..forebear },
                parent: forebear.pid,
                is_recorded: None,
                attempt: None,
            };
            self.processes.insert(pid, process);
        }
        self.exits.wait_for(pid);
        let program = arguments::asked_for(files, call);
        let attempt = Attempt { before: stat.image, group: stat.group, program };
        self.processes.get_mut(&pid)?.attempt = Some(attempt);
        self.unsettled.insert(pid, Instant::now());
        Some(())
    }

    /// Brings a process up to date, and gives its cause if it has run a program.
    fn ran(&mut self, pid: u32, stat: &Stat) -> Option<Cause> {
        let process = self.processes.get(&pid)?;
        if process.started != stat.started {
            self.end(pid, None, None);
        } else if process.attempt.as_ref().is_some_and(|it| stat.image.has_replaced(it.before)) {
            self.record(pid, false);
        }
        let process = self.processes.get(&pid)?;
        process.is_recorded.map(|_| process.cause)
    }

    /// The cause of the nearest process above this one that has run a program.
    fn forebear(&mut self, stat: &Stat) -> Option<Cause> {
        let own = std::process::id();
        let mut pid = stat.parent;
        for _ in 0..MOST_ANCESTORS {
            let Some(above) = Some(pid).filter(|&pid| pid != own).and_then(Stat::of) else { break };
            if let Some(forebear) = self.ran(pid, &above) {
                return Some(forebear);
            }
            pid = above.parent;
        }
        self.groups.iter().rev().find(|(group, _)| *group == stat.group).map(|&(_, leader)| leader)
    }

    /// Records the program that a process last asked for, if it has not been yet.
    fn record(&mut self, pid: u32, unconfirmed: bool) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some(attempt) = &mut process.attempt else { return };
        let running = || arguments::running(pid).filter(|_| !unconfirmed);
        let Some(program) = attempt.program.take().or_else(running) else { return };
        let is_leader = attempt.group == pid;
        let program = Program { parent: process.parent, unconfirmed, ..program };
        let (cause, is_recorded) = self.timeline.by(process.cause).exec(program);
        process.cause = cause;
        process.is_recorded = Some(is_recorded);
        process.attempt = None;
        self.unsettled.remove(&pid);
        if is_leader {
            self.groups.push_back((pid, cause));
            self.groups.drain(..self.groups.len().saturating_sub(MOST_GROUPS));
        }
    }

    /// `exit` is there if the end was waited for, and holds the status if that is known.
    fn end(&mut self, pid: u32, last: Option<Image>, exit: Option<Option<i32>>) {
        let attempt = self.processes.get(&pid).and_then(|process| process.attempt.as_ref());
        if let Some(attempt) = attempt.filter(|_| !last.is_some_and(|last| last.is_only_forked)) {
            self.record(pid, !last.is_some_and(|last| last.has_replaced(attempt.before)));
        }
        self.unsettled.remove(&pid);
        let process = self.processes.remove(&pid);
        let Some(Process { cause, is_recorded: Some(true), .. }) = process else { return };
        let Some(status) = exit else { return self.timeline.drop_one(Kind::Exits) };
        let status = status.map(ExitStatus::from_raw);
        let code = status.and_then(|status| status.code());
        let signal = status.and_then(|status| status.signal());
        self.timeline.by(cause).note(Event::Exit { code, signal });
    }

    /// Forgets the processes that ended unheard, each time that their number may have doubled.
    fn sweep(&mut self) {
        if self.processes.len() < self.sweep_at {
            return;
        }
        let unheard = self.processes.keys().copied().filter(|&pid| !self.exits.has(pid));
        for pid in unheard.filter(|&pid| Stat::of(pid).is_none()).collect::<Vec<_>>() {
            self.end(pid, None, None);
        }
        self.sweep_at = 2 * self.processes.len() + 64;
    }

    /// Whoever serves a connection records it. Nobody serves one to a granted socket.
    fn connect(&mut self, files: &Inspector, call: &Call) -> Option<()> {
        match sockets::address(files, &call.args, LastLink::Follow)? {
            Address::Internet(to) => {
                let socket = files.task.entry(&format!("fd/{}", call.args[0] as i32));
                // A machine's other users keep their descriptors to themselves.
                let unknown = u64::MAX - u64::from(call.thread);
                let socket = rustix::fs::stat(socket).map_or(unknown, |found| found.st_ino);
                let cause = self.cause_of(call.thread);
                self.timeline.expect(Caller { to, socket, thread: call.thread, cause });
            }
            Address::Path(target) => {
                let mount = files.blueprint.mounts.get(&target.path)?;
                if files.blueprint.network.grants_socket(mount) {
                    let cause = self.cause_of(call.thread);
                    let target = target.path.to_string_lossy().into();
                    let event = Event::Connect { target, inbound: false };
                    self.timeline.by(cause).act(Kind::Connections, event);
                }
            }
        }
        Some(())
    }
}
