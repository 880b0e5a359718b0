//! Two ways to reach a running command from outside: the caller's signals, and a handle.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::EventfdFlags;

use crate::Result;
use crate::error::Context;

/// Ends sandboxes from another thread. Its clones are one handle.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<State>);

#[derive(Debug, Default)]
struct State {
    cancelled: AtomicBool,
    event: OnceLock<OwnedFd>,
}

impl Cancel {
    /// A handle that has not been used.
    pub fn new() -> Self {
        Self::default()
    }

    /// Kills every command that runs, or will run, with this handle.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::SeqCst);
        std::sync::atomic::fence(Ordering::SeqCst);
        if let Some(event) = self.0.event.get() {
            _ = rustix::io::write(event, &1u64.to_ne_bytes());
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::SeqCst)
    }

    /// Readable from the cancellation on.
    pub(crate) fn descriptor(&self) -> io::Result<BorrowedFd<'_>> {
        if let Some(event) = self.0.event.get() {
            return Ok(event.as_fd());
        }
        let made = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
        let event = self.0.event.get_or_init(|| made);
        std::sync::atomic::fence(Ordering::SeqCst);
        if self.is_cancelled() {
            self.cancel();
        }
        Ok(event.as_fd())
    }
}

const RELAYED: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGTSTP,
    Signal::SIGWINCH,
];

/// Whom to stop.
#[derive(Clone, Copy)]
pub(super) enum Suspend {
    Process,
    /// The whole job, as the terminal would have.
    Group,
}

/// While this lives, the signals that a user sends to Coldroom are held for the command. Make it
/// before any thread that outlives that moment: an older thread would take them itself.
pub(crate) struct Signals {
    fd: SignalFd,
    before: SigSet,
}

impl Signals {
    pub(crate) fn hold() -> Result<Self> {
        let set: SigSet =
            RELAYED.into_iter().filter(|&signal| !coldroom_jail::is_ignored(signal)).collect();
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let fd = SignalFd::with_flags(&set, flags).cannot("take signals")?;
        let before =
            set.thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK).cannot("take signals")?;
        Ok(Self { fd, before })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    pub(crate) fn next(&self) -> Option<Signal> {
        Signal::try_from(self.fd.read_signal().ok()??.ssi_signo as i32).ok()
    }

    #[cfg(feature = "cli")]
    fn cancel_until(&self, cancel: &Cancel, ended: BorrowedFd) -> Option<Signal> {
        use rustix::event::{PollFd, PollFlags};

        let mut first = None;
        loop {
            let mut fds =
                [self.descriptor(), ended].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            _ = rustix::event::poll(&mut fds, None);
            match self.next() {
                None if !fds[1].revents().is_empty() => return first,
                None | Some(Signal::SIGWINCH) => {}
                Some(Signal::SIGTSTP) => self.suspend(Suspend::Process),
                // A closing terminal and its shell each send one.
                Some(Signal::SIGHUP) if first.is_some() => {}
                Some(second) if first.is_some() => {
                    _ = SigSet::from(second).thread_unblock();
                    _ = nix::sys::signal::raise(second);
                }
                Some(signal) => {
                    first = Some(signal);
                    cancel.cancel();
                }
            }
        }
    }

    /// Stops this job as Ctrl-Z would have, and returns when it is continued.
    pub(super) fn suspend(&self, whom: Suspend) {
        let stop = SigSet::from(Signal::SIGTSTP);
        _ = stop.thread_unblock();
        _ = match whom {
            Suspend::Group => nix::sys::signal::killpg(nix::unistd::getpgrp(), Signal::SIGTSTP),
            Suspend::Process => nix::sys::signal::raise(Signal::SIGTSTP),
        };
        _ = stop.thread_block();
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        _ = self.before.thread_set_mask();
    }
}

/// Does `work`, which a signal that would have ended Coldroom cancels instead, so that it can tidy
/// up. Also gives that signal. A second one ends Coldroom at once.
#[cfg(feature = "cli")]
pub(crate) fn cancel_on_signal<T>(work: impl FnOnce(&Cancel) -> T) -> Result<(T, Option<Signal>)> {
    let signals = Signals::hold()?;
    let cancel = Cancel::new();
    let (ended, is_working) = io::pipe().cannot("make a pipe")?;
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| signals.cancel_until(&cancel, ended.as_fd()));
        let is_working = is_working;
        let result = work(&cancel);
        drop(is_working);
        Ok((result, watcher.join().expect("the watcher of signals panicked")))
    })
}
