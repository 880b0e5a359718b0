//! What may leave a sandbox: the proxy, the port bridges and the model gateway.
//!
//! A sandbox's network has only a loopback. Its listeners are made inside and served here, outside.

mod bridge;
mod dial;
pub(crate) mod gateway;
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
use bridge::Loopback;
use dial::Dialer;
use runtime::Servers;
pub(crate) use runtime::Service;

/// Serves a sandbox's grants until the service is dropped.
///
/// `listeners` are bound inside to [`Network::listening_ports`]. `socket_inside` makes a new TCP
/// socket inside, and may block.
pub(crate) fn start(
    network: &Network,
    listeners: Vec<TcpListener>,
    socket_inside: impl Fn(AddressFamily) -> std::io::Result<OwnedFd> + Send + Sync + 'static,
    violations: Violations,
) -> Result<Service> {
    let servers = Servers::new()?;
    for listener in listeners {
        let port = listener.local_addr().cannot("read a listener's port")?.port();
        if Some(port) == network.proxy_port() {
            let dialer = Arc::new(Dialer::new(network.clone(), violations.clone())?);
            servers
                .add(listener, move |client, slot| proxy::serve(dialer.clone(), client, slot))?;
        } else {
            let is_granted = network.host_ports.contains(&port);
            let loopback = if is_granted { Loopback::Ipv4ThenIpv6 } else { Loopback::Ipv4 };
            servers.add(listener, move |client, _| bridge::to_host(client, port, loopback))?;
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
