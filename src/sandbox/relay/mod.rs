//! Carries the three streams across the sandbox's wall.
//!
//! The command never holds a descriptor of the caller's. Through /proc/self/fd it could reopen one
//! with more rights: write into the pipe that feeds it, truncate a log, or keep a terminal.

mod input;
mod modes;
mod output;
mod shared;
mod terminal;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use coldroom_jail::{Channel, Request};
use rustix::pipe::PipeFlags;

use self::output::Outlet;
use self::shared::{Shared, lock};
pub(super) use self::terminal::Terminal;
use super::Cancel;
use super::streams::{Input, Output, Stream, Streams};

const CAPTURE_LIMIT: u64 = 16 << 20;

pub(super) struct Settings {
    /// Whether the command may have a terminal, if the caller has one.
    pub(super) interactive: bool,
    pub(super) limit: Option<u64>,
    pub(super) hash: bool,
    /// The id to give the pipes to.
    pub(super) owner: Option<u32>,
}

pub(super) struct Relay {
    pub(super) terminal: Option<Terminal>,
    shared: Arc<Shared>,
    input: Option<JoinHandle<()>>,
    outlets: [Option<Outlet>; 2],
}

impl Relay {
    /// Also returns the command's three descriptors.
    pub(super) fn start(
        streams: Streams,
        settings: &Settings,
        channel: &Channel,
    ) -> io::Result<(Self, [OwnedFd; 3])> {
        let Streams { stdin, stdout, stderr } = streams;
        let last_input = Mutex::new(None);
        let last_output = Mutex::new(Instant::now());
        let shared = Arc::new(Shared { stop: Cancel::new(), last_input, last_output });
        let inherits = matches!((&stdin, &stdout), (Input::Inherit, Output::Inherit));
        // One pipe keeps the order of two streams that lead to one place.
        let merged = matches!((&stdout, &stderr), (Output::Inherit, Output::Inherit))
            && is_same_file(io::stdout().as_fd(), io::stderr().as_fd());
        let pipe = || -> io::Result<(File, File)> {
            let (read, write) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            if settings.owner.is_some() {
                std::os::unix::fs::fchown(&read, settings.owner, settings.owner)?;
            }
            Ok((read.into(), write.into()))
        };
        let outlet = |from, to: Output, own: BorrowedFd| {
            let limit = settings.limit.or(matches!(to, Output::Capture).then_some(CAPTURE_LIMIT));
            Outlet::new(from, to, own, limit, settings.hash)
        };

        let mut relay = Self { terminal: None, shared, input: None, outlets: [None, None] };
        let (first, second, from) = if settings.interactive && inherits && Terminal::is_at_hand() {
            let (terminal, slave) = Terminal::open(channel)?;
            let keys = terminal.master()?;
            let screen = terminal.master()?;
            relay.terminal = Some(terminal);
            relay.input = Some(input::type_into(keys, &relay.shared)?);
            (slave.try_clone()?, slave, screen)
        } else {
            let (first, feed) = pipe()?;
            let (from, second) = pipe()?;
            relay.input = input::feed(stdin, feed, &first, &relay.shared)?;
            (first, second, from)
        };
        relay.outlets[0] = Some(outlet(from, stdout, io::stdout().as_fd())?);
        let third = if merged {
            second.try_clone()?
        } else {
            let (from, third) = pipe()?;
            relay.outlets[1] = Some(outlet(from, stderr, io::stderr().as_fd())?);
            third
        };
        Ok((relay, [first, second, third].map(OwnedFd::from)))
    }

    /// The streams that have been silent so far. When one is readable, call [`Self::wake`].
    pub(super) fn silent(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.outlets.iter().flatten().filter_map(Outlet::silent)
    }

    /// Gives a thread to each stream that has something to carry.
    pub(super) fn wake(&mut self) -> io::Result<()> {
        self.outlets.iter_mut().flatten().try_for_each(|outlet| outlet.wake(&self.shared))
    }

    pub(super) fn last_input(&self) -> Option<Instant> {
        *lock(&self.shared.last_input)
    }

    pub(super) fn last_output(&self) -> Instant {
        *lock(&self.shared.last_output)
    }

    /// Carries what is left. A reader may take its time, until `give_up` says so. What
    /// background processes write later is left to the subreaper behind `channel`.
    pub(super) fn finish(
        mut self,
        channel: &Channel,
        mut give_up: impl FnMut() -> bool,
    ) -> io::Result<[Stream; 2]> {
        self.shared.stop.cancel();
        self.wake()?;
        let mut finish = |outlet: Option<Outlet>| {
            outlet.map_or(Ok((Stream::default(), None)), |o| o.finish(&mut give_up))
        };
        let [stdout, stderr] = std::mem::take(&mut self.outlets).map(&mut finish);
        let (stdout, open_stdout) = stdout?;
        let (stderr, open_stderr) = stderr?;
        // This fails if the subreaper has ended, and then it had no process left.
        _ = channel.request(Request::Drain([open_stdout, open_stderr]));
        Ok([stdout, stderr])
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.stop.cancel();
        if let Some(input) = self.input.take() {
            _ = input.join();
        }
    }
}

fn is_same_file(a: BorrowedFd, b: BorrowedFd) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).map(|found| (found.st_dev, found.st_ino));
    identity(a).is_ok_and(|a| Ok(a) == identity(b))
}
