//! What a user asks for, by file, flag or builder.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hosts::{HostRule, MemberName, Network, NetworkName, Publish};
use super::limits::{Limits, with_limits};
use super::secrets::{Secret, SecretRule};
use super::units::{HumanDuration, Size};
use super::variables::Variables;
use super::words::words;
use super::{Role, Selection, Source, from_home_or};
use crate::{Error, Result};

words! {
    /// Which denied attempts are recorded. No permission depends on it.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Audit {
        /// None.
        Off = "off",
        /// Writes, connections and blocked system calls.
        #[default]
        Writes = "writes",
        /// Those, and reads of what is hidden.
        All = "all",
    }
}

words! {
    /// What a sandbox's timeline holds.
    #[derive(Default)]
    pub(crate) enum Trace {
        /// It has none.
        #[default]
        Off = "off",
        /// All but the programs, which only system calls show.
        Network = "network",
        /// Everything.
        Full = "full",
    }
}

impl Trace {
    pub(crate) fn is_off(&self) -> bool {
        *self == Self::Off
    }
}

words! {
    /// A part of the sandbox that a user can do without, on a host that lacks it.
    #[non_exhaustive]
    pub enum Layer {
        /// Landlock's rules, which repeat those of the mounts.
        Landlock = "landlock",
        /// The system call filter, and with it the auditing of system calls.
        Seccomp = "seccomp",
        /// The sandbox's own /proc, which a container may forbid.
        Proc = "proc",
    }
}

/// The version of the policy format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Version;

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        (version == 1).then_some(Self).ok_or_else(|| {
            format!("this Coldroom reads version 1, not {version}: a newer one may read it")
        })
    }
}

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        1
    }
}

macro_rules! merge {
    ($other:ident into $policy:ident; lists: $($list:ident)+; values: $($value:ident)+) => {
        // Naming every field makes a forgotten one a compile error.
        let Policy { version: _, env, force, attended, is_for_agent, without_setup, $($list,)+ $($value,)+ } = $other;
        $($policy.$list.extend($list);)+
        $($policy.$value = $value.or($policy.$value);)+
        $policy.env.0.extend(env.0);
        $policy.force |= force;
        $policy.attended |= attended;
        $policy.is_for_agent |= is_for_agent;
        $policy.without_setup |= without_setup;
    };
}

