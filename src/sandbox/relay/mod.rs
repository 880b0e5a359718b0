//! Carries the three streams across the sandbox's wall.
//!
//! The command never holds a descriptor of the caller's. Through /proc/self/fd it could reopen one
//! with more rights: write into the pipe that feeds it, truncate a log, or keep a terminal.

mod input;
mod output;
mod terminal;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::pipe::PipeFlags;

use self::output::Outlet;
pub(super) use self::terminal::Terminal;
use super::Cancel;
use super::streams::{Input, Output, Stream, Streams};
use coldroom_jail::Channel;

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

/// What the relay's threads have in common.
struct Shared {
    /// Set when the command has ended.
    stop: Cancel,
    last_input: Mutex<Option<Instant>>,
    last_output: Mutex<Instant>,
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
        let third = match merged {
            true => second.try_clone()?,
            false => {
                let (from, third) = pipe()?;
                relay.outlets[1] = Some(outlet(from, stderr, io::stderr().as_fd())?);
                third
            }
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

    /// Carries what is left. A reader may take its time, until `give_up` says so.
    pub(super) fn finish(mut self, mut give_up: impl FnMut() -> bool) -> io::Result<[Stream; 2]> {
        self.shared.stop.cancel();
        self.wake()?;
        let mut finish = |outlet: Option<Outlet>| {
            outlet.map_or(Ok(Stream::default()), |o| o.finish(&mut give_up))
        };
        let [stdout, stderr] = std::mem::take(&mut self.outlets).map(&mut finish);
        Ok([stdout?, stderr?])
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

impl Shared {
    /// Waits until `fd` is ready. Returns false, at once, when the command has ended.
    fn wait(&self, fd: BorrowedFd, event: PollFlags) -> io::Result<bool> {
        let mut fds = [
            PollFd::new(&fd, event),
            PollFd::from_borrowed_fd(self.stop.descriptor()?, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
        Ok(fds[1].revents().is_empty())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_same_file(a: BorrowedFd, b: BorrowedFd) -> bool {
    let identity = |fd| rustix::fs::fstat(fd).map(|found| (found.st_dev, found.st_ino));
    identity(a).is_ok_and(|a| Ok(a) == identity(b))
}
