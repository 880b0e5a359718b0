//! What the relay's threads have in common.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};

use crate::sandbox::Cancel;

pub(super) struct Shared {
    /// Set when the command has ended.
    pub(super) stop: Cancel,
    pub(super) last_input: Mutex<Option<Instant>>,
    pub(super) last_output: Mutex<Instant>,
}

impl Shared {
    /// Waits until `fd` is ready. Returns false, at once, when the command has ended.
    pub(super) fn wait(&self, fd: BorrowedFd, event: PollFlags) -> io::Result<bool> {
        let mut fds = [
            PollFd::new(&fd, event),
            PollFd::from_borrowed_fd(self.stop.descriptor()?, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
        Ok(fds[1].revents().is_empty())
    }
}

pub(super) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
