//! The part of a report that says what was really in force.

use std::path::Path;

use coldroom_jail::Applied;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::checkpoint::CheckpointReport;
use crate::policy::{Access, Audit, Blueprint, Kind, Layer, Trace};

/// The protections that were in force.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Enforced {
    /// The kernel's Landlock ABI, or 0 without Landlock.
    pub(crate) landlock_abi: u32,
    pub(crate) seccomp: bool,
    pub(in crate::sandbox) namespaces: Vec<String>,
    /// The command's uid on the host.
    pub(in crate::sandbox) host_uid: u32,
    /// Whether a host's socket in a granted folder was out of reach. That takes Landlock ABI 9.
    pub(in crate::sandbox) host_sockets_blocked: bool,
    /// Read-only paths beneath a writable one. Landlock cannot tell them from it.
    mounts_alone: Vec<String>,
    audit: Audit,
    /// What the run's timeline holds of this sandbox.
    #[serde(default, skip_serializing_if = "Trace::is_off")]
    trace: Trace,
    /// The layers that the user chose to do without.
    pub(crate) without: Vec<Layer>,
    /// The digest of the image that stood in for the host's system folders.
    image: Option<String>,
    /// Whether this was a machine with uid 0 alone, in which changes of owner and user did nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    emulated_owners: bool,
    /// The network that the sandbox had joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    network: Option<String>,
    /// The other sandboxes of that network with which a connection was tried, either way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    peers: Vec<String>,
    /// If the sandbox had a Docker engine: the digests of the images that its containers ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    container_images: Option<Vec<String>>,
    /// If the run can be undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(in crate::sandbox) checkpoints: Option<CheckpointReport>,
}

impl Enforced {
    pub(in crate::sandbox) fn new(
        blueprint: &Blueprint,
        applied: &Applied,
        peers: Vec<String>,
    ) -> Self {
        let is_writable = |path: &Path| {
            blueprint.mounts.get(path).is_some_and(|mount| mount.access == Access::Write)
        };
        let alone = blueprint.mounts.iter().filter(|mount| {
            let is_tree = matches!(mount.kind, Kind::Bind { .. } | Kind::Overlay { .. });
            is_tree && mount.access == Access::Read && mount.target.ancestors().any(is_writable)
        });
        let landlock_abi = applied.landlock_abi.unwrap_or(0);
        Self {
            landlock_abi,
            seccomp: applied.seccomp,
            namespaces: ["user", "mount", "pid", "network", "ipc", "uts", "cgroup"]
                .map(String::from)
                .into(),
            host_uid: applied.host_uid,
            host_sockets_blocked: landlock_abi >= 9,
            mounts_alone: alone.map(|mount| mount.target.display().to_string()).collect(),
            audit: blueprint.audit,
            trace: blueprint.trace,
            without: blueprint.without.clone(),
            image: blueprint.image.clone(),
            emulated_owners: blueprint.machine.is_some() && applied.uids.len() == 1,
            network: blueprint.network.member.as_ref().map(|it| it.network.to_string()),
            peers,
            container_images: None,
            checkpoints: None,
        }
    }

    pub(in crate::sandbox) fn with_engine(self, container_images: Option<Vec<String>>) -> Self {
        Self { container_images, ..self }
    }

    /// The kernel's Landlock ABI, or 0 without Landlock.
    pub fn landlock_abi(&self) -> u32 {
        self.landlock_abi
    }

    /// Whether the system call filter was installed.
    pub fn seccomp(&self) -> bool {
        self.seccomp
    }

    /// The namespaces that were the sandbox's own, such as `pid` and `network`.
    pub fn namespaces(&self) -> &[String] {
        &self.namespaces
    }

    /// The command's uid on the host.
    pub fn host_uid(&self) -> u32 {
        self.host_uid
    }

    /// Whether a host's socket in a granted folder was out of reach. That takes Landlock ABI 9.
    pub fn host_sockets_blocked(&self) -> bool {
        self.host_sockets_blocked
    }

    /// Read-only paths beneath a writable one. Their mounts protect them, and Landlock does not.
    pub fn mounts_alone(&self) -> &[String] {
        &self.mounts_alone
    }

    /// Which denied attempts were recorded.
    pub fn audit(&self) -> Audit {
        self.audit
    }

    /// The layers that the user chose to do without.
    pub fn without(&self) -> &[Layer] {
        &self.without
    }

    /// The digest of the image that stood in for the host's system folders.
    pub fn image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    /// Whether this was a machine with uid 0 alone, in which changes of owner and user did nothing.
    pub fn emulated_owners(&self) -> bool {
        self.emulated_owners
    }

    /// The [network](crate::Policy::join_network) that the sandbox had joined.
    pub fn network(&self) -> Option<&str> {
        self.network.as_deref()
    }

    /// The other sandboxes of that network with which a connection was tried, either way: each by its
    /// first name, or else its address. It lists up to 1,000.
    pub fn peers(&self) -> &[String] {
        &self.peers
    }

    /// If the sandbox had a [Docker engine](crate::Policy::docker): the digests of up to 1,000 images
    /// that its containers ran.
    pub fn container_images(&self) -> Option<&[String]> {
        self.container_images.as_deref()
    }

    /// The run's [checkpoints](crate::Policy::checkpoint), if it can be undone.
    pub fn checkpoints(&self) -> Option<&CheckpointReport> {
        self.checkpoints.as_ref()
    }
}
