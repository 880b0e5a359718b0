//! A socket that carries packets and descriptors. Init uses it too, so nothing here allocates.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

const MOST_FDS: usize = 4;
const CONTROL: usize = rustix::cmsg_space!(ScmRights(MOST_FDS));

/// One end of a pair of packet sockets.
#[derive(Debug)]
pub struct Channel(pub OwnedFd);

/// What came with one packet.
pub struct Packet {
    /// How many bytes were stored.
    pub length: usize,
    /// In the order of sending.
    pub fds: [Option<OwnedFd>; MOST_FDS],
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    /// Two ends that are connected to each other.
    pub fn pair() -> Result<(Self, Self)> {
        let kind = SocketType::SEQPACKET;
        let (a, b) =
            rustix::net::socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a), Self(b)))
    }

    /// Sends `parts` as one packet, which must not be empty.
    pub fn send_packet(&self, parts: &[IoSlice], fds: &[BorrowedFd]) -> Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::MSGSIZE);
        }
        retry_on_intr(|| rustix::net::sendmsg(self, parts, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// The next packet, or `None` when the other end has gone. Bytes beyond `parts` are dropped.
    pub fn receive_packet(&self, parts: &mut [IoSliceMut]) -> Result<Option<Packet>> {
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = loop {
            match rustix::net::recvmsg(self, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // The other end left a packet unread. That is reported once, before its last words.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => break received?.bytes,
            }
        };
        let mut fds = [const { None }; MOST_FDS];
        if let Some(RecvAncillaryMessage::ScmRights(passed)) = control.drain().next() {
            for (slot, fd) in fds.iter_mut().zip(passed) {
                *slot = Some(fd);
            }
        }
        Ok((length > 0).then_some(Packet { length, fds }))
    }
}
