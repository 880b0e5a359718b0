//! The services on a sandbox's network: the resolver, and whatever its grants need.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
#[cfg(feature = "network")]
use std::sync::Arc;

use coldroom_jail::{Channel, Jail, Query};
use rustix::net::AddressFamily;

use super::port::PublishedPort;
use crate::Result;
use crate::audit::Violations;
#[cfg(feature = "network")]
use crate::egress::{Inside, Listeners, Peers, Relay, Resolver, Seat, Services, StandIns};
use crate::error::Context;
use crate::policy::hosts::{Network, Publish};
use crate::policy::{Current, Kind};

/// Drop it only after the jail.
pub(super) struct NetworkServices {
    /// One for each `publish` of the network.
    pub(super) published: Vec<PublishedPort>,
    pub(super) warning: Option<String>,
    /// The mount of each granted socket that is relayed, and what to mount in its place.
    pub(super) relayed: Vec<(Kind, Kind)>,
    network: Current<Network>,
    #[cfg(feature = "network")]
    egress: Egress,
}

#[cfg(feature = "network")]
#[derive(Default)]
struct Egress {
    stand_ins: StandIns,
    relays: Vec<Relay>,
    resolver: Option<Resolver>,
    init: Option<Arc<Channel>>,
    /// Until some grant needs the services.
    inside: Option<Inside>,
    services: Option<Services>,
    peers: Option<Arc<Peers>>,
}

/// A wider network, whose new ports are bound but lead nowhere yet.
pub(super) struct NextNetwork {
    network: Network,
    published: Vec<PublishedPort>,
    #[cfg(feature = "network")]
    listeners: Listeners,
}

impl NextNetwork {
    pub(super) fn published_for(&self, asked: &[Publish]) -> Vec<PublishedPort> {
        let all = self.network.publish.iter().zip(&self.published);
        all.filter(|(port, _)| asked.contains(port)).map(|(_, &picked)| picked).collect()
    }
}

#[cfg(feature = "network")]
impl NetworkServices {
    /// Comes before the jail.
    pub(super) fn new(network: &Network) -> Result<Self> {
        let mut egress = Egress::default();
        for socket in &network.sockets {
            egress.relays.extend(Relay::new(socket)?);
        }
        if let Some(agent) = &network.ssh_agent {
            egress.relays.push(Relay::to_ssh_agent(agent)?);
        }
        let current = Current::new(network.clone());
        if let Some(member) = &network.member {
            let seat = Seat::take(member, &network.roster)?;
            egress.peers = Some(Arc::new(Peers::new(seat, current.clone())));
        }
        let bind = |source: &std::path::Path| Kind::Bind { source: source.to_owned() };
        let relayed = egress.relays.iter().map(|relay| (bind(&relay.granted), bind(&relay.path)));
        Ok(Self {
            published: Vec::new(),
            warning: None,
            relayed: relayed.collect(),
            network: current,
            egress,
        })
    }

    /// The other sandboxes of its network with which a connection was tried, either way.
    pub(super) fn peers(&self) -> Vec<String> {
        self.egress.peers.as_ref().map(|peers| peers.met()).unwrap_or_default()
    }

    /// Its address, if it has joined a network.
    pub(super) fn address(&self) -> Option<Ipv4Addr> {
        self.egress.peers.as_ref().map(|peers| peers.own_address())
    }

    /// See [`Services::forward`].
    pub(super) fn forward(&mut self, listener: TcpListener, port: u16) -> Result<()> {
        self.egress.services()?.forward(listener, port)
    }

    /// Does what it can while init is at work.
    pub(super) fn prepare(&mut self, violations: &Violations) -> Result<()> {
        let resolver = Resolver::start(&self.network, &self.egress.stand_ins, violations)?;
        self.egress.resolver = Some(resolver);
        Ok(())
    }

