//! What the commands `exec`, `allow`, `audit`, `stop`, `freeze` and `snapshot` say to a supervisor.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::audit::Denied;
use crate::error::Context;
use crate::policy::Policy;
use crate::sandbox::{Channel, Outcome, Report};

/// A supervisor may outlive an upgrade of Coldroom. Its socket's name holds the version of all that
/// it and its sandbox speak.
pub(super) const SOCKET: &str = "socket-2";
/// That of Coldroom 0.1.0, which understands [`Request::Stop`] alike. It sends no heartbeat, and its
/// errors are text.
pub(super) const FIRST_SOCKET: &str = "socket-1";

/// The bytes of every packet, which the supervisor of 0.1.0 demands. What is said is in a descriptor.
const PACKET: [[u8; 8]; 5] = [9i64.to_ne_bytes(), [0; 8], [0; 8], [0; 8], [0; 8]];

/// How often a supervisor tells a client that waits for an answer that it is still at work.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Carries the channel for a subreaper, and is answered with an `ExecContext` once no pause is under way.
    Exec { command: Vec<String> },
    /// Follows `Exec` on the same connection. It has no answer.
    Done { outcome: Outcome },
    /// The sandbox stays paused until the connection ends. It is answered with the policy.
    Pause,
    /// Follows `Pause`, and stops again whatever has woken.
    Settle,
    /// Follows `Pause`, and is answered with whether nothing has run since that, or since `Settle`.
    HasStayedStill,
    /// Is answered with [`Stopped`].
    Stop,
    /// Is answered with a `LateGrant`. The paths are absolute, and apart since they need not be UTF-8.
    Allow { ro: Vec<OsString>, network: Box<Policy> },
    /// Is answered with the directory of the run that records the sandbox.
    Run,
    /// Is answered with [`Snapshotted`].
    Snapshot,
    /// The same, but the image stays only for as long as the directory `owner`.
    SnapshotFor { owner: OsString },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshotted {
    pub(crate) digest: String,
    pub(crate) warnings: Vec<String>,
}

pub(super) type Answer<T, E = Error> = Result<T, E>;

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

impl Stopped {
    pub(super) fn of(report: &Report) -> crate::Result<Self> {
        let receipt = report.receipt().map(std::fs::read_to_string).transpose();
        Ok(Self {
            report: serde_json::to_value(report).cannot("write the report")?,
            status: report.exit_status(),
            denied: report.denied.clone(),
            warnings: report.warnings.clone(),
            verdict: None,
            receipt: receipt.cannot("read the receipt")?,
        })
    }
}

pub(super) fn answer<T: Serialize>(to: &Channel, answer: Answer<T>) -> io::Result<()> {
    send(to, &answer, None)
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
pub(super) fn address(folder: &File, socket: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd()))?)
}

/// The JSON travels in a memory file, so it has no size limit and sending never blocks.
pub(super) fn send(to: &Channel, value: &impl Serialize, fd: Option<BorrowedFd>) -> io::Result<()> {
    let mut file =
        File::from(rustix::fs::memfd_create(c"message", rustix::fs::MemfdFlags::CLOEXEC)?);
    io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
    file.rewind()?;
    let fds: Vec<BorrowedFd> = [file.as_fd()].into_iter().chain(fd).collect();
    Ok(to.send_packet(&[IoSlice::new(PACKET.as_flattened())], &fds)?)
}

/// `None` for a heartbeat.
pub(super) fn receive<T: DeserializeOwned>(
    from: &Channel,
) -> io::Result<Option<(T, Option<OwnedFd>)>> {
    let packet = from.receive_packet(&mut [IoSliceMut::new(&mut [0; size_of_val(&PACKET)])])?;
    let Some([file, fd, ..]) = packet.map(|packet| packet.fds) else {
        return Err(io::Error::other("it has ended"));
    };
    let Some(file) = file else { return Ok(None) };
    Ok(Some((serde_json::from_reader(io::BufReader::new(File::from(file)))?, fd)))
}

/// Only while there is ample room, so that a suspended client cannot block the supervisor.
pub(super) fn send_heartbeat(to: &Channel) {
    let mut fds = [PollFd::new(to, PollFlags::OUT)];
    if rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(1) {
        _ = to.send_packet(&[IoSlice::new(PACKET.as_flattened())], &[]);
    }
}

/// Does `work`, which may take long, with heartbeats to the client that waits for it.
pub(super) fn with_heartbeats<T>(to: &Channel, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        // Without the thread, the client only gives up sooner.
        _ = std::thread::Builder::new().name("heartbeat".into()).spawn_scoped(scope, move || {
            while done.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                send_heartbeat(to);
            }
        });
        work()
    })
}

/// Whether a message, or the end, has come within `time`.
pub(super) fn is_readable(from: &Channel, time: Duration) -> io::Result<bool> {
    let time = Timespec::try_from(time).map_err(io::Error::other)?;
    let mut fds = [PollFd::new(from, PollFlags::IN)];
    Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, Some(&time)))? > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn an_error_crosses_the_socket_whole_after_a_heartbeat() {
        let (client, supervisor) = Channel::pair().unwrap();
        let sent = Error::refused("no").with_help("ask").at(Some("a.toml:1:2".into()));
        let sent = sent.caused_by(rustix::io::Errno::ROFS);
        send_heartbeat(&supervisor);
        send(&supervisor, &Answer::<()>::Err(sent.clone()), None).unwrap();
        assert!(receive::<Answer<()>>(&client).unwrap().is_none());
        let got = receive::<Answer<()>>(&client).unwrap().unwrap().0.unwrap_err();
        assert_eq!(
            (got.kind(), got.message(), got.help()),
            (ErrorKind::Refused, "no", Some("ask"))
        );
        assert_eq!(got.to_string(), sent.to_string());
        let cause = std::error::Error::source(&got).unwrap().downcast_ref::<io::Error>();
        assert_eq!(cause.unwrap().kind(), io::ErrorKind::ReadOnlyFilesystem);
    }
}
