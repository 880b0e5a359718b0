//! Late hosts and ports.

use super::Widening;
use crate::policy::Policy;
use crate::policy::hosts::Network;
use crate::{Error, Result};

impl Widening {
    /// `start` is the network that the sandbox began with. Its secrets stay as they are.
    pub(crate) fn add_network(&mut self, grant: &Policy, start: &Network) -> Result<()> {
        let network = &mut self.blueprint.network;
        add_new(&mut network.allow_hosts, &grant.allow_hosts);
        add_new(&mut network.host_ports, &grant.host_ports);
        add_new(&mut network.publish, &grant.publish);
        network.check()?;
        if let Some(port) = start.proxy_port().filter(|&port| network.proxy_port() != Some(port)) {
            return Err(Error::refused(format!("port {port} inside is the sandbox's proxy"))
                .with_help("use another port, or start the sandbox again with the grant"));
        }
        if start.proxy_port().is_none()
            && let Some(rule) = grant.allow_hosts.iter().find(|rule| rule.is_ipv6())
        {
            let message = format!("{rule} is reached only through the proxy, and there is none");
            return Err(Error::unsupported(message).with_help(
                "allow the host by its name, or start the sandbox again with the grant",
            ));
        }
        let asked = grant.network();
        for to in network.secrets.destinations() {
            let is_asked = asked.rule_for(to).is_some()
                || to.is_localhost() && asked.host_ports.contains(&to.port);
            if is_asked && !network.secrets.is_open(to) {
                self.warnings.push(format!("{to} is the host of a secret, whose rules still hold"));
            }
        }
        Ok(())
    }
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, wanted: &[T]) {
    for item in wanted {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
