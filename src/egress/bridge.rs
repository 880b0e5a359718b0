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

use super::splice;

pub(crate) type SocketMaker = dyn Fn(AddressFamily) -> io::Result<OwnedFd> + Send + Sync;

/// Where on the host a bridge looks for its server.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loopback {
    Ipv4,
    /// A server on "localhost" may listen on ::1 alone.
    Ipv4ThenIpv6,
}

pub(super) async fn to_host(client: TcpStream, port: u16, loopback: Loopback) {
    let server = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Err(_) if loopback == Loopback::Ipv4ThenIpv6 => {
            TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await
        }
        server => server,
    };
    join(client, server).await;
}

pub(super) async fn to_sandbox(client: TcpStream, port: u16, make: Arc<SocketMaker>) {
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
    join(client, server).await;
}

/// Copies both ways until both have ended. A failure on one side resets the other, so that it is
/// not taken for a clean end.
pub(super) async fn join(mut client: TcpStream, server: io::Result<TcpStream>) {
    let Ok(mut server) = server else { return reset(&client) };
    _ = server.set_nodelay(true);
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    if try_join(one_way(from_client, to_server), one_way(from_server, to_client)).await.is_err() {
        reset(&client);
        reset(&server);
    }
}

async fn one_way(from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
    splice::copy(from.as_ref(), &mut to).await?;
    to.shutdown().await
}

fn reset(stream: &TcpStream) {
    _ = stream.set_zero_linger();
}
