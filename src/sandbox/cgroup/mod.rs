//! Limits on memory, processes and CPU for a whole sandbox, by cgroup v2 or v1.

mod counter;
mod group;
mod hierarchy;
mod place;

use std::time::Duration;

pub(crate) use self::counter::Counter;
use self::group::Group;
use self::hierarchy::{Hierarchy, Version};
use super::Limit;
use crate::error::Context;
use crate::policy::Limits;
use crate::{Error, Result};

/// The kernel's usual period, in microseconds, over which a CPU quota is counted.
const CPU_PERIOD: u64 = 100_000;
/// The kernel refuses a higher `pids.max`, and could never reach one.
const MOST_PIDS: u64 = 1 << 22;

const DELEGATE: &str = "give Coldroom a cgroup of its own: \
    `systemd-run --user --scope -p Delegate=yes coldroom ...` (as root, leave out `--user`)";
const BE_ROOT: &str = "cgroup v1 is for root only: run as root with /sys/fs/cgroup writable, \
    or boot with systemd.unified_cgroup_hierarchy=1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Controller {
    Memory,
    Pids,
    Cpus,
}

impl Controller {
    fn limit(self) -> Limit {
        match self {
            Self::Memory => Limit::Memory,
            Self::Pids => Limit::Pids,
            Self::Cpus => Limit::Cpus,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpus => "cpu",
        }
    }
}

/// What a sandbox used. A figure is missing where no cgroup counted it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Usage {
    /// In bytes, the page cache and the private folders included.
    pub(crate) peak_memory: Option<u64>,
    pub(crate) cpu_time: Option<Duration>,
    pub(crate) hit: Vec<Limit>,
}

/// One sandbox's groups: one under v2, one per hierarchy under v1. Dropping it removes them.
#[derive(Default)]
pub(crate) struct Cgroup {
    groups: Vec<Group>,
    /// Each limit in force, with the index of its group.
    enforced: Vec<(Controller, usize)>,
}

impl Cgroup {
    /// Makes the groups that `limits` need. Only a limit on processes may be left unenforced,
    /// since a resource limit can stand in for it: see [`Self::limits_pids`].
    pub(crate) fn create(limits: &Limits) -> Result<Self> {
        let mut cgroup = Self::default();
        let memory = limits.memory.map(|_| Controller::Memory);
        let required: Vec<Controller> =
            memory.into_iter().chain(limits.cpus.map(|_| Controller::Cpus)).collect();
        let optional = limits.pids.map(|_| Controller::Pids);
        if required.is_empty() && optional.is_none() {
            return Ok(cgroup);
        }
        let hierarchies = Hierarchy::all();
        for hierarchy in &hierarchies {
            let is_here = |limit: &Controller| hierarchy.has(limit.name());
            let required: Vec<Controller> = required.iter().copied().filter(is_here).collect();
            let all: Vec<Controller> =
                required.iter().copied().chain(optional.filter(is_here)).collect();
            if all.is_empty() {
                continue;
            }
            sweep_in(hierarchy);
            if let Err(cause) = cgroup.add(hierarchy, &all, limits) {
                tracing::debug!("no cgroup for {all:?}: {cause}");
                if !required.is_empty() {
                    let added = cgroup.add(hierarchy, &required, limits);
                    added.map_err(|cause| refusal(&required, cause, hierarchy.version))?;
                }
            }
        }
        if let Some(&missing) =
            required.iter().find(|asked| cgroup.group_of(asked.limit()).is_none())
        {
            let name = missing.name();
            return Err(refusal(
                &[missing],
                format!("no mounted cgroup has the {name} controller"),
                Version::Two,
            )
            .with_help("mount /sys/fs/cgroup with that controller, or leave the limit out"));
        }
        // v1 counts CPU time in a controller of its own. The figure is a courtesy, not a limit.
        if !cgroup.groups.is_empty() && cgroup.usage().cpu_time.is_none() {
            for hierarchy in hierarchies.iter().filter(|hierarchy| hierarchy.has("cpuacct")) {
                sweep_in(hierarchy);
                cgroup.groups.extend(Group::create(&hierarchy.own, hierarchy.version));
            }
        }
        Ok(cgroup)
    }

    fn add(&mut self, hierarchy: &Hierarchy, wanted: &[Controller], limits: &Limits) -> Result<()> {
        let place = place::find(hierarchy, wanted)?;
        let group = Group::create(&place.parent, hierarchy.version)?;
        for limit in wanted {
            match (limit, limits) {
                (Controller::Memory, Limits { memory: Some(size), .. }) => {
                    limit_memory(&group, size.0)?
                }
                (Controller::Cpus, Limits { cpus: Some(cpus), .. }) => limit_cpus(&group, *cpus)?,
                _ => {}
            }
        }
        // The sandbox's init is a process too.
        let asked =
            limits.pids.filter(|_| wanted.contains(&Controller::Pids)).map(|n| u64::from(n) + 1);
        if let Some(most) = asked.into_iter().chain(place.most_pids).min() {
            group.write("pids.max", most.min(MOST_PIDS))?;
        }
        self.enforced.extend(wanted.iter().map(|&limit| (limit, self.groups.len())));
        self.groups.push(group);
        Ok(())
    }

