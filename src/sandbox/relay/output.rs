//! Carries one output stream, and counts it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use sha2::{Digest, Sha256};

use super::modes::Modes;
use super::shared::{Shared, lock, spawn};
use crate::sandbox::streams::{Output, Stream};

/// More than a pipe can hold. After the command's end, a process that it left may write for ever.
const LAST_BYTES: usize = 2 << 20;

pub(super) struct Outlet {
    /// Until the command first writes. A thread for a silent stream would only slow the start.
    waiting: Option<Pump>,
    ended: Option<Receiver<io::Result<Option<File>>>>,
    tally: Arc<Mutex<Tally>>,
}

struct Tally {
    stream: Stream,
    hasher: Option<Sha256>,
}

struct Pump {
    from: File,
    /// With none, the bytes are captured.
    to: Option<Box<dyn Write + Send>>,
    limit: u64,
    /// If the bytes go to the user's terminal.
    modes: Option<Modes>,
    tally: Arc<Mutex<Tally>>,
}

impl Outlet {
    /// `own` is the caller's stream of the same number.
    pub(super) fn new(
        from: File,
        to: Output,
        own: BorrowedFd,
        limit: Option<u64>,
        hash: bool,
    ) -> io::Result<Self> {
        let to: Option<Box<dyn Write + Send>> = match to {
            Output::Capture => None,
            Output::Inherit => Some(Box::new(Patient(own.try_clone_to_owned()?.into()))),
            Output::Writer(writer) => Some(writer),
        };
        let tally = Arc::new(Mutex::new(Tally {
            stream: Stream::default(),
            hasher: hash.then(Sha256::new),
        }));
        let limit = limit.unwrap_or(u64::MAX);
        let modes = from.is_terminal().then(Modes::default);
        let pump = Pump { from, to, limit, modes, tally: Arc::clone(&tally) };
        Ok(Self { waiting: Some(pump), ended: None, tally })
    }

    pub(super) fn silent(&self) -> Option<BorrowedFd<'_>> {
        self.waiting.as_ref().map(|pump| pump.from.as_fd())
    }

    pub(super) fn wake(&mut self, shared: &Arc<Shared>) -> io::Result<()> {
        let state = self.silent().map_or(Ok(PollFlags::empty()), state_of)?;
        if let Some(pump) = self.waiting.take_if(|_| !state.is_empty())
            && state.contains(PollFlags::IN)
        {
            let (sender, receiver) = mpsc::channel();
            let shared = Arc::clone(shared);
            spawn("output", move || _ = sender.send(pump.run(&shared)))?;
            self.ended = Some(receiver);
        }
        Ok(())
    }

    /// Also returns the stream's source, if a process that the command left may still write to it.
    pub(super) fn finish(
        self,
        give_up: &mut impl FnMut() -> bool,
    ) -> io::Result<(Stream, Option<OwnedFd>)> {
        let mut still_open = self.waiting.map(|pump| pump.from);
        while let Some(ended) = &self.ended {
            match ended.recv_timeout(Duration::from_millis(100)) {
                Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
                Err(RecvTimeoutError::Timeout) if !give_up() => continue,
                Err(RecvTimeoutError::Timeout) => lock(&self.tally).stream.abandoned = true,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("its writer panicked"));
                }
                Ok(source) => still_open = source.unwrap_or(None),
            }
            break;
        }
        let mut tally = lock(&self.tally);
        let digest = tally.hasher.take().map(crate::audit::files::finish);
        let stream = Stream { digest, ..std::mem::take(&mut tally.stream) };
        Ok((stream, still_open.map(OwnedFd::from)))
    }
}

impl Pump {
    /// Gives back the source, unless that has ended.
    fn run(mut self, shared: &Shared) -> io::Result<Option<File>> {
        let is_open = self.carry(shared)?;
        if let Some((modes, to)) = self.modes.zip(self.to.as_mut()) {
            to.write_all(modes.reset().as_bytes())?;
        }
        Ok(is_open.then_some(self.from))
    }

    /// Says whether the source is still open.
    fn carry(&mut self, shared: &Shared) -> io::Result<bool> {
        let mut chunk = vec![0; 64 << 10];
        let mut allowance = LAST_BYTES;
        loop {
            let is_running = shared.wait(self.from.as_fd(), PollFlags::IN)?;
            if !is_running && (allowance == 0 || state_of(self.from.as_fd())?.is_empty()) {
                return Ok(true);
            }
            let length = match self.from.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                // A terminal ends with EIO.
                Ok(0) | Err(_) => return Ok(false),
                Ok(length) => length,
            };
            if !is_running {
                allowance = allowance.saturating_sub(length);
            }
            *lock(&shared.last_output) = Instant::now();
            self.pass(&chunk[..length])?;
        }
    }

    fn pass(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut tally = lock(&self.tally);
        let room = self.limit.saturating_sub(tally.stream.bytes);
        let kept = &bytes[..room.min(bytes.len() as u64) as usize];
        tally.stream.bytes += bytes.len() as u64;
        tally.stream.cut |= kept.len() < bytes.len();
        tally.hasher.iter_mut().for_each(|hasher| hasher.update(bytes));
        let Some(to) = &mut self.to else { return tally.stream.captured.write_all(kept) };
        drop(tally);
        self.modes.iter_mut().for_each(|modes| modes.read(kept));
        to.write_all(kept).and_then(|()| to.flush())
    }
}

fn state_of(fd: BorrowedFd) -> io::Result<PollFlags> {
    let mut fds = [PollFd::new(&fd, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&Timespec::default())))?;
    Ok(fds[0].revents())
}

/// Waits for room even if the caller's stream is non-blocking, as Node leaves its pipes.
struct Patient(File);

impl Write for Patient {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
