//! What Coldroom says to init or to a subreaper, and what they say back.
//!
//! A packet has five numbers, of which the first is the kind, and then any text. Only this file
//! knows their order. Init uses it too, so nothing here allocates, but to make an [`Error`].

use std::ffi::{CStr, OsStr};
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::net::AddressFamily;
use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::blueprint::{Groups, User};
use crate::channel::Channel;
use crate::errand::{Action, Errand};
use crate::error::Error;
use crate::step::Step;

/// From outside to init, or to a subreaper.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "init cannot allocate a box")]
pub enum Request {
    /// Init's ids are mapped, and it is in its cgroup.
    Go,
    /// Once the command has started, send a pidfd of it as an [`Event::Answer`].
    Announce,
    /// Start the one command.
    Run(Run),
    /// Send the signal with this number to the command's process group.
    Signal(i32),
    /// End the command and all that it started.
    Kill,
    /// Fork a subreaper, which runs one command for whoever holds the other end of this channel.
    Subreaper(Channel),
    /// Answer on this channel. See [`Channel::ask`].
    Query(Query, Channel),
    /// The command has ended. Read and discard what its background processes write to these.
    Drain([Option<OwnedFd>; 2]),
    /// Make the system call that waits in this channel, and answer there.
    Errand(Channel),
}

/// A command to start.
#[derive(Debug)]
pub struct Run {
    /// From a [`CommandLine`](crate::CommandLine).
    pub command_line: OwnedFd,
    /// Its stdin, stdout and stderr.
    pub streams: [OwnedFd; 3],
    /// Whether its stdin is a terminal, which is to control it.
    pub has_terminal: bool,
    /// Another user than the jail's own.
    pub user: Option<User>,
    /// That user's supplementary groups.
    pub groups: Groups,
}

/// A descriptor that only a process inside can make.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Query {
    /// A TCP socket in the jail's network.
    Socket(AddressFamily),
    /// The UDP socket at 127.0.0.1:53, in which queries wait meanwhile. Init gives it once.
    NameServer,
    /// The master of a new terminal.
    Terminal,
    /// A handle to the jail's root.
    Root,
    /// The jail's /proc.
    Proc {
        /// The number of a signal to send first, to every process but init.
        signal_all: Option<i32>,
    },
}

/// From init, or from a subreaper.
#[derive(Debug)]
pub enum Event<'a> {
    /// Every layer is on. This carries the seccomp listener, if there is one.
    Ready(Option<OwnedFd>),
    /// What a [`Query`] asked for.
    Answer(OwnedFd),
    /// The command was suspended.
    Stopped,
    /// The command has ended.
    Exited(Exit),
    /// The program could not be executed.
    NotExecuted(Errno),
    /// The sender gives up.
    Failed(Failure<'a>),
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Exit {
    /// As `wait` gave it.
    pub status: ExitStatus,
    /// Of all the processes that were reaped.
    pub cpu_time: Duration,
    /// Of the largest process, in bytes.
    pub peak_memory: u64,
    /// Whether a tmpfs with a size has no room left.
    pub is_full: bool,
}

/// A step that failed, in a form that needs no memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Failure<'a> {
    pub(crate) step: Step,
    /// Empty if the step has none.
    pub(crate) path: &'a [u8],
    pub(crate) errno: Errno,
}

impl From<Failure<'_>> for Error {
    fn from(Failure { step, path, errno }: Failure) -> Self {
        let path = (!path.is_empty()).then(|| OsStr::from_bytes(path).into());
        Self::Refused { step, path, errno }
    }
}

impl Event<'_> {
    /// The bytes that [`Channel::next_event`] needs for the path of a failure.
    pub const ROOM: usize = libc::PATH_MAX as usize;
}

