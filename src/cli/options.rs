//! The flags that say what a sandbox may do.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::profile::{Profile, Usage};
use crate::Result;
use crate::policy::hosts::{HostRule, MemberName, NetworkName, Publish};
use crate::policy::units::HumanDuration;
use crate::policy::{Audit, Layer, Limits, Policy, Role, Source};

// `E` is what `--docker` means, which is something else to `serve`.
#[derive(clap::Args)]
#[command(next_help_heading = "Policy")]
pub(crate) struct Options<E: EngineFlag = OwnEngine> {
    /// Start from your usual flags, in ~/.config/coldroom/profiles/NAME.toml
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Read a policy file; flags add to it
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// Show a host path, read-only
    #[arg(long, value_name = "PATH")]
    ro: Vec<PathBuf>,
    /// Show a host path, writable
    #[arg(long, value_name = "PATH")]
    rw: Vec<PathBuf>,
    /// Grant a device, such as /dev/dri
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,
    /// Grant the NVIDIA devices, with the libraries of their driver
    #[arg(long)]
    gpu: bool,
    /// Make a path, or what a glob matches, appear empty
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Make a path, or what a glob matches, read-only
    #[arg(long, value_name = "PATH")]
    protect: Vec<PathBuf>,
    /// Set a variable, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Use an image in place of the host's system folders
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Show the project at this path, in place of its host path
    #[arg(long, value_name = "PATH")]
    workdir: Option<PathBuf>,
    /// Make the root writable and throw it away; the command is uid 0 inside
    #[arg(long)]
    writable_root: bool,
    /// Which denied attempts to record: off, writes or all [default: writes]
    #[arg(long, value_name = "LEVEL")]
    audit: Option<Audit>,
    /// Also record each program and each allowed connection, for `audit --timeline`
    #[arg(long)]
    trace: bool,
    /// Keep the workspace as it was before and after, for `changes` and `undo`
    #[arg(long)]
    checkpoint: bool,

    /// Give the Tester a writable folder in the tree
    #[arg(long, value_name = "PATH", help_heading = "Candidate")]
    scratch: Vec<PathBuf>,
    /// Leave what a glob matches out of the candidate
    #[arg(long, value_name = "GLOB", help_heading = "Candidate")]
    exclude: Vec<String>,
    /// Keep a path that would be left out, such as .git
    #[arg(long, value_name = "PATH", help_heading = "Candidate")]
    include: Vec<PathBuf>,
    /// Run a shell command in the tree before the Tester; it may only add files
    #[arg(long, value_name = "CMD", help_heading = "Candidate")]
    build: Option<String>,
    /// Weaker: let the Tester add files anywhere; changing one voids the verdict
    #[arg(long, help_heading = "Candidate")]
    overlay: bool,

    /// For `qa --base`: take these files for tests, whatever their names
    #[arg(long, value_name = "GLOB", help_heading = "Proof")]
    test_files: Vec<String>,
    /// For `qa --base`: take these files for source, whatever their names
    #[arg(long, value_name = "GLOB", help_heading = "Proof")]
    source_files: Vec<String>,
    /// For `qa --base`: how long to try the changed functions one by one [default: 2m]
    #[arg(long, value_name = "TIME", help_heading = "Proof")]
    trial_budget: Option<HumanDuration>,

    /// Allow a host; `*.` may start the name
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    allow_host: Vec<HostRule>,
    /// Send a variable's value to one host, and keep it outside; or github, npm, pip or cargo
    #[arg(long, value_name = "VARIABLE=HOST[:PORT]", help_heading = "Network")]
    secret: Vec<String>,
    /// Reach a port of the host's loopback
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    host_port: Vec<u16>,
    /// Offer a port of the sandbox on the host's loopback; a HOSTPORT of 0 picks a free one
    #[arg(long, value_name = "[HOSTPORT:]PORT", help_heading = "Network")]
    publish: Vec<Publish>,
    /// Join a network, whose sandboxes reach each other by their names
    #[arg(long, value_name = "NAME", help_heading = "Network")]
    network: Option<NetworkName>,
    /// Answer to this name too on that network
    #[arg(long, value_name = "NAME", help_heading = "Network")]
    network_alias: Vec<MemberName>,
    /// Connect to one Unix socket of the host
    #[arg(long, value_name = "PATH", help_heading = "Network")]
    socket: Vec<PathBuf>,
    /// Sign with the keys of your ssh-agent, which stay outside
    #[arg(long, help_heading = "Network")]
    ssh_agent: bool,

