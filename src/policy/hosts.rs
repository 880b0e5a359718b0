//! What a sandbox may reach, and who may reach it. Nothing here opens a socket.

mod address;
mod clients;
mod destination;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod member;
mod network_name;
mod publish;
mod roster;
mod routes;
mod rule;

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use serde::{Serialize, Serializer};

use super::secrets::Secrets;
use super::{Access, Kind, Mount};
pub(crate) use destination::{Destination, Host};
pub(crate) use member::{GATEWAY, MEMBERS, Member, MemberName, is_own_name};
pub(crate) use network_name::NetworkName;
pub(crate) use publish::Publish;
pub(super) use publish::port;
pub(crate) use roster::{Directory, Record, Roster};
pub(crate) use routes::STAND_INS;
pub(crate) use rule::HostRule;

/// Where the proxy listens inside, unless another grant has taken that port.
const PROXY_PORT: u16 = 3128;

/// The network grants of one sandbox. With none, it has only its own loopback.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Network {
    pub(crate) allow_hosts: Vec<HostRule>,
    pub(crate) host_ports: Vec<u16>,
    pub(crate) publish: Vec<Publish>,
    /// If it has joined a network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) member: Option<Member>,
    #[serde(skip)]
    pub(crate) roster: Roster,
    /// The real paths on the host of the granted Unix sockets.
    #[serde(serialize_with = "paths")]
    pub(crate) sockets: Vec<PathBuf>,
    /// Their hosts are among `allow_hosts`.
    pub(crate) secrets: Secrets,
    /// The real path of the user's ssh-agent, which the sandbox reaches through a filter.
    #[serde(serialize_with = "maybe_path")]
    pub(crate) ssh_agent: Option<PathBuf>,
    /// Whether it has a Docker engine of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) docker: bool,
    #[serde(skip)]
    pub(crate) ssh_advice: SshAdvice,
}

/// What may help when ssh fails. It grants nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct SshAdvice {
    /// Hints for a run in which a connection was denied.
    pub(in crate::policy) if_refused: Vec<String>,
    pub(in crate::policy) if_connected: Vec<String>,
    /// The name and the URL of each of the project's remotes.
    pub(in crate::policy) remotes: Vec<(String, String)>,
    /// How the ssh URLs begin that git reaches over HTTPS inside.
    pub(in crate::policy) over_https: Vec<String>,
    /// Where the ssh remotes are. A denied look-up does not tell the port.
    pub(crate) servers: Vec<Destination>,
}

/// JSON has no bytes, so a path that is not UTF-8 is written with replacement characters.
fn paths<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

fn maybe_path<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    path.as_ref().map(|path| path.to_string_lossy()).serialize(to)
}

impl Network {
    /// Whether any grant is for TCP.
    pub(crate) fn has_tcp(&self) -> bool {
        let has_ports = !self.host_ports.is_empty() || !self.publish.is_empty();
        has_ports || !self.allow_hosts.is_empty() || self.member.is_some()
    }

    /// Refuses grants that cannot all hold.
    pub(crate) fn check(&self) -> crate::Result<()> {
        if self.has_tcp() || !self.sockets.is_empty() {
            Self::check_feature()?;
        }
        let bridged = self.bridged_ports();
        if bridged.contains(&0) {
            return Err(crate::Error::invalid("a host port is a number from 1 to 65535, not 0"));
        }
        for publish in &self.publish {
            // A bridge that ends at a published port would feed itself for ever.
            if let Some(port) = bridged.iter().find(|p| [publish.host, publish.inside].contains(p))
            {
                let message = format!("port {port} is both published and granted from the host");
                return Err(
                    crate::Error::invalid(message).with_help("give one of them another port")
                );
            }
        }
        Ok(())
    }

    pub(crate) fn check_feature() -> crate::Result<()> {
        if cfg!(feature = "network") {
            return Ok(());
        }
        Err(crate::Error::unsupported("this build of Coldroom cannot give a sandbox any network")
            .with_help("turn on the `network` feature of the coldroom crate"))
    }

    /// The ports to listen on at 127.0.0.1 inside the sandbox, before its command starts.
    pub(crate) fn listening_ports(&self) -> Vec<u16> {
        let mut ports = self.bridged_ports();
        // A bridge would carry requests past the secret's rules. Its port gets a listener of its own.
        ports.retain(|&port| !self.secrets.on_loopback().iter().any(|to| to.port == port));
        ports.into_iter().chain(self.proxy_port()).collect()
    }

    /// The port of the proxy inside, if there is one.
    pub(crate) fn proxy_port(&self) -> Option<u16> {
        let mut taken = self.bridged_ports();
        taken.extend(self.publish.iter().map(|publish| publish.inside));
        let free = (PROXY_PORT..=u16::MAX).find(|port| !taken.contains(port));
        free.filter(|_| !self.allow_hosts.is_empty())
    }

    /// The host's loopback ports that appear inside. Programs skip the proxy for 127.0.0.1, where
    /// their own servers are, so an allowed `127.0.0.1:PORT` needs a bridge as well.
    fn bridged_ports(&self) -> Vec<u16> {
        let allowed = self.allow_hosts.iter().filter_map(|r| r.port_of(Ipv4Addr::LOCALHOST.into()));
        let mut ports: Vec<u16> = allowed.chain(self.host_ports.iter().copied()).collect();
        ports.sort_unstable();
        ports.dedup();
        ports
    }

    /// The first rule that lets the proxy try a destination.
    pub(crate) fn rule_for(&self, destination: &Destination) -> Option<&HostRule> {
        self.allow_hosts.iter().find(|rule| rule.allows(destination))
    }

    /// Whether a mount shows one of the granted sockets.
    pub(crate) fn grants_socket(&self, mount: &Mount) -> bool {
        let mut granted = self.sockets.iter().chain(&self.ssh_agent);
        let is_engine = self.docker && mount.kind == super::engine::socket();
        let is_granted =
            matches!(&mount.kind, Kind::Bind { source } if granted.any(|socket| socket == source));
        is_engine || is_granted || mount.access == Access::Connect
    }

    /// Whether a name is allowed on any port, and so resolves inside.
    pub(crate) fn allows_name(&self, name: &Host) -> bool {
        self.allow_hosts.iter().any(|rule| rule.covers(name))
    }

    /// Whether an allowed name may lead to `address`. Whoever owns a name chooses what it resolves
    /// to, so an address that is not public must be granted itself.
    pub(crate) fn may_resolve_to(&self, address: IpAddr, port: u16) -> bool {
        address::is_public(address) || self.rule_for(&Destination::at(address, port)).is_some()
    }
}

#[cfg(test)]
mod tests;
