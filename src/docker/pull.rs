//! Pulls for a client. A sandbox's engine reaches only the hosts that the sandbox can.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use oci_spec::distribution::Reference;

use super::catalog::familiar;
use super::engine::Engine;
use crate::audit::{Op, Source, Violation};
use crate::image::{Image, Visit, served};
use crate::policy::explain::Grant;
use crate::policy::hosts::Destination;
use crate::sandbox::Owner;
use crate::{Error, Result};

/// `login` is the JSON of a client's `X-Registry-Auth`.
pub(super) fn pull(engine: &Engine, name: &Reference, login: &[u8]) -> Result<Image> {
    let mut visit = Visit::default();
    if engine.client.is_sandbox() {
        let owner = Arc::clone(&engine.owner);
        visit = Visit::through(Box::new(move |url| admit(&owner, url.as_str())));
    }
    let image = served::pull(&engine.store, name, visit.with_login(name.registry(), login))?;
    engine.images.add(&image, std::slice::from_ref(name))?;
    let name = name.to_string();
    engine.events.add_named("image", "pull", familiar(&name), familiar(&name));
    Ok(image)
}

/// Judges a URL as the sandbox's proxy would.
fn admit(owner: &Owner, url: &str) -> Result<Vec<SocketAddr>> {
    let to = Destination::of_url(url).ok_or_else(|| Error::invalid("a registry named no host"))?;
    let blueprint = owner.blueprint();
    let network = &blueprint.network;
    if to.is_localhost()
        && network.listening_ports().contains(&to.port)
        && network.proxy_port() != Some(to.port)
    {
        return Ok(vec![(Ipv4Addr::LOCALHOST, to.port).into()]);
    }
    // Only the proxy keeps to the methods and paths of a secret's rule.
    let is_for_secret = network.secrets.are_for(&to) && !network.secrets.is_open(&to);
    if network.rule_for(&to).is_none() || is_for_secret {
        return Err(refuse(owner, &to, "no allowed host matches", &to));
    }
    // Behind a proxy, outside names often do not resolve here.
    let found = to.to_string().to_socket_addrs().into_iter().flatten();
    let (kept, barred): (Vec<_>, Vec<_>) =
        found.partition(|it| network.may_resolve_to(it.ip(), to.port));
    match barred.first().filter(|_| kept.is_empty()) {
        Some(address) => {
            let rule = "the name resolves to an address that is neither public nor allowed";
            Err(refuse(owner, &to, rule, &Destination::at(address.ip(), to.port)))
        }
        None => Ok(kept),
    }
}

fn refuse(owner: &Owner, to: &Destination, rule: &str, lacking: &Destination) -> Error {
    let grant = match lacking.is_localhost() {
        true => Grant::HostPort(lacking.port),
        false => Grant::AllowHost(lacking.to_string()),
    };
    let message = format!(
        "{to} is refused: {rule}; {grant} would allow it, and `coldroom image pull` outside the \
         sandbox needs no grant"
    );
    let violation =
        Violation::new(Op::Connect, to.to_string(), format!("in a pull: {rule}"), Source::Proxy);
    owner.violations.record(violation.allowed_by(grant));
    Error::refused(message)
}
