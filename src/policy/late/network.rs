//! Late hosts and ports.

use std::collections::BTreeSet;

use super::Widening;
use crate::policy::hosts::Network;
use crate::policy::{Access, Blueprint, Origin, Policy, caches};
use crate::{Error, Result};

impl Widening {
    /// `start` is the network that the sandbox began with. Its secrets stay as they are.
    pub(crate) fn add_network(&mut self, grant: &Policy, start: &Network) -> Result<()> {
        let read_only = read_only_caches(&self.blueprint);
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
        let is_first = start.listening_ports().is_empty() && !asked.listening_ports().is_empty();
        if is_first && !read_only.is_empty() {
            self.warnings.push(format!(
                "the sandbox started with no network, so nothing can be downloaded into these \
                 caches: {}. To download, start it with any `--allow-host`",
                Vec::from_iter(read_only).join(", ")
            ));
        }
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

/// The package caches that a Developer could have written, had it started with a network.
fn read_only_caches(blueprint: &Blueprint) -> BTreeSet<String> {
    let caches = caches::all();
    let is_writable = |name: &String| {
        let origin = Origin::Cache(name.clone());
        blueprint.mounts.iter().any(|it| it.origin == origin && it.access == Access::Write)
    };
    let names = blueprint.mounts.iter().filter_map(|mount| match &mount.origin {
        Origin::Cache(name) => Some(name),
        Origin::Toolchain(name) if caches.get(name)?.in_toolchain => Some(name),
        _ => None,
    });
    names.filter(|name| blueprint.role.writes_project() && !is_writable(name)).cloned().collect()
}

fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, wanted: &[T]) {
    for item in wanted {
        if !list.contains(item) {
            list.push(item.clone());
        }
    }
}
