//! Running ordinary code in another user namespace, which no thread of a program can join.

use std::os::fd::BorrowedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::SigSet;
use rustix::io::{Errno, Result};
use rustix::process::{self, Signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::process::share_memory;

/// Runs `work` in a process that stands in for this thread, which sleeps meanwhile.
///
/// That process has this one's memory and descriptors and this thread's locals. No lock is copied,
/// as it would be by a fork, so `work` may allocate. Signals stay unblocked in the caller, so that
/// Ctrl-C ends both.
pub(crate) fn in_user_namespace<T>(namespace: BorrowedFd, work: impl FnOnce() -> T) -> Result<T> {
    let caller = process::getpid();
    let is_working = AtomicBool::new(false);
    let mut work = Some(work);
    let mut outcome = Err(Errno::INTR);
    let stand_in = share_memory(libc::CLONE_FILES, &mut || {
        _ = SigSet::all().thread_block();
        outcome = move_into_link_name_space(namespace, Some(LinkNameSpaceType::User))
            .and_then(|()| process::set_parent_process_death_signal(Some(Signal::KILL)))
            .and_then(|()| {
                let is_orphan = process::getppid() != Some(caller);
                let work = work.take().filter(|_| !is_orphan).ok_or(Errno::SRCH)?;
                is_working.store(true, Ordering::SeqCst);
                Ok(panic::catch_unwind(AssertUnwindSafe(work)))
            });
        is_working.store(false, Ordering::SeqCst);
    })?;
    stand_in.reap();
    if is_working.load(Ordering::SeqCst) {
        // It was killed, and may have held a lock or left a value half written. A killed thread
        // takes its process with it too.
        std::process::abort();
    }
    Ok(outcome?.unwrap_or_else(|payload| panic::resume_unwind(payload)))
}
