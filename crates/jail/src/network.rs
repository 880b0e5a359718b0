//! Sockets in a jail's network that take a capability, and that no process inside ever holds.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Result;
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};
use rustix::thread::move_into_link_name_space;

use crate::channel::Channel;
use crate::message::{Event, Failure};
use crate::step::Step;
use crate::sys;

/// What it takes to answer, from outside, for addresses that the jail does not have.
pub struct NetworkControl {
    /// An rtnetlink socket.
    pub routes: OwnedFd,
    /// A raw socket for TCP over IPv4.
    pub packets: OwnedFd,
}

impl NetworkControl {
    /// For the network of `socket`, which [`Query::Socket`](crate::Query::Socket) gave.
    pub fn of(socket: BorrowedFd) -> Result<Self> {
        let network = sys::network_of(socket)?;
        let user = sys::owner_of(network.as_fd())?;
        let (ours, theirs) = Channel::pair()?;
        // A program with threads cannot join a user namespace, so a child does. It stays out of the
        // jail's PID namespace, where the command could see it.
        let child = sys::fork(0, |_| {
            if let Err(errno) = enter_and_send(&user, &network, &theirs) {
                _ = theirs.report(Event::Failed(Failure { step: Step::Answer, path: b"", errno }));
            }
        })?;
        drop(theirs);
        child.reap();
        Ok(Self { routes: ours.next_answer()?, packets: ours.next_answer()? })
    }
}

fn enter_and_send(user: &OwnedFd, network: &OwnedFd, asker: &Channel) -> Result<()> {
    move_into_link_name_space(user.as_fd(), None)?;
    move_into_link_name_space(network.as_fd(), None)?;
    for (family, protocol) in
        [(AddressFamily::NETLINK, None), (AddressFamily::INET, Some(ipproto::TCP))]
    {
        let socket =
            rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
        asker.report(Event::Answer(socket))?;
    }
    Ok(())
}