mod kind {
    pub(super) const GO: i64 = 0;
    pub(super) const RUN: i64 = 1;
    pub(super) const SIGNAL: i64 = 2;
    pub(super) const KILL: i64 = 3;
    pub(super) const SUBREAPER: i64 = 4;
    pub(super) const SOCKET: i64 = 5;
    pub(super) const TERMINAL: i64 = 6;
    pub(super) const PROC: i64 = 7;
    pub(super) const READY: i64 = 8;
    pub(super) const ANSWER: i64 = 9;
    pub(super) const STOPPED: i64 = 10;
    pub(super) const EXITED: i64 = 11;
    pub(super) const NOT_EXECUTED: i64 = 12;
    pub(super) const FAILED: i64 = 13;
    pub(super) const DRAIN: i64 = 14;
    pub(super) const ERRAND: i64 = 15;
    pub(super) const OPEN: i64 = 16;
    pub(super) const CHMOD_DIRECTORY: i64 = 17;
    pub(super) const NAME_SERVER: i64 = 18;
    pub(super) const FIND: i64 = 19;
    pub(super) const CHMOD_IN_MACHINE: i64 = 20;
    pub(super) const MAKE_MOVABLE: i64 = 21;
    pub(super) const ANNOUNCE: i64 = 22;
    pub(super) const ROOT: i64 = 23;
}

const NUMBERS: usize = 5;
type Head = [[u8; size_of::<i64>()]; NUMBERS];

struct Received<'a> {
    numbers: [i64; NUMBERS],
    fds: [Option<OwnedFd>; 4],
    text: &'a [u8],
}

impl Channel {
    /// Sends a request, and closes this process's copies of the descriptors in it.
    pub fn request(&self, request: Request) -> Result<()> {
        match request {
            Request::Go => self.send(&[kind::GO], &[]),
            Request::Announce => self.send(&[kind::ANNOUNCE], &[]),
            Request::Run(Run { command_line, streams: [a, b, c], has_terminal, user, groups }) => {
                let User { uid, gid } = user.unwrap_or(User { uid: 0, gid: 0 });
                let has_user = user.is_some();
                self.send_with_text(
                    &[kind::RUN, has_terminal.into(), has_user.into(), uid.into(), gid.into()],
                    &[command_line.as_fd(), a.as_fd(), b.as_fd(), c.as_fd()],
                    groups.padded().map(u32::to_ne_bytes)[..groups.count()].as_flattened(),
                )
            }
            Request::Signal(signal) => self.send(&[kind::SIGNAL, signal.into()], &[]),
            Request::Kill => self.send(&[kind::KILL], &[]),
            Request::Subreaper(holder) => self.send(&[kind::SUBREAPER], &[holder.as_fd()]),
            Request::Query(query, asker) => {
                let numbers = match query {
                    Query::Socket(family) => [kind::SOCKET, family.as_raw().into()],
                    Query::NameServer => [kind::NAME_SERVER, 0],
                    Query::Terminal => [kind::TERMINAL, 0],
                    Query::Root => [kind::ROOT, 0],
                    Query::Proc { signal_all } => [kind::PROC, signal_all.unwrap_or(0).into()],
                };
                self.send(&numbers, &[asker.as_fd()])
            }
            Request::Errand(asker) => self.send(&[kind::ERRAND], &[asker.as_fd()]),
            Request::Drain(outputs) => match outputs {
                [Some(a), Some(b)] => self.send(&[kind::DRAIN], &[a.as_fd(), b.as_fd()]),
                [Some(one), None] | [None, Some(one)] => self.send(&[kind::DRAIN], &[one.as_fd()]),
                [None, None] => Ok(()),
            },
        }
    }

