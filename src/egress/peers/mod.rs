//! Connections between the sandboxes of one network.
//!
//! A member has its address on its own loopback. The client's Coldroom asks the server's for a port.
//! That makes a socket in its sandbox, gives it the client's address, connects it to its own, and
//! hands it over. The client's Coldroom then carries the bytes, as for any allowed host.
//!
//! So no third process is involved, and nothing that listens on 127.0.0.1 can be reached: neither
//! a private server, nor the proxy, the bridges or the gateway.

mod line;
mod seat;

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt::IpBindAddressNoPort};
use rustix::io::Errno;
use rustix::net::AddressFamily;
use socket2::Socket;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use self::line::Line;
pub(crate) use self::seat::Seat;
use super::bridge::SocketMaker;
use super::runtime::Servers;
use crate::http::CONNECT_TIMEOUT;
use crate::policy::Current;
use crate::policy::hosts::{GATEWAY, Host, Network, Record};

/// A request is this byte, the client's address and the port. The answer is this byte and a socket.
const VERSION: u8 = 1;
const REQUEST: usize = 7;

/// The most peers that a report lists.
const MOST_MET: usize = 1000;
const PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Peers {
    seat: Seat,
    network: Current<Network>,
    met: Mutex<BTreeSet<String>>,
}

impl Peers {
    pub(crate) fn new(seat: Seat, network: Current<Network>) -> Self {
        Self { seat, network, met: Mutex::default() }
    }

    pub(crate) fn own_address(&self) -> Ipv4Addr {
        self.seat.record.address
    }

    /// The members that this one has tried to connect to, or that have tried to connect to it.
    pub(crate) fn met(&self) -> Vec<String> {
        self.met.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }

    fn meet(&self, peer: &Record) {
        let mut met = self.met.lock().unwrap_or_else(PoisonError::into_inner);
        if met.len() < MOST_MET && peer.address != self.own_address() {
            met.insert(peer.label());
        }
    }

    /// A connection to a port in another member's sandbox.
    pub(super) async fn connect(&self, peer: &Record, port: u16) -> io::Result<TcpStream> {
        self.meet(peer);
        let socket = seat::packet_socket()?;
        loop {
            match rustix::net::connect(&socket, &self.seat.socket_of(peer.address)?) {
                // Its queue is full.
                Err(Errno::AGAIN) => sleep(PAUSE).await,
                connected => break connected?,
            }
        }
        let line = Line::new(UnixStream::from_std(socket.into())?)?;
        let request = [&[VERSION][..], &self.own_address().octets(), &port.to_be_bytes()].concat();
        line.send(&request, &[])?;
        let (_, socket) = line.receive(&mut [0]).await?;
        drop(line);
        established(socket.ok_or(Errno::CONNREFUSED)?).await
    }

    /// A connection to a port of this member's own, which seems to come from [`GATEWAY`].
    pub(super) async fn enter(&self, port: u16, make: Arc<SocketMaker>) -> io::Result<TcpStream> {
        let socket = tokio::task::spawn_blocking(move || make(AddressFamily::INET)).await??;
        let to = SocketAddrV4::new(self.own_address(), port);
        established(begin_connection(socket.into(), GATEWAY, to)?.into()).await
    }

    /// Answers the other members until the services end.
    pub(super) fn add_to(
        self: Arc<Self>,
        servers: &Servers,
        make_socket: Arc<SocketMaker>,
    ) -> io::Result<()> {
        let _entered = servers.enter();
        let listener = UnixListener::from_std(self.seat.listener.try_clone()?.into())?;
        tokio::spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    // Out of descriptors, most likely, until some connection ends.
                    sleep(PAUSE).await;
                    continue;
                };
                let answer = Arc::clone(&self).answer(client, Arc::clone(&make_socket));
                tokio::spawn(timeout(CONNECT_TIMEOUT, answer));
            }
        });
        Ok(())
    }

    /// To refuse, it hangs up.
    async fn answer(self: Arc<Self>, client: UnixStream, make: Arc<SocketMaker>) -> io::Result<()> {
        let line = Line::new(client)?;
        let mut request = [0; REQUEST];
        let (length, _) = line.receive(&mut request).await?;
        let (REQUEST, [VERSION, from @ .., high, low]) = (length, request) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        // The client has checked the same, but an address can pass to another sandbox meanwhile.
        let peer = self.network.get().peer(&Host::Address(IpAddr::from(from)));
        let peer = peer.ok_or(io::ErrorKind::PermissionDenied)?;
        self.meet(&peer);

        let socket = tokio::task::spawn_blocking(move || make(AddressFamily::INET)).await??;
        let to = SocketAddrV4::new(self.own_address(), u16::from_be_bytes([high, low]));
        let socket = begin_connection(socket.into(), peer.address, to)?;
        line.send(&[VERSION], &[socket.as_fd()])
    }
}

async fn established(socket: OwnedFd) -> io::Result<TcpStream> {
    let stream = TcpStream::from_std(socket.into())?;
    stream.writable().await?;
    if let Some(error) = stream.take_error()? {
        return Err(error);
    }
    _ = stream.set_nodelay(true);
    Ok(stream)
}

/// The server sees `from` as its peer. Whoever gets the socket waits for the outcome.
fn begin_connection(socket: Socket, from: Ipv4Addr, to: SocketAddrV4) -> io::Result<Socket> {
    socket.set_nonblocking(true)?;
    socket.set_ip_transparent_v4(true)?;
    // A port that `bind` chose would be kept from every other connection.
    setsockopt(&socket, IpBindAddressNoPort, &true)?;
    // As for the listeners inside.
    _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddrV4::new(from, 0).into())?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}