// The limits are fields of `Policy` itself, since serde loses the line of an error in a flattened
// struct.
macro_rules! define_policy {
    ($($(#[$doc:meta])+ $limit:ident: $stored:ty, $plain:ty, $value_name:literal;)+) => {
        /// Grants and limits that add to a role's own. docs/policies.md describes each.
        ///
        /// Its serde form has the keys of a policy file: the values of `env` in clear, and no `without`.
        #[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct Policy {
            pub(crate) version: Version,
            /// The role that this policy is for.
            #[serde(deserialize_with = "super::role::selectable")]
            pub(crate) role: Option<Role>,
            /// Host paths to read.
            pub(crate) ro: Vec<PathBuf>,
            /// Host paths to read and write.
            pub(crate) rw: Vec<PathBuf>,
            /// Devices, such as a GPU.
            #[serde(alias = "devices")]
            pub(crate) device: Vec<PathBuf>,
            /// Whether to grant the host's NVIDIA devices, with the libraries of their driver.
            pub(crate) gpu: Option<bool>,
            /// Paths or globs that appear empty.
            pub(crate) hide: Vec<PathBuf>,
            /// Paths or globs that the Developer cannot change.
            pub(crate) protect: Vec<PathBuf>,
            /// Folders of the candidate's tree that the Tester may write.
            pub(crate) scratch: Vec<PathBuf>,
            /// Globs to leave out of the candidate.
            pub(crate) exclude: Vec<String>,
            /// Paths to keep in the candidate that it would leave out.
            pub(crate) include: Vec<PathBuf>,
            /// Variables to set, or to pass on.
            pub(crate) env: Variables,
            /// Hosts to reach.
            #[schemars(with = "Vec<String>")]
            pub(crate) allow_hosts: Vec<HostRule>,
            /// Variables whose values stay outside, each with the host that gets it.
            #[schemars(with = "Vec<String>")]
            pub(crate) secrets: Vec<SecretRule>,
            /// Ports of the host's loopback to reach directly.
            pub(crate) host_ports: Vec<u16>,
            /// Ports of the sandbox to offer on the host's loopback.
            #[schemars(with = "Vec<serde_json::Value>")]
            pub(crate) publish: Vec<Publish>,
            /// A network to join. Its sandboxes reach each other by their names.
            #[schemars(with = "Option<String>")]
            pub(crate) network: Option<NetworkName>,
            /// Further names by which the other sandboxes of that network reach this one.
            #[schemars(with = "Vec<String>")]
            pub(crate) network_aliases: Vec<MemberName>,
            /// Unix sockets of the host to connect to.
            #[serde(alias = "socket")]
            pub(crate) sockets: Vec<PathBuf>,
            /// Whether the sandbox may sign with the keys of the user's ssh-agent.
            pub(crate) ssh_agent: Option<bool>,
            /// Whether the sandbox gets a Docker engine, whose containers have no more than it has.
            pub(crate) docker: Option<bool>,
            /// Whether a container runs without what it asks for and cannot have, such as `--privileged`.
            pub(crate) docker_lenient: Option<bool>,
            /// Whether to keep the workspace as it was before and after, so that a run can be undone.
            pub(crate) checkpoint: Option<bool>,
            /// An image to use in place of the host's system folders.
            pub(crate) image: Option<String>,
            /// The path at which the project appears, in place of its host path.
            pub(crate) workdir: Option<PathBuf>,
            /// Whether the root is writable and thrown away, with the command as uid 0 inside. The host's
            /// own system folders stay read-only.
            pub(crate) writable_root: Option<bool>,
            /// A shell command that builds in the candidate's tree before the Tester runs.
            pub(crate) build: Option<String>,
            /// Whether the Tester may add files anywhere in the candidate's tree.
            pub(crate) overlay: Option<bool>,
            /// Globs of files that a proof takes for tests, whatever their names.
            pub(crate) test_files: Vec<String>,
            /// Globs of files that a proof takes for source, whatever their names.
            pub(crate) source_files: Vec<String>,
            /// How long a proof may try the changed functions one by one. Default: 2m.
            pub(crate) trial_budget: Option<HumanDuration>,
            $($(#[$doc])+ pub(crate) $limit: Option<$stored>,)+
            /// Which denied attempts are recorded.
            pub(crate) audit: Option<Audit>,
            /// Whether to record a timeline of programs, connections and tool calls. Default: for agents.
            pub(crate) trace: Option<bool>,

            // A file may come from a cloned repository, so no file can set these two.
            #[serde(skip)]
            pub(crate) without: Vec<Layer>,
            #[serde(skip)]
            pub(crate) force: bool,

            /// Files, such as the spec, that are protected where a sandbox could write them. Never globs.
            #[serde(skip)]
            pub(crate) protected_files: Vec<PathBuf>,
            /// The entries of `protect` that need name nothing, since a profile gave them.
            #[serde(skip)]
            pub(crate) may_be_absent: Vec<PathBuf>,
            /// Secrets that are in no variable, such as a login.
            #[serde(skip)]
            pub(crate) held_secrets: Vec<Secret>,
            /// What `coldroom ps` calls the sandbox, which is its first name on a network.
            #[serde(skip)]
            pub(crate) sandbox_name: Option<String>,
            /// Whether this is a user's own agent, and no role of a loop.
            #[serde(skip)]
            pub(crate) attended: bool,
            /// Whether the command is an agent, of either kind.
            #[serde(skip)]
            pub(crate) is_for_agent: bool,
            /// Whether the user's agent comes without the user's settings for its CLI.
            #[serde(skip)]
            pub(crate) without_setup: bool,
            #[serde(skip)]
            pub(crate) locations: Locations,
        }

        impl Policy {
            $(
                $(#[$doc])+
                pub fn $limit(mut self, limit: $plain) -> Self {
                    self.$limit = Some(limit.into());
                    self
                }
            )+

            /// Adds `other`: its lists extend these, and its single values replace these.
            pub fn merge(mut self, other: Self) -> Self {
                merge! {
                    other into self;
                    lists: ro rw device hide protect scratch exclude include allow_hosts host_ports
                        secrets held_secrets publish sockets test_files source_files without
                        protected_files locations may_be_absent network_aliases;
                    values: role ssh_agent checkpoint image workdir writable_root build overlay trial_budget
                        audit trace network sandbox_name gpu docker docker_lenient $($limit)+
                }
                self
            }

            pub(crate) fn limits(&self) -> Limits {
                Limits { $($limit: self.$limit,)+ }
            }

            pub(crate) fn set_limits(&mut self, limits: Limits) {
                $(self.$limit = limits.$limit;)+
            }
        }
    };
}

with_limits!(define_policy);

/// For each key and path that a file gave, its `file:line:column`.
type Locations = BTreeMap<(&'static str, PathBuf), String>;

impl Policy {
    /// A policy that adds nothing to the role.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a policy file. No sandbox that runs under the policy can change the file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let source = Source::read(path)?;
        Ok(source.parse::<Self>()?.anchor(&source))
    }

    /// Makes the grants of a policy read from `source` start at its folder, and protects the file.
    pub(crate) fn anchor(mut self, source: &Source) -> Self {
        let lists = [
            ("ro", &mut self.ro, source.dir()),
            ("rw", &mut self.rw, source.dir()),
            ("device", &mut self.device, source.dir()),
            ("sockets", &mut self.sockets, source.dir()),
            ("hide", &mut self.hide, Path::new("")),
            ("protect", &mut self.protect, Path::new("")),
        ];
        for (key, paths, start) in lists {
            let locations = source.locate_all(key);
            for path in paths {
                let location = locations.get(&*path.to_string_lossy()).cloned();
                *path = from_home_or(start, path);
                if let Some(location) = location {
                    self.locations.insert((key, path.clone()), location);
                }
            }
        }
        self.image = self.image.map(|image| match image.split_once(':') {
            Some((kind @ ("oci" | "oci-archive" | "docker-archive"), path)) => {
                format!("{kind}:{}", source.dir().join(path).display())
            }
            _ => image,
        });
        self.protect_path(source.path())
    }

    /// Hides folders, and the history of each repository that holds one, even where a grant or a
    /// system folder would show them.
    pub(crate) fn hiding(folders: &[PathBuf]) -> Self {
        let histories = folders.iter().flat_map(|it| it.ancestors()).map(|up| up.join(".git"));
        let mut hide: Vec<_> =
            histories.filter(|git| git.exists()).chain(folders.to_vec()).collect();
        hide.sort();
        hide.dedup();
        Self { hide, ..Self::new() }
    }

    /// The `file:line:column` that gave `path` under `key`, if a file did.
    pub(crate) fn location(&self, key: &'static str, path: &Path) -> Option<String> {
        self.locations.get(&(key, path.to_owned())).cloned()
    }

    /// An agent is traced unasked, as far as that takes no more of the system calls than auditing does.
    pub(crate) fn trace_level(&self) -> Trace {
        let is_unobserved =
            self.audit == Some(Audit::Off) || self.without.contains(&Layer::Seccomp);
        match self.trace {
            Some(true) => Trace::Full,
            None if self.is_for_agent && is_unobserved => Trace::Network,
            None if self.is_for_agent => Trace::Full,
            Some(false) | None => Trace::Off,
        }
    }

    /// The hosts and the ports alone.
    pub(crate) fn network(&self) -> Network {
        Network {
            allow_hosts: self.allow_hosts.clone(),
            host_ports: self.host_ports.clone(),
            publish: self.publish.clone(),
            ..Network::default()
        }
    }

    /// What a freeze under this policy takes. What is hidden is left out too, and what is
    /// protected is kept even where it lies in a folder of build output.
    pub fn selection(&self) -> Result<Selection> {
        let selection = Selection::new(&self.exclude, &self.include, &self.scratch)?;
        Ok(selection.with_guards(&self.hide, &self.protect, self.workdir.as_deref()))
    }

    /// Allows a host: `HOST`, `HOST:PORT` or `*.DOMAIN`. That takes the
    /// `network` feature.
    ///
    /// ```
    /// use coldroom::{ErrorKind, Policy};
    ///
    /// let refusal = Policy::new().allow_host("example.com").err().map(|error| error.kind());
    /// assert_eq!(refusal, cfg!(not(feature = "network")).then_some(ErrorKind::Unsupported));
    /// ```
    pub fn allow_host(mut self, rule: &str) -> Result<Self> {
        Network::check_feature()?;
        self.allow_hosts.push(rule.parse().map_err(Error::invalid)?);
        Ok(self)
    }

    /// Keeps a variable's value outside, and has the proxy send it to one host, which is thereby
    /// allowed: `VARIABLE=[METHODS ]HOST[:PORT][/PATH]`, or a service such as `github`. Inside, the
    /// variable holds a placeholder. That takes the `network` feature.
    ///
    /// The value is read from this program's environment, at each request.
    pub fn secret(mut self, rule: &str) -> Result<Self> {
        Network::check_feature()?;
        self.secrets.push(rule.parse().map_err(Error::invalid)?);
        Ok(self)
    }

    /// Offers the sandbox's port `inside` at the port `host` of the host's loopback. With a
    /// `host` of 0 a free one is picked: see [`Sandbox::on_publish`](crate::Sandbox::on_publish).
    pub fn publish(mut self, host: u16, inside: u16) -> Result<Self> {
        self.publish.push(format!("{host}:{inside}").parse().map_err(Error::invalid)?);
        Ok(self)
    }

    /// Joins a network. Sandboxes of one store and user that join the same one reach each other
    /// by their names, on any TCP port. That takes the `network` feature.
    ///
    /// A [`Sandbox`](crate::Sandbox) has no name until it is given a [`network_alias`](Self::network_alias).
    pub fn join_network(mut self, name: &str) -> Result<Self> {
        Network::check_feature()?;
        self.network = Some(name.parse().map_err(Error::invalid)?);
        Ok(self)
    }

    /// Adds a name by which the other sandboxes of its [network](Self::join_network) reach this one.
    /// It cannot start while another of them has the name.
    pub fn network_alias(mut self, name: &str) -> Result<Self> {
        Network::check_feature()?;
        self.network_aliases.push(name.parse().map_err(Error::invalid)?);
        Ok(self)
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.0.insert(name.into(), Some(value.into()));
        self
    }

    pub(crate) fn protect_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.protected_files.push(path.into());
        self
    }
}

macro_rules! builders {
    ($($(#[$doc:meta])+ $name:ident($policy:ident, $arg:ident: $type:ty) => $change:expr;)+) => {
        impl Policy {$(
            $(#[$doc])+
            pub fn $name(self, $arg: $type) -> Self {
                let mut $policy = self;
                $change;
                $policy
            }
        )+}
    };
}

builders! {
    /// Names the role that the policy is for. A sandbox of another role then refuses it.
    role(p, role: Role) => p.role = Some(role);
    /// Passes on one of this program's own variables.
    pass_env(p, name: impl Into<OsString>) => p.env.0.insert(name.into(), None);
    /// Shows a host path, read-only.
    ro(p, path: impl Into<PathBuf>) => p.ro.push(path.into());
    /// Shows a host path, writable.
    rw(p, path: impl Into<PathBuf>) => p.rw.push(path.into());
    /// Grants a device, or a folder of devices.
    device(p, path: impl Into<PathBuf>) => p.device.push(path.into());
    /// Grants the host's NVIDIA devices, with the libraries of their driver.
    gpu(p, on: bool) => p.gpu = Some(on);
    /// Makes a path, or what a glob matches, appear empty. It starts at the workspace.
    hide(p, path: impl Into<PathBuf>) => p.hide.push(path.into());
    /// Makes a path, or what a glob matches, read-only. It starts at the workspace.
    protect(p, path: impl Into<PathBuf>) => p.protect.push(path.into());
    /// Gives the Tester a writable folder in the candidate's tree.
    scratch(p, path: impl Into<PathBuf>) => p.scratch.push(path.into());
    /// Leaves what a glob matches out of the candidate.
    exclude(p, glob: impl Into<String>) => p.exclude.push(glob.into());
    /// Keeps a path in the candidate that it would leave out, such as `.git`.
    include(p, path: impl Into<PathBuf>) => p.include.push(path.into());
    /// Lets the sandbox reach a port of the host's loopback.
    host_port(p, port: u16) => p.host_ports.push(port);
    /// Lets the sandbox connect to one Unix socket of the host. That takes the `network` feature.
    socket(p, path: impl Into<PathBuf>) => p.sockets.push(path.into());
    /// Lets the sandbox sign with the keys of the user's ssh-agent, which stay outside.
    ssh_agent(p, on: bool) => p.ssh_agent = Some(on);
    /// Gives the sandbox a Docker engine of its own, at `$DOCKER_HOST`. Its containers have no more
    /// than the sandbox has, and end with it. That takes the `cli` feature.
    docker(p, on: bool) => p.docker = Some(on);
    /// Lets a container run without what it asks for and cannot have, with a warning.
    docker_lenient(p, on: bool) => p.docker_lenient = Some(on);
    /// Keeps the workspace as it was before and after, so that `coldroom undo` can revert the run.
    checkpoint(p, on: bool) => p.checkpoint = Some(on);
    /// Uses an image in place of the host's system folders.
    image(p, reference: impl Into<String>) => p.image = Some(reference.into());
    /// Runs a shell command in the candidate's tree before the Tester. It may only add files.
    build(p, command: impl Into<String>) => p.build = Some(command.into());
    /// Lets the Tester add files anywhere in the candidate's tree.
    overlay(p, on: bool) => p.overlay = Some(on);
    /// Has a proof take what a glob matches for tests: it pins them, and disables nothing in them.
    test_files(p, glob: impl Into<String>) => p.test_files.push(glob.into());
    /// Has a proof take what a glob matches for source.
    source_files(p, glob: impl Into<String>) => p.source_files.push(glob.into());
    /// Limits how long a proof tries the changed functions one by one.
    trial_budget(p, time: std::time::Duration) => p.trial_budget = Some(time.into());
    /// Makes the root writable and throws it away. The command is uid 0 inside.
    writable_root(p, on: bool) => p.writable_root = Some(on);
    /// Shows the project at this path, in place of its host path.
    workdir(p, path: impl Into<PathBuf>) => p.workdir = Some(path.into());
    /// Chooses which denied attempts are recorded.
    audit(p, level: Audit) => p.audit = Some(level);
    /// Records a timeline in the run: each program, connection and use of a secret.
    trace(p, on: bool) => p.trace = Some(on);
    /// Runs without a layer that this host lacks. The report says so.
    without(p, layer: Layer) => p.without.push(layer);
}
