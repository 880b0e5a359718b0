//! The connection on which one member's Coldroom asks another's for a socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use coldroom_jail::Channel;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::net::UnixStream;

/// One packet socket, twice: tokio waits on it as on a stream, and cannot pass a descriptor.
pub(super) struct Line {
    readiness: UnixStream,
    channel: Channel,
}

impl Line {
    /// No sandbox of this store can see its sockets. This also turns away a sandbox of another
    /// store that was granted the directory: it has the caller's uid, but not its user namespace.
    pub(super) fn new(socket: UnixStream) -> io::Result<Self> {
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user"));
        let other = socket.peer_cred()?;
        if other.uid() != rustix::process::geteuid().as_raw()
            || namespace(&other.pid().unwrap_or(0).to_string())? != namespace("self")?
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { channel: Channel(socket.as_fd().try_clone_to_owned()?), readiness: socket })
    }

    /// Each side sends one packet, for which there is always room.
    pub(super) fn send(&self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
        Ok(self.channel.send_packet(&[IoSlice::new(bytes)], fds)?)
    }

    /// The length of the next packet, and the descriptor that came with it.
    pub(super) async fn receive(&self, room: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
        let read = || Ok(self.channel.receive_packet(&mut [IoSliceMut::new(room)])?);
        let packet = self.readiness.async_io(Interest::READABLE, read).await?;
        let packet = packet.ok_or(Errno::CONNREFUSED)?;
        let [first, ..] = packet.fds;
        Ok((packet.length, first))
    }
}
