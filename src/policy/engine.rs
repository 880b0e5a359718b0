//! A sandbox's own Docker engine: where it appears, and the most that its containers get.

use std::sync::Arc;

use super::draft::Draft;
use super::hosts::Network;
use super::{Access, Kind, Limits, Policy};
use crate::{Error, Result};

/// Where the engine listens inside.
pub(crate) const SOCKET: &str = "/coldroom/docker.sock";

/// Set unless the policy sets them.
const VARIABLES: [(&str, &str); 2] = [
    // With buildx installed, Docker's client would ask for BuildKit, which the engine lacks.
    ("DOCKER_BUILDKIT", "0"),
    // Ryuk removes what testcontainers leaves, as the end of the sandbox does.
    ("TESTCONTAINERS_RYUK_DISABLED", "true"),
];

/// Stands for the engine's socket, which exists only once the sandbox starts.
pub(crate) fn socket() -> Kind {
    Kind::Bind { source: SOCKET.into() }
}

/// Comes after the variables. Gives the most that a container gets.
pub(super) fn add(draft: &mut Draft, network: &mut Network) -> Result<Option<Arc<Policy>>> {
    if draft.policy.docker != Some(true) {
        return Ok(None);
    }
    if !cfg!(feature = "cli") {
        return Err(Error::unsupported("this build of Coldroom has no Docker engine")
            .with_help("turn on the `cli` feature of the coldroom crate"));
    }
    network.docker = true;
    draft.mount(SOCKET, socket(), Access::Read, "--docker");
    draft.set("DOCKER_HOST", format!("unix://{SOCKET}"));
    for (name, value) in VARIABLES {
        draft.env.entry(name.into()).or_insert(value.into());
    }
    let mut most = draft.policy.for_containers();
    // These are about the sandbox's own command, whose end is the end of every container.
    most.set_limits(Limits { timeout: None, max_output: None, ..most.limits() });
    Ok(Some(Arc::new(most)))
}

impl Policy {
    /// The part that a container can be given. Paths are not in it: a container borrows those.
    pub(crate) fn for_containers(&self) -> Self {
        let mut most = Self {
            allow_hosts: self.allow_hosts.clone(),
            host_ports: self.host_ports.clone(),
            secrets: self.secrets.clone(),
            device: self.device.clone(),
            gpu: self.gpu,
            audit: self.audit,
            trace: self.trace,
            is_for_agent: self.is_for_agent,
            without: self.without.clone(),
            docker_lenient: self.docker_lenient,
            ..Self::new()
        };
        most.set_limits(Limits { scratch_size: None, ..self.limits() });
        most
    }
}
