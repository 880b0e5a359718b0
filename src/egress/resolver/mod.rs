//! The sandbox's name server. An allowed name gets a stand-in address, and any other is denied.
//!
//! Every sandbox has one, so it is one plain thread, and the command does not wait for its start.

mod message;
#[cfg(test)]
mod tests;
mod zone;

use std::net::UdpSocket;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use coldroom_jail::{Channel, Query};
use rustix::event::{PollFd, PollFlags, poll};

use self::message::Question;
use self::zone::Zone;
use super::StandIns;
use crate::Result;
use crate::audit::Violations;
use crate::error::Context;
use crate::policy::Current;
use crate::policy::hosts::Network;

/// How long init has to hand over the socket.
const PATIENCE: Duration = Duration::from_secs(60);

/// Drop it only after the jail. That waits until every denied name is recorded.
pub(crate) struct Resolver {
    handover: Option<mpsc::SyncSender<Arc<Channel>>>,
    init: Option<Arc<Channel>>,
    thread: Option<JoinHandle<()>>,
}

impl Resolver {
    /// Starts the thread, which can get ready while the sandbox is still being built.
    pub(crate) fn start(
        network: &Current<Network>,
        stand_ins: &StandIns,
        violations: &Violations,
    ) -> Result<Self> {
        let zone = Zone::new(network.clone(), stand_ins.clone(), violations.clone());
        let (handover, given) = mpsc::sync_channel::<Arc<Channel>>(1);
        let thread = thread::Builder::new().name("resolver".into()).spawn(move || {
            // The socket closes on a failure, and every later look-up then fails at once.
            if let Ok(init) = given.recv()
                && let Err(error) = serve(zone, &init)
            {
                tracing::debug!(%error, "the resolver ended");
            }
        });
        let thread = Some(thread.cannot("start the resolver")?);
        Ok(Self { handover: Some(handover), init: None, thread })
    }

    pub(crate) fn serve(&mut self, init: &Arc<Channel>) {
        self.init = Some(Arc::clone(init));
        if let Some(thread) = self.handover.take() {
            _ = thread.send(Arc::clone(init));
        }
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.handover = None;
        // Init's death has hung up already, unless another child of this program holds its end.
        if let Some(init) = &self.init {
            _ = rustix::net::shutdown(&**init, rustix::net::Shutdown::Both);
        }
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

/// Goes on until init hangs up and no question is left.
fn serve(mut zone: Zone, init: &Channel) -> std::io::Result<()> {
    let socket = UdpSocket::from(init.ask(Query::NameServer, Some(PATIENCE))?);
    socket.set_nonblocking(true)?;
    // A question fits in far less. What follows it is of no use here.
    let mut packet = [0; 512];
    loop {
        let mut ready =
            [PollFd::new(&socket, PollFlags::IN), PollFd::new(init, PollFlags::empty())];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if ready[0].revents().is_empty() {
            return Ok(());
        }
        if let Ok((length, client)) = socket.recv_from(&mut packet)
            && let Some(question) = Question::parse(&packet[..length])
        {
            _ = socket.send_to(&question.reply(&zone.answer(&question)), client);
        }
    }
}