    fn group_of(&self, limit: Limit) -> Option<&Group> {
        let (_, index) = self.enforced.iter().find(|(enforced, _)| enforced.limit() == limit)?;
        self.groups.get(*index)
    }

    /// Puts a process under the limits, and with it all that it starts from now on.
    pub(crate) fn join(&self, pid: i32) -> Result<()> {
        self.groups.iter().try_for_each(|group| group.write("cgroup.procs", pid))
    }

    /// Whether the limit on processes is enforced here. If not, it is the caller's to enforce.
    pub(crate) fn limits_pids(&self) -> bool {
        self.group_of(Limit::Pids).is_some()
    }

    /// The version of cgroups that enforces a limit, if one does.
    pub(crate) fn version(&self, limit: Limit) -> Option<u8> {
        self.group_of(limit).map(|group| group.version as u8)
    }

    /// One for each limit in force.
    pub(crate) fn counters(&self) -> Vec<Counter> {
        let counter = |&(controller, index): &(Controller, usize)| {
            let group = &self.groups[index];
            let (file, key) = match (controller, group.version) {
                (Controller::Memory, Version::One) => ("memory.oom_control", "oom_kill"),
                (Controller::Memory, Version::Two) => ("memory.events", "oom_kill"),
                (Controller::Pids, _) => ("pids.events", "max"),
                (Controller::Cpus, _) => ("cpu.stat", "nr_throttled"),
            };
            let group = group.path.clone().into();
            Counter { limit: controller.limit(), group, file: file.into(), key: key.into() }
        };
        self.enforced.iter().map(counter).collect()
    }

    pub(crate) fn usage(&self) -> Usage {
        let reached = self.counters().into_iter().filter(|counter| counter.read() > 0);
        Usage {
            peak_memory: self.groups.iter().find_map(|group| match group.version {
                Version::One => group.number("memory.max_usage_in_bytes"),
                Version::Two => group.number("memory.peak"),
            }),
            cpu_time: self.groups.iter().find_map(|group| match group.version {
                Version::One => group.number("cpuacct.usage").map(Duration::from_nanos),
                Version::Two => group.field("cpu.stat", "usage_usec").map(Duration::from_micros),
            }),
            hit: reached.map(|counter| counter.limit).collect(),
        }
    }
}

/// Swap is forbidden too: with it, the limit would slow a sandbox down and never stop it.
fn limit_memory(group: &Group, bytes: u64) -> Result<()> {
    let (limit, swap, no_swap) = match group.version {
        Version::One => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes),
        Version::Two => ("memory.max", "memory.swap.max", 0),
    };
    group.write(limit, bytes)?;
    if group.version == Version::One {
        // Inherited, and where it is 1 a sandbox at its limit would hang.
        group.write("memory.oom_control", 0)?;
    }
    if group.has(swap) {
        group.write(swap, no_swap)
    } else if group.version == Version::One {
        group.write("memory.swappiness", 0)
    } else if std::fs::read_to_string("/proc/swaps").is_ok_and(|list| list.lines().count() > 1) {
        Err(Error::unsupported("this host swaps, and its kernel does not count swap by cgroup"))
    } else {
        Ok(())
    }
}

fn limit_cpus(group: &Group, cpus: f64) -> Result<()> {
    let quota = (cpus * CPU_PERIOD as f64).round() as u64;
    if group.version == Version::Two {
        return group.write("cpu.max", format!("{quota} {CPU_PERIOD}"));
    }
    group.write("cpu.cfs_period_us", CPU_PERIOD)?;
    let path = group.path.join("cpu.cfs_quota_us");
    match std::fs::write(&path, quota.to_string()) {
        // v1 refuses a quota above that of an enclosing group, which then is the tighter limit.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) && quota >= 1000 => Ok(()),
        written => written.cannot_at("write", path),
    }
}

fn refusal(limits: &[Controller], cause: impl std::fmt::Display, version: Version) -> Error {
    let names: Vec<_> = limits.iter().map(|limit| limit.name()).collect();
    Error::unsupported(format!("the {} limit cannot be enforced: {cause}", names.join(" and ")))
        .with_help(if version == Version::One { BE_ROOT } else { DELEGATE })
}

/// Removes the groups that a killed Coldroom left where this one would make its own, and counts them.
pub(crate) fn sweep() -> usize {
    Hierarchy::all().iter().map(sweep_in).sum()
}

fn sweep_in(hierarchy: &Hierarchy) -> usize {
    hierarchy.upwards().map(group::sweep).sum()
}