    /// `None` when the other end has gone.
    pub(crate) fn next_request(&self) -> Result<Option<Request>> {
        let room = &mut [0; Groups::MOST * size_of::<u32>()];
        let Some(Received { numbers, fds, text }) = self.receive(room)? else { return Ok(None) };
        let request = match (numbers, fds) {
            ([kind::GO, ..], _) => Request::Go,
            ([kind::ANNOUNCE, ..], _) => Request::Announce,
            ([kind::ROOT, ..], [Some(asker), ..]) => Request::Query(Query::Root, Self(asker)),
            (
                [kind::RUN, has_terminal, has_user, uid, gid],
                [Some(line), Some(a), Some(b), Some(c)],
            ) => Request::Run(Run {
                command_line: line,
                streams: [a, b, c],
                has_terminal: has_terminal == 1,
                user: (has_user == 1).then_some(User { uid: uid as u32, gid: gid as u32 }),
                groups: Groups::new(text.as_chunks().0.iter().copied().map(u32::from_ne_bytes)),
            }),
            ([kind::SIGNAL, signal, ..], _) => Request::Signal(signal as i32),
            ([kind::KILL, ..], _) => Request::Kill,
            ([kind::SUBREAPER, ..], [Some(holder), ..]) => Request::Subreaper(Self(holder)),
            ([kind::SOCKET, family, ..], [Some(asker), ..]) => {
                Request::Query(Query::Socket(AddressFamily::from_raw(family as u16)), Self(asker))
            }
            ([kind::NAME_SERVER, ..], [Some(asker), ..]) => {
                Request::Query(Query::NameServer, Self(asker))
            }
            ([kind::TERMINAL, ..], [Some(asker), ..]) => {
                Request::Query(Query::Terminal, Self(asker))
            }
            ([kind::PROC, signal, ..], [Some(asker), ..]) => {
                let signal_all = (signal != 0).then_some(signal as i32);
                Request::Query(Query::Proc { signal_all }, Self(asker))
            }
            ([kind::ERRAND, ..], [Some(asker), ..]) => Request::Errand(Self(asker)),
            ([kind::DRAIN, ..], [a, b, ..]) => Request::Drain([a, b]),
            _ => return Err(Errno::PROTO),
        };
        Ok(Some(request))
    }

    pub(crate) fn report(&self, event: Event) -> Result<()> {
        match event {
            Event::Ready(listener) => {
                self.send(&[kind::READY], listener.as_ref().map(AsFd::as_fd).as_slice())
            }
            Event::Answer(fd) => self.send(&[kind::ANSWER], &[fd.as_fd()]),
            Event::Stopped => self.send(&[kind::STOPPED], &[]),
            Event::Exited(Exit { status, cpu_time, peak_memory, is_full }) => {
                let status = status.into_raw().into();
                let micros = cpu_time.as_micros() as i64;
                self.send(&[kind::EXITED, status, micros, peak_memory as i64, is_full.into()], &[])
            }
            Event::NotExecuted(errno) => {
                self.send(&[kind::NOT_EXECUTED, errno.raw_os_error().into()], &[])
            }
            Event::Failed(Failure { step, path, errno }) => {
                let numbers = [kind::FAILED, step as i64, errno.raw_os_error().into()];
                self.send_with_text(&numbers, &[], path)
            }
        }
    }