    #[command(flatten)]
    pub(super) engine: E,
    /// Let a container run without what it asks for and cannot have, such as --privileged
    #[arg(long, help_heading = "Docker")]
    docker_lenient: bool,

    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    host: HostOptions,
}

pub(crate) trait EngineFlag: clap::Args {
    /// Whether the sandbox gets an engine of its own.
    fn is_own(&self) -> bool;
}

#[derive(clap::Args)]
pub(crate) struct OwnEngine {
    /// Give the sandbox a Docker engine, whose containers have no more than it has
    #[arg(long, help_heading = "Docker")]
    docker: bool,
}

impl EngineFlag for OwnEngine {
    fn is_own(&self) -> bool {
        self.docker
    }
}

// What only the person at the keyboard may decide, never a file.
#[derive(clap::Args)]
pub(crate) struct HostOptions {
    /// Run without a layer that this host lacks: landlock, seccomp or proc
    #[arg(long, value_name = "LAYER", help_heading = "Weakening")]
    without: Vec<Layer>,
    /// Accept a workspace that holds your whole HOME
    #[arg(long, help_heading = "Weakening")]
    force: bool,
}

impl<E: EngineFlag> Options<E> {
    /// The profile, the files and the flags together. `usage` is asked with the role that they name.
    pub(super) fn policy_in(
        &self,
        workspace: &Path,
        usage: impl FnOnce(Option<Role>) -> Usage,
    ) -> Result<Policy> {
        let given = self.without_profile(workspace)?;
        let profile = self.profile(None, &given, workspace)?;
        let usage = Usage { has_checkpoints: given.checkpoint == Some(true), ..usage(given.role) };
        Ok(profile.policy(usage).merge(given))
    }

    /// The profile that is named, or else the `usual` one.
    pub(super) fn profile(
        &self,
        usual: Option<&str>,
        given: &Policy,
        workspace: &Path,
    ) -> Result<Profile> {
        match self.profile.as_deref().or(usual) {
            Some(name) => Profile::read(name, &given.writable_for_reading(workspace)?),
            None => Ok(Profile::default()),
        }
    }

    /// `workspace` is where a sandbox may have left a link or a FIFO in place of a policy file.
    pub(super) fn without_profile(&self, workspace: &Path) -> Result<Policy> {
        let mut flags = self.host.policy();
        flags.ro = self.ro.clone();
        flags.rw = self.rw.clone();
        flags.device = self.device.clone();
        flags.gpu = self.gpu.then_some(true);
        flags.hide = self.hide.clone();
        flags.protect = self.protect.clone();
        flags.image = self.image.clone();
        flags.workdir = self.workdir.clone();
        flags.writable_root = self.writable_root.then_some(true);
        flags.audit = self.audit;
        flags.trace = self.trace.then_some(true);
        flags.scratch = self.scratch.clone();
        flags.exclude = self.exclude.clone();
        flags.include = self.include.clone();
        flags.build = self.build.clone();
        flags.overlay = self.overlay.then_some(true);
        flags.test_files = self.test_files.clone();
        flags.source_files = self.source_files.clone();
        flags.trial_budget = self.trial_budget;
        flags.allow_hosts = self.allow_host.clone();
        // Not clap's to parse: its errors quote the text, which by a slip may be the value.
        for rule in &self.secret {
            flags = flags.secret(rule)?;
        }
        flags.host_ports = self.host_port.clone();
        flags.publish = self.publish.clone();
        flags.network = self.network.clone();
        flags.network_aliases = self.network_alias.clone();
        flags.sockets = self.socket.clone();
        flags.ssh_agent = self.ssh_agent.then_some(true);
        flags.docker = self.engine.is_own().then_some(true);
        flags.docker_lenient = self.docker_lenient.then_some(true);
        flags.checkpoint = self.checkpoint.then_some(true);
        flags.set_limits(self.limits);
        for entry in &self.env {
            flags.env.add(entry);
        }
        let mut files = Policy::new();
        for file in &self.policy {
            let source = Source::read_in(file, &flags.writable_for_reading(workspace)?)?;
            files = files.merge(source.parse::<Policy>()?.anchor(&source));
        }
        Ok(files.merge(flags))
    }
}

impl HostOptions {
    pub(crate) fn policy(&self) -> Policy {
        let mut policy = Policy::new();
        policy.without = self.without.clone();
        policy.force = self.force;
        policy
    }
}
