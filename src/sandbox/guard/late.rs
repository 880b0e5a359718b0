//! The watch over what is hidden in a tree that was granted late.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use coldroom_jail::{Channel, Namespaces, Request};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::watch::Watch;
use crate::Result;
use crate::error::Context;
use crate::policy::guards::Watched;
use crate::sandbox::signals::Cancel;
use crate::text::printable;

/// It knows which files the masks are to lie on, and already hears of changes.
pub(in crate::sandbox) struct ReadyWatch(Watch);

/// It has a thread of its own, which ends the sandbox if a mask has not held.
pub(in crate::sandbox) struct LateWatch {
    stop: Cancel,
    thread: Option<JoinHandle<Result<Watch>>>,
}

impl ReadyWatch {
    pub(in crate::sandbox) fn new(watched: &BTreeMap<PathBuf, Watched>) -> Self {
        Self(Watch::new(watched))
    }

    /// The thread waits until the sender is dropped. The watched views start at `tree`.
    pub(in crate::sandbox) fn start(
        self,
        tree: Namespaces,
        init: &Arc<Channel>,
    ) -> Result<(LateWatch, mpsc::Sender<()>)> {
        let Self(mut watch) = self;
        let stop = Cancel::new();
        let (go, waiting) = mpsc::channel();
        let stopped = stop.clone();
        let init = Arc::clone(init);
        let thread = thread::Builder::new().name("late-watch".into()).spawn(move || {
            _ = waiting.recv();
            let kept = keep(&mut watch, &tree, &stopped);
            if kept.is_err() {
                _ = init.request(Request::Kill);
            }
            kept.map(|()| watch)
        });
        Ok((LateWatch { stop, thread: Some(thread.cannot("start a thread")?) }, go))
    }
}

impl LateWatch {
    /// Runs once nothing is left inside.
    pub(in crate::sandbox) fn finish(mut self, warnings: &mut Vec<String>) -> Result<()> {
        self.stop.cancel();
        let thread = self.thread.take().expect("only this and the drop take the thread");
        let mut watch = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let held = watch.finish();
        warnings.extend(watch.notes().map(|(path, what)| format!("{} {what}", printable(path))));
        warnings.extend(watch.shortfall());
        held
    }
}

impl Drop for LateWatch {
    fn drop(&mut self) {
        self.stop.cancel();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

fn keep(watch: &mut Watch, tree: &Namespaces, stop: &Cancel) -> Result<()> {
    let action = "watch the guarded files";
    loop {
        let left = watch.wake_at().map(|at| at.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        let watched = [stop.descriptor().cannot(action)?].into_iter().chain(watch.descriptor());
        let mut fds: Vec<PollFd> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, left.as_ref()))
            .cannot(action)?;
        if stop.is_cancelled() {
            return Ok(());
        }
        watch.check(tree)?;
    }
}
