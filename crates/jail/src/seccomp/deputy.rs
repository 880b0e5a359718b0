//! Takes errands to init, and answers their callers.
//!
//! It has a thread of its own, since init's copy of a call waits for the listener too.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use libc::seccomp_notif_resp;
use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags, Result, retry_on_intr};
use rustix::process::Pid;

use super::caller::{Caller, Copied};
use super::listener::Call;
use crate::channel::Channel;
use crate::errand::{Action, DECLINED, Errand};
use crate::sys::notify;

pub(super) struct Deputy {
    route: Route,
    /// To the thread, which starts with the first errand.
    queue: OnceLock<Sender<Job>>,
}

#[derive(Clone)]
struct Route {
    /// Weak, so that init is not left waiting on a listener that nobody reads.
    listener: Weak<OwnedFd>,
    init: Pid,
    channel: Arc<Channel>,
}

struct Job {
    call: Call,
    errno_if_declined: i32,
}

impl Deputy {
    pub(super) fn new(listener: Weak<OwnedFd>, init: Pid, channel: Arc<Channel>) -> Self {
        Self { route: Route { listener, init, channel }, queue: OnceLock::new() }
    }

    /// Returns whether the call will be answered.
    pub(super) fn take(&self, call: &Call, errno_if_declined: i32) -> bool {
        let queue = self.queue.get_or_init(|| {
            let (queue, jobs) = mpsc::channel();
            let route = self.route.clone();
            let work = move || jobs.iter().for_each(|job| route.answer(&job));
            // Without the thread, sending fails.
            _ = thread::Builder::new().name("deputy".into()).spawn(work);
            queue
        });
        queue.send(Job { call: call.clone(), errno_if_declined }).is_ok()
    }
}

impl Route {
    fn answer(&self, job: &Job) {
        let mut answer = seccomp_notif_resp { id: job.call.id, val: 0, error: 0, flags: 0 };
        match self.run(&job.call) {
            Ok(value) => answer.val = value,
            Err(DECLINED) => answer.error = -job.errno_if_declined,
            Err(errno) => answer.error = -errno.raw_os_error(),
        }
        // This fails only if the caller or the listener has gone.
        _ = self.listener().and_then(|fd| retry_on_intr(|| notify::send(fd.as_fd(), answer)));
    }

    /// Returns what the call is to return.
    fn run(&self, call: &Call) -> Result<i64> {
        let Copied { start, path, action } = Caller::of(call).copy_errand(self.init)?;
        // Otherwise `start` could be a directory of some other process, outside the jail.
        retry_on_intr(|| notify::confirm_waiting(self.listener()?.as_fd(), call.id))?;
        let file = self.channel.ask_errand(&Errand { start, path: &path, action })?;
        let Action::Open { flags, .. } = action else { return Ok(0) };
        let flags =
            if flags.contains(OFlags::CLOEXEC) { FdFlags::CLOEXEC } else { FdFlags::empty() };
        let listener = self.listener()?;
        retry_on_intr(|| notify::add_fd(listener.as_fd(), call.id, file.as_fd(), flags))
            .map(i64::from)
    }

    fn listener(&self) -> Result<Arc<OwnedFd>> {
        self.listener.upgrade().ok_or(Errno::PIPE)
    }
}
