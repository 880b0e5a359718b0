//! A blueprint in the kernel's terms, with all the memory that init will need already allocated.

mod landlock;
mod operations;
mod overlay;
mod path;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use caps::Capability;
use rustix::process::Gid;

pub(crate) use self::landlock::Landlock;
pub(crate) use self::operations::{Action, FileSystem, Operation, Overlay, Scaffold, attributes};
pub(crate) use self::path::SandboxPath;
use crate::blueprint::{Blueprint, User};
use crate::cgroup::{Cgroup, Controller};
use crate::error::{Context, Result};
use crate::ids::Ids;
use crate::mount::{EMPTY_DIRECTORY, EMPTY_FILE, Source};
use crate::seccomp::{Filter, Rules};
use crate::sys::StartStrings;

/// What uid 0 inside keeps, so that a package manager works. None of it reaches a mount, the
/// network's settings, or a file whose owner is not one of the jail's own ids.
const KEPT_BY_ROOT: [Capability; 7] = [
    Capability::CAP_CHOWN,
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_FOWNER,
    Capability::CAP_KILL,
    Capability::CAP_SETGID,
    Capability::CAP_SETUID,
    Capability::CAP_NET_BIND_SERVICE,
];

/// What a machine's uid 0 keeps too: for `chroot` and sshd, for setgid programs of another group,
/// and for a `ping` that wants a raw socket. Its network has only a loopback.
const KEPT_IN_MACHINE: [Capability; 3] =
    [Capability::CAP_SYS_CHROOT, Capability::CAP_FSETID, Capability::CAP_NET_RAW];

#[derive(Clone, Copy)]
pub(crate) struct MachinePlan {
    pub(crate) largest_file: u64,
    /// Whether it has other ids than 0.
    pub(crate) has_range: bool,
}

pub(crate) struct Plan {
    pub(crate) hostname: String,
    pub(crate) machine: Option<MachinePlan>,
    pub(crate) low_ports: bool,
    pub(crate) user: User,
    /// The supplementary groups, where the caller may set them.
    pub(crate) groups: Option<Vec<Gid>>,
    /// A bit for each capability that is kept.
    pub(crate) capabilities: u64,
    pub(crate) operations: Vec<Operation>,
    pub(crate) empty_file: SandboxPath,
    pub(crate) empty_directory: SandboxPath,
    pub(crate) root_pins: SandboxPath,
    /// What the view is built in.
    pub(crate) staging: FileSystem,
    /// RLIMIT_NPROC, where no cgroup limits the processes.
    pub(crate) process_limit: Option<u64>,
    pub(crate) landlock: Option<Landlock>,
    pub(crate) filter: Option<Filter>,
    pub(crate) start_strings: StartStrings,
}

impl Plan {
    pub(crate) fn new(
        blueprint: &Blueprint,
        rules: &Rules,
        ids: &mut Ids,
        cgroup: &Cgroup,
    ) -> Result<Self> {
        let operations = operations::of(blueprint, ids)?;
        let kept = if blueprint.user.uid == 0 { KEPT_BY_ROOT.as_slice() } else { &[] };
        let more = if blueprint.machine.is_some() { KEPT_IN_MACHINE.as_slice() } else { &[] };
        let is_shared = blueprint.sibling.is_some_and(|sibling| sibling.cgroup.has_limits());
        let is_counted = cgroup.version(Controller::Pids).is_some() && !is_shared;
        let pids = blueprint.limits.pids.filter(|_| !is_counted);
        Ok(Self {
            hostname: blueprint.hostname.into(),
            low_ports: blueprint.low_ports,
            machine: blueprint.machine.map(|machine| MachinePlan {
                largest_file: machine.largest_file,
                has_range: ids.uids().len() > 1,
            }),
            user: blueprint.user,
            groups: ids.groups(),
            capabilities: kept.iter().chain(more).map(Capability::bitmask).sum(),
            operations,
            empty_file: SandboxPath::new(OsStr::from_bytes(EMPTY_FILE.to_bytes()))?,
            empty_directory: SandboxPath::new(OsStr::from_bytes(EMPTY_DIRECTORY.to_bytes()))?,
            root_pins: SandboxPath::new("/coldroom/empty/pins")?,
            staging: FileSystem::tmpfs(c"755", None)?,
            // Init is a process too.
            process_limit: pids.map(|count| u64::from(count) + 1),
            landlock: blueprint.landlock.then(|| Landlock::new(&blueprint.mounts)).transpose()?,
            filter: blueprint.seccomp.then(|| Filter::new(rules)).transpose()?,
            start_strings: StartStrings::find().cannot("read /proc, which Coldroom needs")?,
        })
    }

    /// The descriptors that init must inherit.
    pub(crate) fn descriptors(&self) -> Vec<RawFd> {
        let mut descriptors = Vec::new();
        for source in self.operations.iter().flat_map(Operation::sources) {
            if let Source::Opened(fd) = source {
                descriptors.push(fd.as_raw_fd());
            }
        }
        descriptors.extend(self.landlock.as_ref().map(|landlock| landlock.ruleset.as_raw_fd()));
        descriptors
    }
}
