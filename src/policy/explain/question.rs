//! What a blueprint would allow, and by which rule, without starting it.

use std::net::Ipv4Addr;
use std::path::Path;

use serde::Serialize;

use super::{Grant, Op, advice};
use crate::error::Context;
use crate::policy::hosts::{Destination, Network};
use crate::policy::{Access, Blueprint, Kind};
use crate::{Error, Result};

#[derive(Serialize)]
pub(crate) struct Answer {
    pub(crate) op: Op,
    pub(crate) target: String,
    pub(crate) allowed: bool,
    pub(crate) rule: String,
    pub(crate) allow: Option<Grant>,
}

/// Whether a path may be read or written. A relative one starts at the workspace.
pub(crate) fn about_path(blueprint: &Blueprint, op: Op, typed: &Path) -> Result<Answer> {
    let mounts = &blueprint.mounts;
    let path = mounts.resolve(&blueprint.folder.join(typed)).cannot_at("follow", typed)?.real;
    let mount = mounts.deciding(&path);
    let on_host = advice::host_path(blueprint, &path);
    let is_shown = mounts.has(&path);
    let is_missed = mount.kind == Kind::Hidden || !is_shown && on_host.symlink_metadata().is_ok();
    let is_unshown_read = !is_shown && op == Op::Read && mount.access == Access::Read;
    let unseen = advice::why_unseen(blueprint, mount).filter(|_| is_missed || is_unshown_read);
    let allowed = unseen.is_none() && (op == Op::Read || mount.access == Access::Write);
    let rule = unseen.unwrap_or_else(|| mount.origin.to_string());
    let is_folder = !is_shown && on_host.is_dir();
    let allow = advice::for_path(blueprint, op, &path, is_folder).filter(|_| !allowed);
    Ok(Answer { op, target: path.to_string_lossy().into(), allowed, rule, allow })
}

/// Whether the Unix socket at an absolute path is granted.
fn about_socket(blueprint: &Blueprint, typed: &Path) -> Result<Answer> {
    let path = blueprint.mounts.resolve(typed).cannot_at("follow", typed)?.real;
    let mount = blueprint.mounts.deciding(&path);
    let allowed = blueprint.network.grants_socket(mount);
    let rule = if allowed { mount.origin.to_string() } else { advice::NO_SOCKET.into() };
    Ok(Answer {
        op: Op::Connect,
        target: path.to_string_lossy().into(),
        allowed,
        rule,
        allow: None,
    })
}

/// Whether `HOST[:PORT]`, a URL's host or a socket may be reached. The port is 443 unless it is named.
pub(crate) fn about_host(blueprint: &Blueprint, typed: &str) -> Result<Answer> {
    Network::check_feature()?;
    if typed.starts_with('/') {
        return about_socket(blueprint, typed.as_ref());
    }
    let text = typed.trim();
    let url = if text.contains("://") { text.into() } else { format!("https://{text}") };
    let Some(to) = Destination::of_url(&url) else {
        return Err(Error::invalid(format!("`{typed}` is not HOST or HOST:PORT")));
    };
    let network = &blueprint.network;
    let target = to.to_string();
    let is_local =
        to.address() == Some(Ipv4Addr::LOCALHOST.into()) || to.host.to_string() == "localhost";
    let yes =
        |rule| Answer { op: Op::Connect, target: target.clone(), allowed: true, rule, allow: None };
    let no = |rule: &str, grant| Answer { allowed: false, allow: Some(grant), ..yes(rule.into()) };
    let routes = network.secrets.routes().filter(|route| route.to == to);
    let routes: Vec<String> = routes.map(ToString::to_string).collect();
    if !routes.is_empty() && !network.secrets.is_open(&to) {
        return Ok(yes(format!("--secret, over HTTPS and only for {}", routes.join(" and "))));
    }
    if is_local && network.host_ports.contains(&to.port) {
        return Ok(yes(format!("--host-port {}", to.port)));
    }
    if let Some(member) = &network.member
        && (member.is_called(&to.host) || network.peer(&to.host).is_some())
    {
        let name = &member.network;
        return Ok(yes(format!("--network {name}, for a server that is not on 127.0.0.1 alone")));
    }
    let is_ungranted = network.rule_for(&to).is_none() || network.is_for_members(&to.host);
    if is_ungranted
        && !is_local
        && let Some((rule, allow)) = network.why_no_peer(&to.host)
    {
        return Ok(Answer { allowed: false, allow, ..yes(rule) });
    }
    Ok(match network.rule_for(&to) {
        Some(rule) if to.address().is_some_and(|a| !is_local && !network.is_routed(a)) => {
            yes(format!("--allow-host {rule}, for programs that use the proxy"))
        }
        Some(rule) if to.address().is_some() => yes(format!("--allow-host {rule}")),
        _ if is_local => no(advice::LOOPBACK, Grant::HostPort(to.port)),
        Some(rule) => yes(format!("--allow-host {rule}, if the name leads to a public address")),
        None => no(advice::UNGRANTED, Grant::AllowHost(target.clone())),
    })
}
