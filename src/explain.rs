//! What a sandbox would be, and what it would allow, without starting it.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::audit::{Op, Violation};
use crate::policy::explain::{self, question};
use crate::policy::{self, Access, Audit, Blueprint, Kind, Layer, Role, with_limits, words};
pub use crate::sandbox::report::PublishedPort;
use crate::sandbox::{PreparedSandbox, Purpose};
use crate::{Qa, Result, Sandbox};

impl Sandbox {
    /// The sandbox that [`run`](Self::run) would make. Nothing is run.
    pub fn explain(&self) -> Result<Explanation> {
        Ok(Explanation(PreparedSandbox::new(&self.checked_spec(), Purpose::Explain)?.blueprint))
    }
}

impl Qa {
    /// The sandbox that [`run`](Self::run) would make, but for what a build adds. Nothing is run.
    pub fn explain(&self) -> Result<Explanation> {
        self.blueprint_of(&self.checked_spec()?).map(Explanation)
    }
}

/// A role and a policy, resolved on this host. Serialised, it is what `coldroom explain --json`
/// prints.
#[derive(Clone)]
pub struct Explanation(pub(crate) Arc<Blueprint>);

macro_rules! limit_getters {
    ($($(#[$doc:meta])+ $name:ident: $stored:ty, $plain:ty, $value_name:literal;)+) => {$(
        $(#[$doc])+
        pub fn $name(&self) -> Option<$plain> {
            self.0.limits.$name.map(Into::into)
        }
    )+};
}

impl Explanation {
    /// The role.
    pub fn role(&self) -> Role {
        self.0.role
    }

    /// The project's real path on the host.
    pub fn workspace(&self) -> &Path {
        &self.0.workspace
    }

    /// The folder inside in which commands start.
    pub fn cwd(&self) -> &Path {
        &self.0.folder
    }

    /// The command's uid inside.
    pub fn uid(&self) -> u32 {
        self.0.user.uid
    }

    /// The command's gid inside.
    pub fn gid(&self) -> u32 {
        self.0.user.gid
    }

    /// The mounts, each over those before it.
    pub fn mounts(&self) -> Vec<Mount> {
        self.0.mounts.iter().cloned().map(Mount).collect()
    }

    /// The names of the command's variables. Their values may be secret, and are not given.
    pub fn env(&self) -> Vec<&OsStr> {
        self.0.env.keys().map(AsRef::as_ref).collect()
    }

    /// The allowed hosts, as a policy has them.
    pub fn allow_hosts(&self) -> Vec<String> {
        self.0.network.allow_hosts.iter().map(ToString::to_string).collect()
    }

    /// The rules for its secrets, as a policy has them. They hold no value.
    pub fn secrets(&self) -> &[String] {
        self.0.network.secrets.rules()
    }

    /// The ports of the host's loopback that it reaches.
    pub fn host_ports(&self) -> &[u16] {
        &self.0.network.host_ports
    }

    /// Its ports that are offered on the host's loopback.
    pub fn publish(&self) -> Vec<PublishedPort> {
        self.0.network.publish.iter().map(|&port| port.into()).collect()
    }

    /// The network that it joins.
    pub fn network(&self) -> Option<String> {
        Some(self.0.network.member.as_ref()?.network.to_string())
    }

    /// The names by which the other sandboxes of that network reach it.
    pub fn network_aliases(&self) -> Vec<String> {
        let names = self.0.network.member.iter().flat_map(|member| &member.names);
        names.map(ToString::to_string).collect()
    }

    /// The real paths of the host's Unix sockets that it may connect to.
    pub fn sockets(&self) -> &[PathBuf] {
        &self.0.network.sockets
    }

    /// Whether it has a [Docker engine](crate::Policy::docker) of its own.
    pub fn docker(&self) -> bool {
        self.0.network.docker
    }

    with_limits!(limit_getters);

    /// Which denied attempts are recorded.
    pub fn audit(&self) -> Audit {
        self.0.audit
    }

    /// The layers that it does without.
    pub fn without(&self) -> &[Layer] {
        &self.0.without
    }

    /// The digest of the image, if one stands in for the host's system folders.
    pub fn image(&self) -> Option<&str> {
        self.0.image.as_deref()
    }

    /// What the user should know, such as a setting that has no effect.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Whether a command could read this path. A relative one starts at the workspace.
    pub fn can_read(&self, path: impl AsRef<Path>) -> Result<Decision> {
        question::about_path(&self.0, Op::Read, path.as_ref()).map(Decision::new)
    }

    /// Whether a command could write this path. A relative one starts at the workspace.
    pub fn can_write(&self, path: impl AsRef<Path>) -> Result<Decision> {
        question::about_path(&self.0, Op::Write, path.as_ref()).map(Decision::new)
    }

    /// Whether a command could reach `HOST[:PORT]` or a URL's host, or is granted the Unix socket
    /// at an absolute path. The port is 443 unless it is named. Nothing is looked up or contacted.
    /// For a sandbox of its network, the answer holds while that one runs.
    pub fn can_connect(&self, host: &str) -> Result<Decision> {
        question::about_host(&self.0, host).map(Decision::new)
    }
}

impl Serialize for Explanation {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }
}

/// It leaves out the variables' values and the generated files, which may be secret.
impl fmt::Debug for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Explanation");
        fields.field("role", &self.role()).field("workspace", &self.workspace());
        fields.finish_non_exhaustive()
    }
}

