//! A large plain-HTTP reply. It is taken out of hyper's hands, so that its body can be spliced.

use std::io;

use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::Connection;
use hyper::http::response::Parts;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::splice;

/// Below this, keeping the client's connection open is worth more than the copies cost.
const LARGE: u64 = 16 << 20;

pub(super) struct Download {
    head: Parts,
    /// What hyper had read of the body.
    start: Vec<u8>,
    length: u64,
    server: TcpStream,
}

impl Download {
    /// The body's length, if it is known and large.
    pub(super) fn length_of(response: &Response<Incoming>) -> Option<u64> {
        let is_file = matches!(response.status(), StatusCode::OK | StatusCode::PARTIAL_CONTENT);
        response.body().size_hint().exact().filter(|&length| is_file && length >= LARGE)
    }

    pub(super) fn new(
        response: Response<Incoming>,
        length: u64,
        connection: Connection<TokioIo<TcpStream>, Incoming>,
    ) -> Self {
        let (head, mut body) = response.into_parts();
        let mut start = Vec::new();
        while let Some(Some(Ok(frame))) = tokio::task::unconstrained(body.frame()).now_or_never() {
            start.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
        let rest = connection.into_parts();
        start.extend_from_slice(&rest.read_buf);
        Self { head, start, length, server: rest.io.into_inner() }
    }

    /// A body that is cut short shows by its length, since the connection ends with it.
    pub(super) async fn deliver(self, mut client: TcpStream) -> io::Result<()> {
        let mut head =
            format!("HTTP/1.1 {}\r\nconnection: close\r\n", self.head.status).into_bytes();
        for (name, value) in &self.head.headers {
            head.extend([name.as_ref(), b": ".as_slice(), value.as_bytes(), b"\r\n"].concat());
        }
        client.write_all(&[&head, b"\r\n".as_slice(), &self.start].concat()).await?;
        let left = self.length.saturating_sub(self.start.len() as u64);
        splice::carry(&self.server, &mut client.split().1, left).await
    }
}