    pub(super) fn serve(&mut self, jail: &Jail, violations: &Violations) -> Result<()> {
        if let Some(resolver) = &mut self.egress.resolver {
            resolver.serve(&jail.channel);
        }
        let channel = Arc::clone(&jail.channel);
        let first_uid = jail.applied.host_uid;
        self.egress.init = Some(Arc::clone(&jail.channel));
        self.egress.inside = Some(Inside {
            network: self.network.clone(),
            make_socket: Arc::new(move |family| Ok(channel.ask(Query::Socket(family), None)?)),
            stand_ins: self.egress.stand_ins.clone(),
            violations: violations.clone(),
            peers: self.egress.peers.clone(),
            uids: first_uid..first_uid + jail.applied.uids.len() as u32,
        });
        let network = self.network.get();
        if !network.has_tcp() && self.egress.relays.is_empty() {
            return Ok(());
        }
        let first = self.bind(&Network::default(), &network)?;
        let services = self.egress.services()?;
        services.add_peers()?;
        if let Some(port) = network.proxy_port() {
            self.warning = services.add_proxy(listen(&jail.channel, port)?)?;
        }
        self.published = first.published;
        services.serve(first.listeners)
    }

    /// Does all that can fail for want of a port, and grants nothing.
    pub(super) fn prepare_more(&mut self, next: &Network) -> Result<NextNetwork> {
        let now = self.network.get();
        if next.allow_hosts != now.allow_hosts {
            self.egress.services()?.expect_hosts()?;
        } else if next.has_tcp() {
            self.egress.services()?;
        }
        self.bind(&now, next)
    }

    pub(super) fn serve_more(&mut self, next: NextNetwork) -> Result<()> {
        self.network.set(next.network);
        self.published = next.published;
        let Some(services) = &self.egress.services else { return Ok(()) };
        services.serve(next.listeners)?;
        services.add_routes()
    }

    /// Binds the bridges and the published ports that `next` has beyond `now`.
    fn bind(&self, now: &Network, next: &Network) -> Result<NextNetwork> {
        let init = self.egress.init.as_ref().expect("the jail has started");
        let bridged = |network: &Network| {
            let mut ports = network.listening_ports();
            ports.retain(|&port| Some(port) != network.proxy_port());
            ports
        };
        let mut listeners = Listeners::default();
        let bound = bridged(now);
        for port in bridged(next).into_iter().filter(|port| !bound.contains(port)) {
            listeners.bridge(listen(init, port)?, port);
        }
        let mut published = self.published.clone();
        for &port in &next.publish[now.publish.len()..] {
            published.push(listeners.publish(port)?.into());
        }
        Ok(NextNetwork { network: next.clone(), published, listeners })
    }
}

#[cfg(feature = "network")]
impl Egress {
    /// The first call starts their thread.
    fn services(&mut self) -> Result<&mut Services> {
        if let Some(inside) = self.inside.take() {
            self.services = Some(Services::start(inside, std::mem::take(&mut self.relays))?);
        }
        let failed = || crate::Error::failed("the sandbox's network service could not be started");
        self.services.as_mut().ok_or_else(failed)
    }
}

/// Resolving a policy has refused every grant already.
#[cfg(not(feature = "network"))]
impl NetworkServices {
    pub(super) fn new(network: &Network) -> Result<Self> {
        let network = Current::new(network.clone());
        Ok(Self { published: Vec::new(), warning: None, relayed: Vec::new(), network })
    }

    pub(super) fn peers(&self) -> Vec<String> {
        Vec::new()
    }

    pub(super) fn prepare(&mut self, _: &Violations) -> Result<()> {
        Ok(())
    }

    /// Closes the name server's socket, so that a look-up fails at once.
    pub(super) fn serve(&mut self, jail: &Jail, _: &Violations) -> Result<()> {
        jail.channel.ask(Query::NameServer, None).map(drop).cannot("hear from the sandbox")
    }

    pub(super) fn prepare_more(&mut self, next: &Network) -> Result<NextNetwork> {
        Ok(NextNetwork { network: next.clone(), published: Vec::new() })
    }

    pub(super) fn serve_more(&mut self, _: NextNetwork) -> Result<()> {
        Ok(())
    }
}

/// Listens on the sandbox's own loopback, from outside.
pub(super) fn listen(init: &Channel, port: u16) -> Result<TcpListener> {
    let listen = || -> rustix::io::Result<TcpListener> {
        let socket = init.ask(Query::Socket(AddressFamily::INET), None)?;
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
        rustix::net::listen(&socket, 1024)?;
        Ok(socket.into())
    };
    listen().cannot(&format!("listen on port {port} inside the sandbox"))
}