/// One mount of a sandbox.
#[derive(Clone)]
pub struct Mount(policy::Mount);

words! {
    /// What a mount shows.
    #[non_exhaustive]
    pub enum MountKind {
        /// One of the host's system folders.
        System = "system",
        /// A file or folder of the host.
        Bind = "bind",
        /// A device of the host, or a folder of them.
        Device = "device",
        /// An empty folder that is held in memory.
        Tmpfs = "tmpfs",
        /// A candidate, an image or a cache. No change reaches the original.
        Overlay = "overlay",
        /// The sandbox's own /proc.
        Proc = "proc",
        /// The sandbox's own pseudo-terminals.
        Terminals = "terminals",
        /// A file that is generated for the sandbox.
        File = "file",
        /// A symlink.
        Link = "link",
        /// What is already there, made read-only.
        Protected = "protected",
        /// What is already there, covered by an empty file or folder.
        Hidden = "hidden",
    }
}

impl Mount {
    /// Its path inside.
    pub fn target(&self) -> &Path {
        &self.0.target
    }

    /// What it shows.
    pub fn kind(&self) -> MountKind {
        match self.0.kind {
            Kind::System => MountKind::System,
            Kind::Bind { .. } | Kind::Volume { .. } | Kind::Borrowed { .. } => MountKind::Bind,
            Kind::Device => MountKind::Device,
            Kind::Tmpfs { .. } => MountKind::Tmpfs,
            Kind::Overlay { .. } => MountKind::Overlay,
            Kind::Proc => MountKind::Proc,
            Kind::Terminals => MountKind::Terminals,
            Kind::File { .. } => MountKind::File,
            Kind::Link { .. } => MountKind::Link,
            Kind::Protected => MountKind::Protected,
            Kind::Hidden => MountKind::Hidden,
        }
    }

    /// Whether a command can write in it.
    pub fn is_writable(&self) -> bool {
        self.0.access == Access::Write
    }

    /// The host path behind a bind mount or a cache.
    pub fn source(&self) -> Option<&Path> {
        self.0.source()
    }

    /// Where a symlink leads.
    pub fn link_target(&self) -> Option<&Path> {
        match &self.0.kind {
            Kind::Link { to } => Some(to),
            _ => None,
        }
    }

    /// The limit on a tmpfs, in bytes.
    pub fn size(&self) -> Option<u64> {
        match self.0.kind {
            Kind::Tmpfs { size } => size,
            _ => None,
        }
    }

    /// Why it is there, in words for a person.
    pub fn rule(&self) -> String {
        self.0.origin.to_string()
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Mount");
        fields.field("target", &self.target()).field("kind", &self.kind());
        fields.field("is_writable", &self.is_writable()).finish_non_exhaustive()
    }
}

/// Whether a sandbox would allow one thing, and by which rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Decision {
    op: Op,
    target: String,
    allowed: bool,
    rule: String,
    allow: Option<Grant>,
}

impl Decision {
    fn new(answer: question::Answer) -> Self {
        let question::Answer { op, target, allowed, rule, allow } = answer;
        Self { op, target, allowed, rule, allow: allow.map(Grant) }
    }

    /// Whether it is allowed.
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// What was asked about.
    pub fn op(&self) -> Op {
        self.op
    }

    /// The absolute path inside, with its symlinks followed, or `HOST:PORT`.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// The rule that decides, in words for a person.
    pub fn rule(&self) -> &str {
        &self.rule
    }

    /// What would allow it, if it is denied and the role may be given that.
    pub fn grant(&self) -> Option<Grant> {
        self.allow.clone()
    }
}

/// One addition to a policy. Printed, it is a flag that is ready to paste into a shell.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Grant(explain::Grant);

impl Grant {
    /// Its key in a policy file, such as `rw` or `allow_hosts`.
    pub fn key(&self) -> &'static str {
        match self.0 {
            explain::Grant::Ro(_) => "ro",
            explain::Grant::Rw(_) => "rw",
            explain::Grant::Scratch(_) => "scratch",
            explain::Grant::Device(_) => "device",
            explain::Grant::AllowHost(_) => "allow_hosts",
            explain::Grant::HostPort(_) => "host_ports",
            explain::Grant::Network(_) => "network",
        }
    }

    /// The path, host, port or network to add under that key.
    pub fn value(&self) -> String {
        match &self.0 {
            explain::Grant::Ro(text)
            | explain::Grant::Rw(text)
            | explain::Grant::Scratch(text)
            | explain::Grant::Device(text)
            | explain::Grant::Network(text)
            | explain::Grant::AllowHost(text) => text.clone(),
            explain::Grant::HostPort(port) => port.to_string(),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Violation {
    /// When it was first tried.
    pub fn time(&self) -> SystemTime {
        self.time.0
    }

    /// What would allow it, if the role may be given that.
    pub fn grant(&self) -> Option<Grant> {
        self.allow.clone().map(Grant)
    }
}
