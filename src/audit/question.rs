//! What a blueprint would allow, and by which rule, without starting it.

use std::net::Ipv4Addr;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;

use super::{Grant, Op, advice};
use crate::error::Context;
use crate::policy::host::MOST_LINKS;
use crate::policy::hosts::Destination;
use crate::policy::{Access, Blueprint, Kind, Mount};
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
    let mut path = blueprint.folder.clone();
    follow(blueprint, &mut path, typed, &mut 0).cannot_at("follow", typed)?;
    let (mount, on_host) =
        (advice::deciding(blueprint, &path), advice::host_path(blueprint, &path));
    let is_shown = blueprint.mounts.iter().any(|mount| mount.target.starts_with(&path))
        || behind(blueprint, mount, &path).is_some();
    let is_missed = mount.kind == Kind::Hidden || !is_shown && on_host.symlink_metadata().is_ok();
    let (allowed, rule) = match advice::why_unseen(blueprint, mount) {
        Some(rule) if is_missed => (false, rule),
        Some(rule) if !is_shown && op == Op::Read && mount.access == Access::Read => (false, rule),
        _ => (op == Op::Read || mount.access == Access::Write, mount.rule.as_str()),
    };
    let is_folder = !is_shown && on_host.is_dir();
    let allow = advice::for_path(blueprint, op, &path, is_folder).filter(|_| !allowed);
    Ok(Answer { op, target: path.to_string_lossy().into(), allowed, rule: rule.into(), allow })
}

/// Moves `at` along a path, following links as the sandbox would see them.
fn follow(
    blueprint: &Blueprint,
    at: &mut PathBuf,
    path: &Path,
    links: &mut usize,
) -> std::io::Result<()> {
    for part in path.components() {
        match part {
            Component::ParentDir => _ = at.pop(),
            Component::CurDir => {}
            _ => at.push(part),
        }
        let mount = blueprint.mount_of(at);
        let link = match &mount.kind {
            Kind::Link { to } => Some(to.clone()),
            _ => behind(blueprint, mount, at).and_then(|file| file.read_link().ok()),
        };
        if let Some(to) = link {
            *links += 1;
            if *links > MOST_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            at.pop();
            follow(blueprint, at, &to, links)?;
        }
    }
    Ok(())
}

/// The host's file that a mount shows at `path`.
fn behind(blueprint: &Blueprint, mount: &Mount, path: &Path) -> Option<PathBuf> {
    let same_place = advice::host_path(blueprint, &mount.target);
    let sources = match &mount.kind {
        Kind::Overlay { layers, .. } => layers.iter().map(PathBuf::as_path).collect(),
        Kind::Protected => vec![same_place.as_path()],
        _ => Vec::from_iter(mount.source()),
    };
    let rest = path.strip_prefix(&mount.target).ok()?;
    let mut files =
        sources.into_iter().map(|source| source.iter().chain(rest).collect::<PathBuf>());
    files.find(|file| file.symlink_metadata().is_ok())
}

/// Whether `HOST[:PORT]`, or a URL's host, may be reached. The port is 443 unless it is named.
pub(crate) fn about_host(blueprint: &Blueprint, typed: &str) -> Result<Answer> {
    let text = typed.trim();
    let url = if text.contains("://") { text.into() } else { format!("https://{text}") };
    let read = |url: url::Url| Destination::new(url.host_str()?, url.port_or_known_default()?);
    let Some(to) = url.parse().ok().and_then(read) else {
        return Err(Error::invalid(format!("`{typed}` is not HOST or HOST:PORT")));
    };
    let (network, target) = (&blueprint.network, to.to_string());
    let is_local =
        to.address() == Some(Ipv4Addr::LOCALHOST.into()) || to.host.to_string() == "localhost";
    let (allowed, rule, allow) = match network.rule_for(&to) {
        _ if is_local && network.host_ports.contains(&to.port) => {
            (true, format!("--host-port {}", to.port), None)
        }
        Some(rule) if to.address().is_some() => (true, format!("--allow-host {rule}"), None),
        Some(rule) if !is_local => {
            (true, format!("--allow-host {rule}, if the name leads to a public address"), None)
        }
        _ if is_local => (false, advice::LOOPBACK.into(), Some(Grant::HostPort(to.port))),
        _ => (false, advice::UNGRANTED.into(), Some(Grant::AllowHost(target.clone()))),
    };
    Ok(Answer { op: Op::Connect, target, allowed, rule, allow })
}
