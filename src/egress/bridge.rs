//! Carries bytes between a port of the host's loopback and one of a sandbox's.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures_util::future::try_join;
use rustix::net::AddressFamily;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream};

use super::metered::{self, Metered};
use super::splice;
use crate::audit::Timeline;

pub(crate) type SocketMaker = dyn Fn(AddressFamily) -> io::Result<OwnedFd> + Send + Sync;

/// Where on the host a bridge looks for its server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loopback {
    Ipv4,
    /// A server on "localhost" may listen on ::1 alone.
    Ipv4ThenIpv6,
}

pub(super) async fn to_host(client: TcpStream, port: u16, loopback: Loopback, timeline: Timeline) {
    let timeline = metered::by_client(&timeline, &client);
    let server = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Err(_) if loopback == Loopback::Ipv4ThenIpv6 => {
            TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await
        }
        server => server,
    };
    match server {
        Ok(server) => {
            join(client, Metered::to(format!("127.0.0.1:{port}"), server, &timeline)).await
        }
        Err(_) => reset(&client),
    }
}

pub(super) async fn to_sandbox(
    client: TcpStream,
    port: u16,
    make: Arc<SocketMaker>,
    timeline: Timeline,
) {
    let connect = |family, address: SocketAddr| {
        let make = make.clone();
        async move {
            let socket = tokio::task::spawn_blocking(move || make(family)).await??;
            let socket = std::net::TcpStream::from(socket);
            socket.set_nonblocking(true)?;
            TcpSocket::from_std_stream(socket).connect(address).await
        }
    };
    let server = match connect(AddressFamily::INET, (Ipv4Addr::LOCALHOST, port).into()).await {
        Err(_) => connect(AddressFamily::INET6, (Ipv6Addr::LOCALHOST, port).into()).await,
        server => server,
    };
    inward(client, server, port, &timeline).await
}

/// Joins a client of a published port with its server inside, if that could be reached.
pub(super) async fn inward(
    client: TcpStream,
    server: io::Result<TcpStream>,
    port: u16,
    timeline: &Timeline,
) {
    match server {
        Ok(server) => join(server, Metered::inbound(port, client, timeline)).await,
        Err(_) => reset(&client),
    }
}

/// Copies both ways until both have ended. A failure on one side resets the other, so that it is
/// not taken for a clean end.
pub(super) async fn join(mut inside: TcpStream, outside: Metered) {
    let Metered { stream: mut outside, mut traffic } = outside;
    _ = inside.set_nodelay(true);
    _ = outside.set_nodelay(true);
    let (from_inside, to_inside) = inside.split();
    let (from_outside, to_outside) = outside.split();
    let outward = one_way(from_inside, to_outside, &mut traffic.sent);
    let inward = one_way(from_outside, to_inside, &mut traffic.received);
    if try_join(outward, inward).await.is_err() {
        reset(&inside);
        reset(&outside);
    }
}

async fn one_way(from: ReadHalf<'_>, mut to: WriteHalf<'_>, total: &mut u64) -> io::Result<()> {
    splice::copy(from.as_ref(), &mut to, total).await?;
    to.shutdown().await
}

fn reset(stream: &TcpStream) {
    _ = stream.set_zero_linger();
}
