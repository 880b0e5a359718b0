//! The tokio forms of the calls that wait for a command.
//!
//! Each runs on tokio's blocking pool. Dropping the future kills its command.

use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags};

use super::{Exec, Finished, Session};
use crate::Result;
use crate::error::Context;
use crate::policy::Policy;
use crate::qa::Qa;
use crate::sandbox::{Cancel, LateGrant, Report, Sandbox};

impl Sandbox {
    /// Like [`run`](Self::run). Dropping the future kills the command.
    pub async fn run_async(self) -> Result<Report> {
        let callers = self.invocation.cancel.clone();
        blocking(callers, |cancel| self.cancel_on(cancel).run()).await
    }

    /// Like [`start`](Self::start).
    pub async fn start_async(self) -> Result<Session> {
        blocking(None, |_| self.start()).await
    }
}

impl Qa {
    /// Like [`run`](Self::run). Dropping the future kills the command.
    pub async fn run_async(self) -> Result<Report> {
        let callers = self.invocation.cancel.clone();
        blocking(callers, |cancel| self.cancel_on(cancel).run()).await
    }

    /// Like [`start`](Self::start).
    pub async fn start_async(self) -> Result<Session> {
        if self.invocation.spec.policy.build.is_none() {
            return blocking(None, |_| self.start()).await;
        }
        let callers = self.invocation.cancel.clone();
        blocking(callers, |cancel| self.cancel_on(cancel).start()).await
    }
}

impl Session {
    /// Like [`exec`](Self::exec). Dropping the future kills the command.
    pub async fn exec_async(self: &Arc<Self>, exec: Exec) -> Result<Finished> {
        let session = Arc::clone(self);
        blocking(exec.cancel.clone(), move |cancel| session.exec(exec.cancel_on(cancel))).await
    }

    /// Like [`allow`](Self::allow). Dropping the future does not take the grant back.
    pub async fn allow_async(self: &Arc<Self>, policy: Policy) -> Result<LateGrant> {
        let session = Arc::clone(self);
        blocking(None, move |_| session.allow(policy)).await
    }

    /// Like [`stop`](Self::stop), whoever else holds the session. A command that is still running
    /// counts as killed. Later commands, and a second stop, give an error.
    pub async fn stop_async(self: Arc<Self>) -> Result<Report> {
        blocking(None, move |_| self.end()).await
    }
}

/// `work` gets a handle of its own, since the caller's may be shared with other commands. It is
/// cancelled when the future is dropped, and when the caller's is.
async fn blocking<T: Send + 'static>(
    callers: Option<Cancel>,
    work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
) -> Result<T> {
    let on_drop = CancelOnDrop(Cancel::new());
    let own = on_drop.0.clone();
    let task = tokio::task::spawn_blocking(move || match callers {
        Some(callers) => with_forwarding(&callers, &own, work),
        None => work(&own),
    });
    task.await.cannot("finish a blocking task")?
}

/// Does `work`, and meanwhile cancels `to` if `from` is cancelled.
fn with_forwarding<T>(
    from: &Cancel,
    to: &Cancel,
    work: impl FnOnce(&Cancel) -> Result<T>,
) -> Result<T> {
    if from.is_cancelled() {
        return work(from);
    }
    let watch = |cancel| {
        let descriptor = Cancel::descriptor(cancel).cannot("watch for a cancellation")?;
        Result::<_>::Ok(PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
    };
    let mut either = [watch(from)?, watch(to)?];
    let forward = move || {
        // If it cannot be watched, the command must not go on beyond the caller's reach.
        _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut either, None));
        to.cancel();
    };
    thread::scope(|scope| {
        let _ends_the_thread = CancelOnDrop(to.clone());
        let builder = thread::Builder::new().name("cancel".into());
        builder.spawn_scoped(scope, forward).cannot("start a thread")?;
        work(to)
    })
}

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
