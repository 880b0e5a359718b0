//! What one `allow` gave.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::audit::Time;
use crate::policy::Policy;
use crate::policy::hosts::Publish;
use crate::sandbox::port::PublishedPort;

/// What a sandbox was granted while it ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LateGrant {
    /// From when it held.
    pub(crate) time: Time,
    /// Absolute host paths to read.
    pub ro: Vec<String>,
    /// Hosts to reach.
    pub allow_hosts: Vec<String>,
    /// Ports of the host's loopback to reach.
    pub host_ports: Vec<u16>,
    /// Ports that are offered on the host's loopback, with the one that was picked for each 0.
    pub published: Vec<PublishedPort>,
    /// Where it does less than the same grant would have at the start.
    pub warnings: Vec<String>,
}

impl LateGrant {
    /// When it was given.
    pub fn time(&self) -> std::time::SystemTime {
        self.time.0
    }

    pub(super) fn as_flags(&self) -> Vec<String> {
        let paths = self.ro.iter().map(|path| format!("--ro {path}"));
        let hosts = self.allow_hosts.iter().map(|host| format!("--allow-host {host}"));
        let ports = self.host_ports.iter().map(|port| format!("--host-port {port}"));
        let published =
            self.published.iter().map(|it| format!("--publish {}:{}", it.host, it.inside));
        paths.chain(hosts).chain(ports).chain(published).collect()
    }

    /// Adds the same to the policy of a sandbox that takes this one's place.
    pub(crate) fn add_to(&self, mut policy: Policy) -> Result<Policy> {
        policy.ro.extend(self.ro.iter().map(Into::into));
        policy.host_ports.extend(&self.host_ports);
        for host in &self.allow_hosts {
            policy = policy.allow_host(host)?;
        }
        for port in &self.published {
            let is_same = |it: &Publish| it.inside == port.inside && it.host == port.host;
            if !policy.publish.iter().any(is_same) {
                policy = policy.publish(port.host, port.inside)?;
            }
        }
        Ok(policy)
    }
}
