//! The tokio forms of the calls that wait for a command.
//!
//! Each runs on tokio's blocking pool. Dropping the future kills its command.

use std::sync::Arc;

use super::{Exec, Finished, Session};
use crate::Result;
use crate::error::Context;
use crate::qa::Qa;
use crate::sandbox::{Cancel, Report, Sandbox};

impl Sandbox {
    /// Like [`run`](Self::run). Dropping the future kills the command, in place of `cancel_on`.
    pub async fn run_async(self) -> Result<Report> {
        blocking(|cancel| self.cancel_on(cancel).run()).await
    }

    /// Like [`start`](Self::start).
    pub async fn start_async(self) -> Result<Session> {
        blocking(|_| self.start()).await
    }
}

impl Qa {
    /// Like [`run`](Self::run). Dropping the future kills the command, in place of `cancel_on`.
    pub async fn run_async(self) -> Result<Report> {
        blocking(|cancel| self.cancel_on(cancel).run()).await
    }

    /// Like [`start`](Self::start).
    pub async fn start_async(self) -> Result<Session> {
        blocking(|cancel| self.cancel_on(cancel).start()).await
    }
}

impl Session {
    /// Like [`exec`](Self::exec). Dropping the future kills the command, in place of `cancel_on`.
    pub async fn exec_async(self: &Arc<Self>, exec: Exec) -> Result<Finished> {
        let session = Arc::clone(self);
        blocking(move |cancel| session.exec(exec.cancel_on(cancel))).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
) -> Result<T> {
    struct OnDrop(Cancel);

    impl Drop for OnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }

    let on_drop = OnDrop(Cancel::new());
    let cancel = on_drop.0.clone();
    tokio::task::spawn_blocking(move || work(&cancel)).await.cannot("finish a blocking task")?
}