    /// `None` when the other end has gone.
    pub fn next_event<'a>(&self, room: &'a mut [u8; Event::ROOM]) -> Result<Option<Event<'a>>> {
        let Some(Received { numbers, fds, text }) = self.receive(room)? else { return Ok(None) };
        let event = match (numbers, fds) {
            ([kind::READY, ..], [listener, ..]) => Event::Ready(listener),
            ([kind::ANSWER, ..], [Some(fd), ..]) => Event::Answer(fd),
            ([kind::STOPPED, ..], _) => Event::Stopped,
            ([kind::EXITED, status, micros, peak_memory, is_full], _) => Event::Exited(Exit {
                status: ExitStatus::from_raw(status as i32),
                cpu_time: Duration::from_micros(micros as u64),
                peak_memory: peak_memory as u64,
                is_full: is_full == 1,
            }),
            ([kind::NOT_EXECUTED, errno, ..], _) => Event::NotExecuted(to_errno(errno)?),
            ([kind::FAILED, step, errno, ..], _) => {
                let step = *Step::ALL.get(step as usize).ok_or(Errno::PROTO)?;
                Event::Failed(Failure { step, path: text, errno: to_errno(errno)? })
            }
            _ => return Err(Errno::PROTO),
        };
        Ok(Some(event))
    }

    /// Asks for a descriptor. The answer comes on a channel of its own, so any thread may ask.
    /// EPIPE means that the jail has ended, and EAGAIN that `patience` ran out.
    pub fn ask(&self, query: Query, patience: Option<Duration>) -> Result<OwnedFd> {
        let (ours, theirs) = Self::pair()?;
        set_socket_timeout(&ours, Timeout::Recv, patience)?;
        self.request(Request::Query(query, theirs))?;
        ours.next_answer()
    }

    /// Has init run an errand. When this returns, init has closed its own copy of the file, which
    /// could hold a lock or keep the file from being executed.
    pub(crate) fn ask_errand(&self, errand: &Errand) -> Result<OwnedFd> {
        let numbers = match errand.action {
            Action::Open { flags, mode, resolve, umask } => [
                kind::OPEN,
                flags.bits().into(),
                mode.bits().into(),
                resolve.bits() as i64,
                umask.bits().into(),
            ],
            Action::Find { flags } => [kind::FIND, flags.bits().into(), 0, 0, 0],
            Action::ChmodDirectory { flags, mode } => {
                [kind::CHMOD_DIRECTORY, flags.bits().into(), mode.bits().into(), 0, 0]
            }
            Action::ChmodInMachine { mode } => {
                [kind::CHMOD_IN_MACHINE, 0, mode.bits().into(), 0, 0]
            }
            Action::MakeMovable => [kind::MAKE_MOVABLE, 0, 0, 0, 0],
        };
        let (ours, theirs) = Self::pair()?;
        ours.send_with_text(&numbers, &[errand.start.as_fd()], errand.path.to_bytes_with_nul())?;
        self.request(Request::Errand(theirs))?;
        let file = ours.next_answer()?;
        ours.receive(&mut [])?;
        Ok(file)
    }

    pub(crate) fn next_errand<'a>(&self, room: &'a mut [u8; Event::ROOM]) -> Result<Errand<'a>> {
        let Some(Received { numbers, fds: [Some(start), ..], text }) = self.receive(room)? else {
            return Err(Errno::PROTO);
        };
        let [sort, flags, mode, resolve, umask] = numbers;
        let flags = OFlags::from_bits_retain(flags as u32);
        let mode = Mode::from_bits_retain(mode as u32);
        let resolve = ResolveFlags::from_bits_retain(resolve as u64);
        let umask = Mode::from_bits_retain(umask as u32);
        let action = match sort {
            kind::OPEN => Action::Open { flags, mode, resolve, umask },
            kind::FIND => Action::Find { flags },
            kind::CHMOD_DIRECTORY => Action::ChmodDirectory { flags, mode },
            kind::CHMOD_IN_MACHINE => Action::ChmodInMachine { mode },
            kind::MAKE_MOVABLE => Action::MakeMovable,
            _ => return Err(Errno::PROTO),
        };
        Ok(Errand { start, path: CStr::from_bytes_with_nul(text).or(Err(Errno::PROTO))?, action })
    }

    pub(crate) fn next_answer(&self) -> Result<OwnedFd> {
        match self.next_event(&mut [0; Event::ROOM])? {
            Some(Event::Answer(fd)) => Ok(fd),
            Some(Event::Failed(failure)) => Err(failure.errno),
            _ => Err(Errno::PIPE),
        }
    }

    fn send(&self, numbers: &[i64], fds: &[BorrowedFd]) -> Result<()> {
        self.send_with_text(numbers, fds, b"")
    }

    fn send_with_text(&self, numbers: &[i64], fds: &[BorrowedFd], text: &[u8]) -> Result<()> {
        let mut head = Head::default();
        for (slot, number) in head.iter_mut().zip(numbers) {
            *slot = number.to_ne_bytes();
        }
        self.send_packet(&[IoSlice::new(head.as_flattened()), IoSlice::new(text)], fds)
    }

    fn receive<'a>(&self, room: &'a mut [u8]) -> Result<Option<Received<'a>>> {
        let mut head = Head::default();
        let mut parts = [IoSliceMut::new(head.as_flattened_mut()), IoSliceMut::new(room)];
        let Some(packet) = self.receive_packet(&mut parts)? else { return Ok(None) };
        let text_length = packet.length.checked_sub(size_of::<Head>()).ok_or(Errno::PROTO)?;
        let numbers = head.map(i64::from_ne_bytes);
        Ok(Some(Received { numbers, fds: packet.fds, text: &room[..text_length] }))
    }
}

fn to_errno(number: i64) -> Result<Errno> {
    match number {
        1..4096 => Ok(Errno::from_raw_os_error(number as i32)),
        _ => Err(Errno::PROTO),
    }
}

#[cfg(test)]
mod tests;
