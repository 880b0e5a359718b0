//! Serves a sandbox's grants: those of its start, and those that it is given later.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::Arc;

use super::bridge::{self, Loopback, SocketMaker};
use super::dial::Dialer;
use super::direct::{self, Routes};
use super::peers::Peers;
use super::proxy;
use super::runtime::{Servers, Service};
use super::stand_ins::StandIns;
use super::unix::Relay;
use crate::Result;
use crate::audit::Violations;
use crate::error::Context;
use crate::policy::Current;
use crate::policy::hosts::{Network, Publish};

const ROUTE: &str = "route the sandbox's other connections";

/// What Coldroom holds of a sandbox's network.
pub(crate) struct Inside {
    pub(crate) network: Current<Network>,
    /// Makes a new TCP socket, and may block.
    pub(crate) make_socket: Arc<SocketMaker>,
    pub(crate) stand_ins: StandIns,
    pub(crate) violations: Violations,
    /// If it has joined a network.
    pub(crate) peers: Option<Arc<Peers>>,
    /// The sandbox's uids on the host.
    pub(crate) uids: Range<u32>,
}

/// Ports that are bound, and not served yet.
#[derive(Default)]
pub(crate) struct Listeners {
    /// In the sandbox, for the same port of the host.
    bridges: Vec<(TcpListener, u16)>,
    /// On the host, with the port that was picked for each 0.
    published: Vec<(TcpListener, Publish)>,
}

impl Listeners {
    /// `listener` is on the sandbox's loopback.
    pub(crate) fn bridge(&mut self, listener: TcpListener, port: u16) {
        self.bridges.push((listener, port));
    }

    /// Gives the port that was picked, if the host's was 0.
    pub(crate) fn publish(&mut self, Publish { host, inside }: Publish) -> Result<Publish> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host))
            .cannot(&format!("publish on 127.0.0.1:{host}"))
            .map_err(|error| {
                error.with_help(format!("`--publish 0:{inside}` picks a free port"))
            })?;
        let host = listener.local_addr().cannot("read a listener's port")?.port();
        self.published.push((listener, Publish { host, inside }));
        Ok(Publish { host, inside })
    }
}

/// Dropping it closes every listener and connection.
pub(crate) struct Services {
    inside: Inside,
    servers: Servers,
    /// Once a host is allowed or a network joined, if the host's kernel lets the sandbox have any.
    routes: Option<Routes>,
    has_proxy: bool,
    _service: Service,
}

impl Services {
    pub(crate) fn start(inside: Inside, relays: Vec<Relay>) -> Result<Self> {
        let servers = Servers::new()?;
        for relay in relays {
            let added = relay.add_to(&servers, inside.uids.clone(), &inside.violations);
            added.cannot("relay a socket")?;
        }
        let handle = servers.handle();
        let service = servers.start()?;
        Ok(Self { inside, servers: handle, routes: None, has_proxy: false, _service: service })
    }

    /// Starts the proxy, and direct connections. Gives a warning if those cannot be had.
    pub(crate) fn add_proxy(&mut self, listener: TcpListener) -> Result<Option<String>> {
        let dialer = self.dialer();
        dialer.check_upstream()?;
        let routed = self.routes().and_then(|routes| routes.add(&dialer.network()));
        self.servers
            .add(listener, move |client, slot| proxy::serve(dialer.clone(), client, slot))?;
        self.has_proxy = true;
        // Without the routes the sandbox reaches less, never more.
        Ok(routed.err().map(|error| {
            format!(
                "only programs that use the proxy can reach the allowed hosts: \
                 cannot {ROUTE}: {error}"
            )
        }))
    }

    /// Connects the sandbox with the other members of its network, if it has joined one.
    pub(crate) fn add_peers(&mut self) -> Result<()> {
        let Some(peers) = self.inside.peers.clone() else { return Ok(()) };
        let routed = self.routes().and_then(|routes| routes.join(peers.own_address()));
        routed.cannot("give the sandbox an address on its network")?;
        let served = peers.add_to(&self.servers, self.inside.make_socket.clone());
        served.cannot("listen for the other sandboxes of the network")
    }

    /// The first call starts direct connections.
    fn routes(&mut self) -> io::Result<&Routes> {
        let routes = match self.routes.take() {
            Some(routes) => routes,
            None => direct::add(&self.servers, self.dialer(), self.inside.make_socket.clone())?,
        };
        Ok(self.routes.insert(routes))
    }

    /// Gets ready for a first host. No program that runs already can be pointed at a proxy.
    pub(crate) fn expect_hosts(&mut self) -> Result<()> {
        if !self.has_proxy {
            self.dialer().check_upstream()?;
            self.routes().cannot("route the sandbox's connections")?;
        }
        Ok(())
    }

    /// Follows a change of the allowed hosts.
    pub(crate) fn add_routes(&self) -> Result<()> {
        let Some(routes) = &self.routes else { return Ok(()) };
        routes.add(&self.inside.network.get()).cannot(ROUTE)
    }

    pub(crate) fn serve(&self, listeners: Listeners) -> Result<()> {
        for (listener, port) in listeners.bridges {
            let network = self.inside.network.clone();
            let timeline = self.inside.violations.timeline.clone();
            self.servers.add(listener, move |client, _| {
                let is_granted = network.get().host_ports.contains(&port);
                let loopback = if is_granted { Loopback::Ipv4ThenIpv6 } else { Loopback::Ipv4 };
                bridge::to_host(client, port, loopback, timeline.clone())
            })?;
        }
        for (listener, Publish { inside, .. }) in listeners.published {
            let make_socket = Arc::clone(&self.inside.make_socket);
            let timeline = self.inside.violations.timeline.clone();
            let serve = move |client, _| {
                bridge::to_sandbox(client, inside, make_socket.clone(), timeline.clone())
            };
            self.servers.add(listener, serve)?;
        }
        Ok(())
    }

    /// Leads a listener, which may be anywhere, to a port of the sandbox's address on its network.
    pub(crate) fn forward(&self, listener: TcpListener, port: u16) -> Result<()> {
        let peers = self.inside.peers.clone().expect("only a member of a network has an address");
        let make_socket = Arc::clone(&self.inside.make_socket);
        let timeline = self.inside.violations.timeline.clone();
        self.servers.add(listener, move |client, _| {
            let peers = Arc::clone(&peers);
            let make_socket = Arc::clone(&make_socket);
            let timeline = timeline.clone();
            async move {
                let server = peers.enter(port, make_socket).await;
                bridge::inward(client, server, port, &timeline).await
            }
        })
    }

    fn dialer(&self) -> Arc<Dialer> {
        let Inside { network, stand_ins, violations, peers, .. } = &self.inside;
        Arc::new(Dialer::new(network.clone(), stand_ins.clone(), violations.clone(), peers.clone()))
    }
}
