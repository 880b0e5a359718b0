//! What may leave a sandbox: the proxy, the port bridges and the model gateway.
//!
//! A sandbox's network has only a loopback. Its listeners are made inside and served here, outside.

mod bridge;
mod dial;
mod download;
pub(crate) mod gateway;
pub(crate) mod http;
mod proxy;
mod runtime;
mod splice;

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::AddressFamily;

use crate::Result;
use crate::audit::Violations;
use crate::error::Context;
use crate::policy::hosts::Network;
use dial::Dialer;
pub(crate) use runtime::Guard;
use runtime::Servers;

/// Serves a sandbox's grants until the guard is dropped.
///
/// `listeners` are bound inside to [`Network::listening_ports`]. `socket_inside` makes a new TCP
/// socket inside, and may block.
pub(crate) fn start(
    network: &Network,
    listeners: Vec<TcpListener>,
    socket_inside: impl Fn(AddressFamily) -> std::io::Result<OwnedFd> + Send + Sync + 'static,
    violations: Violations,
) -> Result<Guard> {
    let servers = Servers::new()?;
    for listener in listeners {
        let port = listener.local_addr().cannot("read a listener's port")?.port();
        if Some(port) == network.proxy_port() {
            let dialer = Arc::new(Dialer::new(network.clone(), violations.clone())?);
            servers
                .add(listener, move |client, slot| proxy::serve(dialer.clone(), client, slot))?;
        } else {
            let or_ipv6 = network.host_ports.contains(&port);
            servers.add(listener, move |client, _| bridge::to_host(client, port, or_ipv6))?;
        }
    }
    let socket_inside: Arc<bridge::SocketMaker> = Arc::new(socket_inside);
    for &publish in &network.publish {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, publish.host))
            .cannot(&format!("publish on 127.0.0.1:{}", publish.host))
            .map_err(|error| {
                error.with_help(format!("choose a free port: --publish PORT:{}", publish.inside))
            })?;
        let socket_inside = socket_inside.clone();
        servers.add(listener, move |client, _| {
            bridge::to_sandbox(client, publish.inside, socket_inside.clone())
        })?;
    }
    servers.start()
}
