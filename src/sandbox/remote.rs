//! How another thread reaches a sandbox while its one command runs.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use coldroom_jail::{Channel, Request};

use super::exec_context::ExecContext;
use super::late::Grantor;
use super::report::{PublishedPort, Report};
use super::signals::Cancel;
use crate::Result;
use crate::error::Context;
use crate::policy::Blueprint;

pub(crate) struct Remote {
    pub(crate) blueprint: Arc<Blueprint>,
    pub(crate) context: ExecContext,
    pub(crate) grantor: Grantor,
    pub(crate) published: Vec<PublishedPort>,
    /// Kills the command, and with it all else inside.
    pub(crate) cancel: Cancel,
    pub(super) init: Arc<Channel>,
}

impl Remote {
    /// Starts a subreaper, which runs one command for whoever holds the other end of `channel`.
    pub(crate) fn admit(&self, channel: OwnedFd) -> Result<()> {
        admit(&self.init, channel)
    }

    /// Sends SIGTERM to the command's process group.
    pub(crate) fn terminate(&self) {
        _ = self.init.request(Request::Signal(libc::SIGTERM));
    }
}

pub(super) fn admit(init: &Channel, channel: OwnedFd) -> Result<()> {
    init.request(Request::Subreaper(Channel(channel))).cannot("reach the sandbox, which has ended")
}

/// Holds a [`Remote`] for as long as the command runs.
pub(crate) trait Attendant: Send + Sync {
    /// Comes before the command starts.
    fn begin(&mut self, remote: Remote) -> Result<()>;

    /// Comes once the sandbox has gone.
    fn end(&mut self, report: &mut Result<Report>);
}
