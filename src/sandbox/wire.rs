//! The messages between Coldroom and the processes that it keeps inside a sandbox.
//!
//! Init uses this too, so nothing here allocates.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    /// To init: its ids are mapped, and it is in its cgroup.
    Go,
    /// From init: every layer is on. It carries the seccomp listener, if there is one.
    Ready,
    /// Carries a command line and three streams. The numbers are 1 if they are a terminal,
    /// and 1 if the command is to take the uid and the gid that follow.
    Run,
    /// Send the numbered signal to the command's process group.
    Signal,
    /// End the command and all that it started.
    Kill,
    /// Asks for a TCP socket of the numbered family in the sandbox's network, on the channel that it carries.
    Socket,
    /// Asks for the master of a new terminal, likewise.
    Terminal,
    /// Asks for a process that runs one command for whoever holds the channel that it carries.
    Keeper,
    /// Asks init to send the numbered signal to every other process, unless that is 0, and
    /// then to answer with its /proc.
    Everyone,
    /// Carries what was asked for.
    Answer,
    /// The command was suspended.
    Stopped,
    /// The wait status, the CPU microseconds, the peak kilobytes, and 1 if a limited tmpfs is full.
    Exited,
    /// The errno of a program that could not be executed.
    NotExecuted,
    /// An errno. The text is the action, a NUL, and the path.
    Failed,
}

impl Tag {
    const ALL: [Self; 14] = [
        Self::Go,
        Self::Ready,
        Self::Run,
        Self::Signal,
        Self::Kill,
        Self::Socket,
        Self::Terminal,
        Self::Keeper,
        Self::Everyone,
        Self::Answer,
        Self::Stopped,
        Self::Exited,
        Self::NotExecuted,
        Self::Failed,
    ];
}

const MOST_FDS: usize = 4;
const CONTROL: usize = rustix::cmsg_space!(ScmRights(MOST_FDS));

pub(crate) struct Message<'a> {
    pub(crate) tag: Tag,
    pub(crate) numbers: [i64; 4],
    pub(crate) fds: [Option<OwnedFd>; MOST_FDS],
    pub(crate) text: &'a [u8],
}

/// One end of a pair of packet sockets.
#[derive(Debug)]
pub(crate) struct Channel(pub(crate) OwnedFd);

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub(crate) fn pair() -> Result<(Self, Self)> {
        let family = AddressFamily::UNIX;
        let kind = SocketType::SEQPACKET;
        let (a, b) = rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a), Self(b)))
    }

    pub(crate) fn send(&self, tag: Tag, numbers: &[i64], fds: &[BorrowedFd]) -> Result<()> {
        self.send_text(tag, numbers, fds, [b""; 3])
    }

    pub(crate) fn send_text(
        &self,
        tag: Tag,
        numbers: &[i64],
        fds: &[BorrowedFd],
        [a, b, c]: [&[u8]; 3],
    ) -> Result<()> {
        let mut head = [[0; 8]; 5];
        for (slot, number) in head.iter_mut().zip([tag as i64].iter().chain(numbers)) {
            *slot = number.to_ne_bytes();
        }
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::MSGSIZE);
        }
        let parts = [head.as_flattened(), a, b, c].map(IoSlice::new);
        retry_on_intr(|| rustix::net::sendmsg(self, &parts, &mut control, SendFlags::NOSIGNAL))
            .map(drop)
    }

    /// The next message, or `None` when the other end has gone. Text beyond `room` is dropped.
    pub(crate) fn receive<'a>(&self, room: &'a mut [u8]) -> Result<Option<Message<'a>>> {
        let mut head = [[0; 8]; 5];
        let mut space = [MaybeUninit::uninit(); CONTROL];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut parts = [IoSliceMut::new(head.as_flattened_mut()), IoSliceMut::new(room)];
        let received = loop {
            match rustix::net::recvmsg(self, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // The other end left a message unread. That is reported once, before its last words.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => break received?,
            }
        };
        let Some(length) = received.bytes.checked_sub(size_of_val(&head)) else { return Ok(None) };
        let mut fds = [const { None }; MOST_FDS];
        if let Some(RecvAncillaryMessage::ScmRights(passed)) = control.drain().next() {
            fds.iter_mut().zip(passed).for_each(|(slot, fd)| *slot = Some(fd));
        }
        let [tag, numbers @ ..] = head.map(i64::from_ne_bytes);
        let tag = Tag::ALL.into_iter().find(|known| *known as i64 == tag).ok_or(Errno::PROTO)?;
        Ok(Some(Message { tag, numbers, fds, text: &room[..length] }))
    }

    /// Asks for a descriptor. The answer comes on a channel of its own, so any thread may ask.
    pub(crate) fn ask(&self, tag: Tag, number: i64) -> Result<OwnedFd> {
        let (ours, theirs) = Self::pair()?;
        self.send(tag, &[number], &[theirs.as_fd()])?;
        drop(theirs);
        match ours.receive(&mut [])? {
            Some(Message { tag: Tag::Answer, fds: [Some(fd), ..], .. }) => Ok(fd),
            Some(Message { tag: Tag::Failed, numbers: [errno, ..], .. }) => {
                Err(Errno::from_raw_os_error(errno as i32))
            }
            _ => Err(Errno::PIPE),
        }
    }
}
