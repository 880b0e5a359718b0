//! What the commands `exec`, `stop` and `freeze` say to a supervisor.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::audit::Denied;
use crate::sandbox::{Channel, Outcome, Tag};

/// A supervisor may outlive an upgrade of Coldroom. Its socket's name holds the version of all that
/// it and its sandbox speak.
const SOCKET: &str = "socket-1";

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Carries the channel for a keeper, and is answered with the door.
    Exec { command: Vec<String> },
    /// Follows `Exec` on the same connection. It has no answer.
    Done { outcome: Outcome },
    /// The sandbox stays paused until the connection ends. It is answered with the policy.
    Pause,
    /// Is answered with [`Stopped`].
    Stop,
}

/// An answer, or the text of an error.
pub(super) type Answer<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Stopped {
    pub(crate) report: serde_json::Value,
    pub(crate) status: u8,
    pub(crate) denied: Denied,
    /// What a person should be told, a line each.
    pub(crate) warnings: Vec<String>,
    pub(crate) verdict: Option<String>,
    pub(crate) receipt: Option<String>,
}

pub(super) fn socket() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

/// By way of the open folder, since a socket's address holds only 107 bytes.
pub(super) fn address(folder: &File) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))?)
}

/// The JSON travels in a memory file, so it has no size limit and sending never blocks.
pub(super) fn send(to: &Channel, value: &impl Serialize, fd: Option<BorrowedFd>) -> io::Result<()> {
    let mut file =
        File::from(rustix::fs::memfd_create(c"message", rustix::fs::MemfdFlags::CLOEXEC)?);
    io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
    file.rewind()?;
    let fds: Vec<BorrowedFd> = [file.as_fd()].into_iter().chain(fd).collect();
    Ok(to.send(Tag::Answer, &[], &fds)?)
}

pub(super) fn receive<T: DeserializeOwned>(from: &Channel) -> io::Result<(T, Option<OwnedFd>)> {
    let Some([Some(file), fd, ..]) = from.receive(&mut [])?.map(|message| message.fds) else {
        return Err(io::Error::other("it has ended"));
    };
    Ok((serde_json::from_reader(io::BufReader::new(File::from(file)))?, fd))
}
