//! The answers that go on: progress, logs, events, and the streams of a command.
//!
//! Whoever writes one has a [`Line`], which works before the head is sent. So a client that has its
//! answer to `attach` can start the container, and misses nothing.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::pin;
use std::thread;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::{Either, select};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::reply::JSON;
use super::{Call, Reply, Slot};
use crate::docker::refusal::Answer;
use crate::error::Context;

/// How often a wait looks whether its client is still there.
pub(in crate::docker) const TICK: Duration = Duration::from_millis(250);
/// The most that one message holds.
const LONGEST: usize = 64 << 10;
/// For a client to read the head, and to notice the end.
const PATIENCE: Duration = Duration::from_secs(2);

/// The way to one client, for any thread. Each message becomes one chunk of the answer.
pub(in crate::docker) struct Line {
    socket: OwnedFd,
    _slot: Slot,
}

/// The other end of a line. It is a packet socket too, on which tokio waits as on a stream.
struct Far(UnixStream);

impl Line {
    /// Waits while the client is slow.
    pub(in crate::docker) fn send(&self, bytes: &[u8]) -> io::Result<()> {
        for message in bytes.chunks(LONGEST) {
            retry_on_intr(|| net::send(&self.socket, message, SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    pub(in crate::docker) fn send_json(&self, document: &Value) -> io::Result<()> {
        self.send(format!("{document}\r\n").as_bytes())
    }

    /// The client's next input, or `None` at its end.
    pub(in crate::docker) fn receive(&self) -> Option<Vec<u8>> {
        let mut message = vec![0; LONGEST];
        let length = retry_on_intr(|| rustix::io::read(&self.socket, &mut message)).ok()?;
        message.truncate(length);
        (length > 0).then_some(message)
    }

    /// Ends the answer, and wakes whoever waits here. What was sent still arrives.
    pub(in crate::docker) fn close(&self) {
        _ = net::shutdown(&self.socket, Shutdown::Both);
    }

    pub(in crate::docker) fn is_closed(&self) -> bool {
        has_hung_up(&self.socket)
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // A child that another thread has just forked may still hold the descriptor.
        self.close();
    }
}

impl Call {
    /// An answer of JSON documents, which `work` sends from a thread of its own.
    pub(in crate::docker) fn progress(mut self, work: impl FnOnce(Line) + Send + 'static) -> Reply {
        let (response, line) = self.open(JSON)?;
        in_background(move || work(line)).map(|()| response)
    }

    /// An answer with a command's output. If the client asks for that, it has the input too.
    pub(in crate::docker) fn streams(&mut self, has_terminal: bool) -> Answer<(Response, Line)> {
        let kind = if has_terminal { "raw" } else { "multiplexed" };
        self.open(&format!("application/vnd.docker.{kind}-stream"))
    }

    fn open(&mut self, content_type: &str) -> Answer<(Response, Line)> {
        let pair = || -> io::Result<_> {
            let (near, far) = net::socketpair(
                AddressFamily::UNIX,
                SocketType::SEQPACKET,
                SocketFlags::CLOEXEC,
                None,
            )?;
            rustix::io::ioctl_fionbio(&far, true)?;
            Ok((near, Far(UnixStream::from_std(far.into())?)))
        };
        let (socket, far) = pair().cannot("make a socket pair")?;
        let line = Line { socket, _slot: self.slot.clone() };
        let kind = [(header::CONTENT_TYPE, content_type)];
        if let Some(upgrade) = self.upgrade.take() {
            tokio::spawn(take_over(upgrade, far, self.slot.clone()));
            let agreed = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, "tcp")];
            return Ok(((StatusCode::SWITCHING_PROTOCOLS, kind, agreed).into_response(), line));
        }
        far.end_input();
        let chunks = futures_util::stream::unfold(far, |far| async move {
            far.receive().await.map(|message| (io::Result::Ok(message), far))
        });
        Ok(((kind, Body::from_stream(chunks)).into_response(), line))
    }
}

pub(in crate::docker) fn in_background(work: impl FnOnce() + Send + 'static) -> Answer<()> {
    Ok(thread::Builder::new()
        .name("docker-stream".into())
        .spawn(work)
        .map(drop)
        .cannot("start a thread")?)
}

impl Far {
    async fn receive(&self) -> Option<Bytes> {
        loop {
            self.0.readable().await.ok()?;
            let mut message = Vec::with_capacity(LONGEST);
            match self.0.try_read_buf(&mut message) {
                Ok(0) => return None,
                Ok(_) => return Some(Bytes::copy_from_slice(&message)),
                // The line left input unread. That is reported once, before its last messages.
                Err(error) if error.raw_os_error() == Some(Errno::CONNRESET.raw_os_error()) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => return None,
            }
        }
    }

    async fn send(&self, message: &[u8]) -> io::Result<()> {
        self.0
            .async_io(tokio::io::Interest::WRITABLE, || {
                Ok(net::send(&self.0, message, SendFlags::NOSIGNAL)?)
            })
            .await
            .map(drop)
    }

    fn end_input(&self) {
        _ = net::shutdown(&self.0, Shutdown::Write);
    }
}

impl Drop for Far {
    fn drop(&mut self) {
        _ = net::shutdown(&self.0, Shutdown::Both);
    }
}

/// Joins a client's connection to a line, until the line ends or the client has gone.
async fn take_over(upgrade: OnUpgrade, far: Far, _slot: Slot) {
    let Ok(Ok(parts)) = upgrade.await.map(|it| it.downcast::<TokioIo<UnixStream>>()) else {
        return;
    };
    let mut client = parts.io.into_inner();
    let (from_client, mut to_client) = client.split();
    let input = async {
        let mut from_client = AsyncReadExt::chain(&parts.read_buf[..], from_client);
        let mut message = vec![0; LONGEST];
        while let Ok(length @ 1..) = from_client.read(&mut message).await {
            // What nobody takes is read all the same, or closing would reset the connection.
            _ = far.send(&message[..length]).await;
        }
        far.end_input();
        // The end of input is also how a client that has gone looks.
        while !has_hung_up(from_client.get_ref().1.as_ref()) {
            sleep(TICK).await;
        }
    };
    let output = async {
        // docker-py loses what it reads together with the head.
        let has_read_head = async {
            while coldroom_jail::unread_by_peer(to_client.as_ref().as_fd()) == Ok(true) {
                sleep(Duration::from_millis(1)).await;
            }
        };
        _ = timeout(PATIENCE, has_read_head).await;
        while let Some(message) = far.receive().await {
            to_client.write_all(&message).await?;
        }
        to_client.shutdown().await
    };
    if let Either::Right((_, input)) = select(pin!(input), pin!(output)).await {
        _ = net::shutdown(&far.0, Shutdown::Both);
        _ = timeout(PATIENCE, input).await;
    }
}

fn has_hung_up(socket: impl AsFd) -> bool {
    let mut fds = [PollFd::new(&socket, PollFlags::empty())];
    rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(1)
}
