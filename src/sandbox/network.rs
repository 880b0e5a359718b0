//! The services on a sandbox's network: the resolver, and whatever its grants need.

use std::sync::Arc;

use coldroom_jail::{Jail, Query};

use super::report::PublishedPort;
use super::running::listen;
use crate::Result;
use crate::audit::Violations;
use crate::policy::Kind;
use crate::policy::hosts::Network;

#[cfg(feature = "network")]
use crate::egress::{self, Inside, Relay, Resolver, Service, StandIns};

/// Drop it only after the jail.
pub(super) struct NetworkServices {
    pub(super) published: Vec<PublishedPort>,
    pub(super) warning: Option<String>,
    /// The mount of each granted socket that is relayed, and what to mount in its place.
    pub(super) relayed: Vec<(Kind, Kind)>,
    #[cfg(feature = "network")]
    egress: Egress,
}

#[cfg(feature = "network")]
#[derive(Default)]
struct Egress {
    stand_ins: StandIns,
    relays: Vec<Relay>,
    resolver: Option<Resolver>,
    service: Option<Service>,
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
        let bind = |source: &std::path::Path| Kind::Bind { source: source.to_owned() };
        let relayed = egress.relays.iter().map(|relay| (bind(&relay.granted), bind(&relay.path)));
        Ok(Self { published: Vec::new(), warning: None, relayed: relayed.collect(), egress })
    }

    /// Does what it can while init is at work.
    pub(super) fn prepare(&mut self, network: &Network, violations: &Violations) -> Result<()> {
        self.egress.resolver = Some(Resolver::start(network, &self.egress.stand_ins, violations)?);
        Ok(())
    }

    pub(super) fn serve(
        &mut self,
        jail: &Jail,
        network: &Network,
        violations: &Violations,
    ) -> Result<()> {
        if let Some(resolver) = &mut self.egress.resolver {
            resolver.serve(&jail.channel);
        }
        if !network.has_tcp() && self.egress.relays.is_empty() {
            return Ok(());
        }
        let listeners = network.listening_ports().into_iter().map(|port| listen(jail, port));
        let channel = Arc::clone(&jail.channel);
        let first_uid = jail.applied.host_uid;
        let inside = Inside {
            listeners: listeners.collect::<Result<_>>()?,
            make_socket: Arc::new(move |family| Ok(channel.ask(Query::Socket(family), None)?)),
            stand_ins: self.egress.stand_ins.clone(),
            relays: std::mem::take(&mut self.egress.relays),
            uids: first_uid..first_uid + jail.applied.uids.len() as u32,
        };
        let started = egress::start(network, inside, violations)?;
        self.egress.service = Some(started.service);
        self.published = started.published.into_iter().map(PublishedPort::from).collect();
        self.warning = started.warning;
        Ok(())
    }
}

/// Resolving a policy has refused every grant already.
#[cfg(not(feature = "network"))]
impl NetworkServices {
    pub(super) fn new(_: &Network) -> Result<Self> {
        Ok(Self { published: Vec::new(), warning: None, relayed: Vec::new() })
    }

    pub(super) fn prepare(&mut self, _: &Network, _: &Violations) -> Result<()> {
        Ok(())
    }

    /// Closes the name server's socket, so that a look-up fails at once.
    pub(super) fn serve(&mut self, jail: &Jail, _: &Network, _: &Violations) -> Result<()> {
        use crate::error::Context;

        jail.channel.ask(Query::NameServer, None).map(drop).cannot("hear from the sandbox")
    }
}
