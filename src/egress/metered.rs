//! The outer side of a connection, whose bytes are counted for the timeline.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::audit::Timeline;
use crate::audit::timeline::{Event, Kind};

pub(super) struct Metered {
    pub(super) stream: TcpStream,
    pub(super) traffic: Traffic,
}

/// Dropping it records the connection's end.
pub(super) struct Traffic {
    timeline: Timeline,
    pub(super) sent: u64,
    pub(super) received: u64,
}

impl Metered {
    /// A connection that the sandbox has made.
    pub(super) fn to(target: impl ToString, stream: TcpStream, timeline: &Timeline) -> Self {
        Self::new(target.to_string(), false, stream, timeline)
    }

    /// One that came in for a port of the sandbox's.
    pub(super) fn inbound(port: u16, stream: TcpStream, timeline: &Timeline) -> Self {
        Self::new(format!("127.0.0.1:{port}"), true, stream, timeline)
    }

    fn new(target: String, inbound: bool, stream: TcpStream, timeline: &Timeline) -> Self {
        let cause = timeline.act(Kind::Connections, Event::Connect { target, inbound });
        let timeline = cause.map(|cause| timeline.by(cause)).unwrap_or_default();
        Self { stream, traffic: Traffic { timeline, sent: 0, received: 0 } }
    }

    fn count(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if let Poll::Ready(Ok(count)) = written {
            self.traffic.sent += count as u64;
        }
        written
    }
}

/// For what the process does whose connection was accepted inside.
pub(super) fn by_client(timeline: &Timeline, client: &TcpStream) -> Timeline {
    let ends = || client.peer_addr().ok().zip(client.local_addr().ok());
    match timeline.is_on().then(ends).flatten() {
        Some((from, to)) => timeline.by_client(from, to),
        None => timeline.clone(),
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.timeline.note(Event::Close { sent: self.sent, received: self.received });
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.traffic.received += (buffer.filled().len() - before) as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.count(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, pieces);
        self.count(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
