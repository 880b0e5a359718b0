//! Carries bytes between a port of the host's loopback and one of a sandbox's.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::AddressFamily;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpSocket, TcpStream};

pub(super) type SocketMaker = dyn Fn(AddressFamily) -> io::Result<OwnedFd> + Send + Sync;

const BUFFER: usize = 64 << 10;

/// A server on "localhost" may listen on ::1 alone, which `or_ipv6` also tries.
pub(super) async fn to_host(client: TcpStream, port: u16, or_ipv6: bool) {
    let server = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Err(_) if or_ipv6 => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await,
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
    if copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.is_err() {
        reset(&client);
        reset(&server);
    }
}

fn reset(stream: &TcpStream) {
    _ = stream.set_zero_linger();
}
