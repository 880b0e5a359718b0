//! What may leave a sandbox: the proxy, direct connections, the bridges and the model gateway.
//!
//! A sandbox's network has only a loopback. Its listeners are made inside and served here, outside.

mod bridge;
mod dial;
mod direct;
pub(crate) mod gateway;
mod proxy;
mod resolver;
mod runtime;
mod secrets;
mod splice;
mod ssh_agent;
mod stand_ins;
mod unix;

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::audit::Violations;
use crate::error::Context;
use crate::policy::hosts::{Network, Publish};
use bridge::{Loopback, SocketMaker};
use dial::Dialer;
pub(crate) use resolver::Resolver;
use runtime::Servers;
pub(crate) use runtime::Service;
pub(crate) use stand_ins::StandIns;
pub(crate) use unix::Relay;

/// What Coldroom holds of a sandbox's network.
pub(crate) struct Inside {
    /// Bound to [`Network::listening_ports`].
    pub(crate) listeners: Vec<TcpListener>,
    /// Makes a new TCP socket, and may block.
    pub(crate) make_socket: Arc<SocketMaker>,
    pub(crate) stand_ins: StandIns,
    pub(crate) relays: Vec<Relay>,
    /// The sandbox's uids on the host.
    pub(crate) uids: Range<u32>,
}

pub(crate) struct Started {
    pub(crate) service: Service,
    /// In the policy's order, with the port that was chosen for each 0.
    pub(crate) published: Vec<Publish>,
    pub(crate) warning: Option<String>,
}

/// Serves a sandbox's grants until the service is dropped.
pub(crate) fn start(network: &Network, inside: Inside, violations: &Violations) -> Result<Started> {
    let Inside { listeners, make_socket, stand_ins, relays, uids } = inside;
    let servers = Servers::new()?;
    let mut warning = None;
    for listener in listeners {
        let port = listener.local_addr().cannot("read a listener's port")?.port();
        if Some(port) == network.proxy_port() {
            let dialer = Dialer::new(network.clone(), stand_ins.clone(), violations.clone())?;
            let dialer = Arc::new(dialer);
            // Without this the sandbox reaches less, never more.
            if let Err(error) = direct::add(&servers, network, dialer.clone(), make_socket.clone())
            {
                warning = Some(format!(
                    "only programs that use the proxy can reach the allowed hosts: \
                     cannot route the sandbox's other connections: {error}"
                ));
            }
            servers
                .add(listener, move |client, slot| proxy::serve(dialer.clone(), client, slot))?;
        } else {
            let is_granted = network.host_ports.contains(&port);
            let loopback = if is_granted { Loopback::Ipv4ThenIpv6 } else { Loopback::Ipv4 };
            servers.add(listener, move |client, _| bridge::to_host(client, port, loopback))?;
        }
    }
    for relay in relays {
        relay.add_to(&servers, uids.clone(), violations).cannot("relay a socket")?;
    }
    let published = network.publish.iter().map(|&port| publish(&servers, port, &make_socket));
    let published = published.collect::<Result<_>>()?;
    Ok(Started { service: servers.start()?, published, warning })
}

fn publish(servers: &Servers, port: Publish, make_socket: &Arc<SocketMaker>) -> Result<Publish> {
    let Publish { host, inside } = port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host))
        .cannot(&format!("publish on 127.0.0.1:{host}"))
        .map_err(|error| error.with_help(format!("`--publish 0:{inside}` picks a free port")))?;
    let host = listener.local_addr().cannot("read a listener's port")?.port();
    let make_socket = Arc::clone(make_socket);
    servers
        .add(listener, move |client, _| bridge::to_sandbox(client, inside, make_socket.clone()))?;
    Ok(Publish { host, inside })
}
