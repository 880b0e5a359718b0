//! Connections to allowed hosts from programs that do not use the proxy.
//!
//! The allowed addresses are routed to the sandbox's loopback, but are not its own. So its kernel
//! leaves a SYN for one unanswered, and a raw socket shows it here. It is then judged and dialled
//! like a request to the proxy. If that fails, the answer is a reset. Otherwise a listener takes
//! that address for a moment, the SYN is sent again, and the accepted connection is bridged.
//!
//! So any port works, none is kept from the command's own servers, and no byte of a stream passes
//! through the raw socket. The sandbox's network leads nowhere, with or without these routes.

mod loopback;
mod routes;
mod syn;

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use coldroom_jail::NetworkControl;
use nix::sys::socket::{setsockopt, sockopt::TcpRepair};
use rustix::net::AddressFamily;
use socket2::{SockRef, Socket};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use self::syn::Syn;
use super::bridge::{self, SocketMaker};
use super::dial::Dialer;
use super::runtime::{Servers, Slots};
use super::{proxy, secrets};
use crate::policy::hosts::{Destination, MEMBERS, Network};

/// Connections that are open or wait for a slot. A SYN beyond these is left for its client to repeat.
const MOST_KNOWN: usize = 2048;

/// On a loopback the handshake ends within the call that sends the SYN, unless the client has gone.
const HANDSHAKE: Duration = Duration::from_millis(100);

const REPAIR_ON: u32 = 1;
/// The kernel's `TCP_REPAIR_OFF_NO_WP`.
const REPAIR_OFF: u32 = u32::MAX;

/// Leads addresses in the sandbox to the raw socket.
pub(super) struct Routes(OwnedFd);

impl Routes {
    /// One that is there already stays.
    pub(super) fn add(&self, network: &Network) -> io::Result<()> {
        network.routes().try_for_each(|range| routes::add(&self.0, range, Ipv4Addr::LOCALHOST))
    }

    /// Gives the sandbox its address on a network, from which it reaches the other members.
    pub(super) fn join(&self, own: Ipv4Addr) -> io::Result<()> {
        routes::add_address(&self.0, own)?;
        routes::add(&self.0, MEMBERS, own)
    }
}

struct Direct {
    dialer: Arc<Dialer>,
    /// The raw socket, which is read and written as a UDP socket is.
    packets: UdpSocket,
    make_socket: Arc<SocketMaker>,
    slots: Slots,
    /// By their ends and first sequence number, since a client that waits repeats its SYN.
    known: Mutex<HashSet<(SocketAddrV4, SocketAddrV4, u32)>>,
    /// Two listeners cannot have one address.
    turn: tokio::sync::Mutex<()>,
}

/// Nothing arrives until the routes are added.
pub(super) fn add(
    servers: &Servers,
    dialer: Arc<Dialer>,
    make_socket: Arc<SocketMaker>,
) -> io::Result<Routes> {
    loopback::add(servers, &dialer.network(), &dialer, &*make_socket)?;
    let control = NetworkControl::of(make_socket(AddressFamily::INET)?.as_fd())?;
    let packets = Socket::from(control.packets);
    packets.attach_filter(&syn::ONLY_SYNS)?;
    packets.set_header_included_v4(true)?;
    // A burst that overflows the queue costs each client a second.
    packets.set_recv_buffer_size(1 << 20)?;
    packets.set_nonblocking(true)?;
    let _entered = servers.enter();
    let direct = Direct {
        dialer,
        packets: UdpSocket::from_std(packets.into())?,
        make_socket,
        slots: servers.slots(),
        known: Mutex::default(),
        turn: tokio::sync::Mutex::default(),
    };
    tokio::spawn(Arc::new(direct).serve());
    Ok(Routes(control.routes))
}

impl Direct {
    async fn serve(self: Arc<Self>) {
        let mut packet = [0; syn::LONGEST];
        loop {
            let Ok(length) = self.packets.recv(&mut packet).await else { return };
            let Some(syn) = Syn::parse(&packet[..length]) else { continue };
            let to = *syn.to.ip();
            if !self.dialer.network().is_routed(to.into()) || self.dialer.is_own(to) {
                continue;
            }
            let key = (syn.from, syn.to, syn.sequence);
            let mut known = self.known();
            if known.len() < MOST_KNOWN && known.insert(key) {
                let direct = Arc::clone(&self);
                tokio::spawn(async move {
                    direct.connect(&syn).await;
                    direct.known().remove(&key);
                });
            }
        }
    }

    fn known(&self) -> MutexGuard<'_, HashSet<(SocketAddrV4, SocketAddrV4, u32)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self, syn: &Syn) {
        let Some(_slot) = self.slots.take().await else { return };
        let to = self.dialer.meant_by(Destination::at((*syn.to.ip()).into(), syn.to.port()));
        let dialer =
            self.dialer.on(self.dialer.timeline().by_client(syn.from.into(), syn.to.into()));
        let Ok((server, from_server)) = proxy::open_tunnel(&dialer, &to).await else {
            return self.refuse(syn);
        };
        let mut client = match self.accept(syn).await {
            Ok(client) => client,
            // If the client is still there, it repeats its SYN.
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return,
            Err(error) => {
                tracing::debug!(%error, "cannot accept a connection in the sandbox");
                return self.refuse(syn);
            }
        };
        let has_secret = self.dialer.network().secrets.are_for(&to);
        if has_secret {
            secrets::serve(dialer, to, client, Some(server)).await;
        } else if client.write_all(&from_server).await.is_ok() {
            drop(from_server);
            bridge::join(client, server).await;
        }
    }

    fn refuse(&self, syn: &Syn) {
        _ = SockRef::from(&self.packets).send_to(&syn.refusal(), &syn.from.into());
    }

    async fn accept(&self, syn: &Syn) -> io::Result<TcpStream> {
        let _turn = self.turn.lock().await;
        let make = Arc::clone(&self.make_socket);
        let socket = tokio::task::spawn_blocking(move || make(AddressFamily::INET)).await??;
        let socket = Socket::from(socket);
        socket.set_nonblocking(true)?;
        socket.set_ip_transparent_v4(true)?;
        socket.attach_filter(&syn::only_from(syn.from.port()))?;
        // As for the other listeners inside.
        _ = rustix::net::sockopt::set_tcp_congestion(&socket, "reno");
        socket.set_reuse_address(true)?;
        // The command may have this port on all addresses. A socket under repair can share it.
        let is_shared = socket.bind(&syn.to.into()).is_err();
        if is_shared {
            setsockopt(&socket, TcpRepair, &REPAIR_ON)?;
            socket.bind(&syn.to.into())?;
        }
        socket.listen(1)?;
        let listener = TcpListener::from_std(socket.into())?;
        SockRef::from(&self.packets).send_to(&syn.copy(), &syn.to.into())?;
        let (client, _) = timeout(HANDSHAKE, listener.accept()).await??;
        drop(listener);
        if is_shared {
            setsockopt(&client, TcpRepair, &REPAIR_OFF)?;
            SockRef::from(&client).set_reuse_address(true)?;
        }
        _ = client.set_nodelay(true);
        Ok(client)
    }
}
