//! The user's ssh-agent, and the settings that ssh and git need to use it.

mod config;
pub(super) mod public;
mod remotes;

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use self::config::Config;
use super::draft::Draft;
use super::host::ResolvedPath;
use super::hosts::Network;
use super::{Access, Kind};
use crate::text::printable;
use crate::{Error, Result};

/// Where the filtered agent is inside.
pub(crate) const SOCKET: &str = "/coldroom/ssh-agent";
const VARIABLE: &str = "SSH_AUTH_SOCK";
const RULE: &str = "--ssh-agent";

/// Comes after the grants and variables, and before the guards, which hold for its copies too.
pub(super) fn add(draft: &mut Draft, network: &mut Network) -> Result<()> {
    if draft.policy.ssh_agent != Some(true) {
        return Ok(());
    }
    Network::check_feature()?;
    let agent = find_agent(draft)?;
    if network.sockets.contains(&agent) {
        let message = format!("`--socket` grants all of the ssh-agent at {}", printable(&agent));
        return Err(Error::invalid(message).with_help("keep only `--ssh-agent`, which filters it"));
    }
    // Where a granted directory holds the socket, the filter takes its place there too.
    let mut places = draft.mounts.views_of(&agent);
    places.retain(|view| draft.mounts.supplying(view).is_live());
    for place in places.into_iter().chain([SOCKET.into()]) {
        draft.mount(place, Kind::Bind { source: agent.clone() }, Access::Read, RULE);
    }
    draft.set(VARIABLE, SOCKET);
    network.ssh_agent = Some(agent);

    let config = Config::copy(draft)?;
    let servers = remotes::servers(draft, &config);
    let has_warned = remotes::warn_if_unreachable(draft, network, &servers);
    let advice = &mut network.ssh_advice;
    advice.servers = servers;
    if !has_warned {
        advice.if_refused.push("if ssh could not connect: `--ssh-agent` allows no host, so name each with its port, as in `--allow-host github.com:22`".into());
    }
    advice.if_connected.push("if ssh did not know the server: connect once on the host, so that it is in your known_hosts".into());
    for hints in [&mut advice.if_refused, &mut advice.if_connected] {
        hints.extend(config.missing.iter().map(|what| format!("if ssh failed: {what}")));
    }
    Ok(())
}

/// The real path of the agent's socket.
fn find_agent(draft: &Draft) -> Result<PathBuf> {
    let start = "start one with `eval \"$(ssh-agent)\"`, and add your key with `ssh-add`";
    let Some(named) = draft.host.var(VARIABLE).map(Path::new) else {
        let message = format!("`--ssh-agent` needs an ssh-agent, and {VARIABLE} is not set");
        return Err(Error::invalid(message).with_help(start));
    };
    let shown = printable(named);
    let is_socket = |path: &Path| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    if !ResolvedPath::existing(named).is_ok_and(|found| is_socket(&found.real)) {
        let message = format!("there is no ssh-agent at {shown}, which {VARIABLE} names");
        return Err(Error::invalid(message).with_help(start));
    }
    let found = draft.scope.safe_to_show(draft.host, named).ok_or_else(|| {
        Error::refused(format!("a sandbox could have chosen where {shown} leads"))
            .with_help(format!("keep the socket of {VARIABLE} outside the project and the store"))
    })?;
    Ok(found.real)
}
