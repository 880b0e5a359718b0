//! Connections to a secret's host at 127.0.0.1, for which programs skip the proxy.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustix::net::AddressFamily;
use socket2::Socket;

use crate::egress::bridge::SocketMaker;
use crate::egress::dial::Dialer;
use crate::egress::runtime::Servers;
use crate::egress::{metered, secrets};
use crate::policy::hosts::Network;

/// Listens inside on each such port, where any other allowed one has a bridge.
pub(super) fn add(
    servers: &Servers,
    network: &Network,
    dialer: &Arc<Dialer>,
    make_socket: &SocketMaker,
) -> io::Result<()> {
    for to in network.secrets.on_loopback() {
        let socket = Socket::from(make_socket(AddressFamily::INET)?);
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, to.port)).into())?;
        let dialer = Arc::clone(dialer);
        let to = to.clone();
        let serve = move |client, _| {
            let dialer = dialer.on(metered::by_client(dialer.timeline(), &client));
            secrets::serve(dialer, to.clone(), client, None)
        };
        servers.add(socket.into(), serve).map_err(io::Error::other)?;
    }
    Ok(())
}
