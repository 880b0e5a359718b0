//! Limits on memory, processes and CPU for a whole sandbox, by cgroup v2 or v1.

mod controller;
mod counter;
mod group;
mod hierarchy;
mod parent;
mod systemd;

use std::time::Duration;

use rustix::process::Pid;

pub use self::controller::Controller;
pub use self::counter::Counter;
use self::group::{Group, Version};
use self::hierarchy::Hierarchy;
use self::systemd::Scope;
use crate::blueprint::Limits;
use crate::error::{Context, Error, Result};

/// The kernel's usual period, in microseconds, over which a CPU quota is counted.
const CPU_PERIOD: u64 = 100_000;
/// The kernel refuses a higher `pids.max`, and could never reach one.
const MOST_PIDS: u64 = 1 << 22;

/// What a sandbox used. A figure is missing where no cgroup counted it.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// In bytes, the page cache and each tmpfs included.
    pub peak_memory: Option<u64>,
    /// Of all its processes.
    pub cpu_time: Option<Duration>,
    /// The limits that it reached.
    pub reached: Vec<Controller>,
}

/// One sandbox's groups: one under v2, one per hierarchy under v1. Dropping it removes them.
#[derive(Default)]
pub struct Cgroup {
    groups: Vec<Group>,
    /// Each limit in force, with the index of its group.
    enforced: Vec<(Controller, usize)>,
    /// It holds the v2 group, so it is dropped after that.
    scope: Option<Scope>,
}

impl Cgroup {
    /// Makes the groups that `limits` need. Only a limit on processes may be left unenforced,
    /// since a resource limit can stand in for it.
    pub fn create(limits: &Limits) -> Result<Self> {
        let mut cgroup = Self::default();
        let mut wanted = Vec::new();
        wanted.extend(limits.memory.map(|_| Controller::Memory));
        wanted.extend(limits.cpus.map(|_| Controller::Cpu));
        wanted.extend(limits.pids.map(|_| Controller::Pids));
        if wanted.is_empty() {
            return Ok(cgroup);
        }
        let hierarchies = Hierarchy::all();
        for hierarchy in &hierarchies {
            let mut here = wanted.clone();
            here.retain(|controller| hierarchy.has(controller.name()));
            if !here.is_empty() {
                sweep_in(hierarchy);
                cgroup.add_or_drop_pids(hierarchy, here, limits)?;
            }
        }
        for controller in wanted {
            if controller != Controller::Pids && cgroup.version(controller).is_none() {
                return Err(Error::NoController(controller.name()));
            }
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

    fn add_or_drop_pids(
        &mut self,
        hierarchy: &Hierarchy,
        mut wanted: Vec<Controller>,
        limits: &Limits,
    ) -> Result<()> {
        if self.add(hierarchy, &wanted, limits).is_ok() {
            return Ok(());
        }
        wanted.retain(|controller| *controller != Controller::Pids);
        if wanted.is_empty() {
            return Ok(());
        }
        self.add(hierarchy, &wanted, limits).map_err(|cause| Error::Unenforceable {
            controllers: wanted.iter().map(|controller| controller.name()).collect(),
            cgroup_version: hierarchy.version as u8,
            source: cause.into(),
        })
    }

    fn add(&mut self, hierarchy: &Hierarchy, wanted: &[Controller], limits: &Limits) -> Result<()> {
        let parent = parent::find(hierarchy, wanted)?;
        let group = Group::create(&parent.path, hierarchy.version)?;
        if let Some(bytes) = limits.memory.filter(|_| wanted.contains(&Controller::Memory)) {
            limit_memory(&group, bytes)?;
        }
        if let Some(cpus) = limits.cpus.filter(|_| wanted.contains(&Controller::Cpu)) {
            limit_cpus(&group, cpus)?;
        }
        // The sandbox's init is a process too.
        let asked =
            limits.pids.filter(|_| wanted.contains(&Controller::Pids)).map(|n| u64::from(n) + 1);
        if let Some(most) = asked.into_iter().chain(parent.most_pids).min() {
            group.write("pids.max", most.min(MOST_PIDS))?;
        }
        self.enforced.extend(wanted.iter().map(|&limit| (limit, self.groups.len())));
        self.groups.push(group);
        if parent.scope.is_some() {
            self.scope = parent.scope;
        }
        Ok(())
    }

    /// Puts a process under the limits, and with it all that it starts from now on.
    pub(crate) fn join(&self, pid: Pid) -> Result<()> {
        self.groups.iter().try_for_each(|group| match (&self.scope, group.version) {
            (Some(scope), Version::Two) => scope.admit(pid, &group.path),
            _ => group.write("cgroup.procs", pid),
        })
    }

    /// Whether it enforces any limit.
    pub fn has_limits(&self) -> bool {
        !self.enforced.is_empty()
    }

    /// Whether systemd made a scope for it.
    pub fn has_scope(&self) -> bool {
        self.scope.is_some()
    }

    /// The version of cgroups that enforces a limit, if one does.
    pub fn version(&self, controller: Controller) -> Option<u8> {
        let (_, index) = self.enforced.iter().find(|(enforced, _)| *enforced == controller)?;
        Some(self.groups[*index].version as u8)
    }

    /// One for each limit in force.
    pub fn counters(&self) -> Vec<Counter> {
        let counter = |&(controller, index): &(Controller, usize)| {
            let group = &self.groups[index];
            let (file, key) = match (controller, group.version) {
                (Controller::Memory, Version::One) => ("memory.oom_control", "oom_kill"),
                (Controller::Memory, Version::Two) => ("memory.events", "oom_kill"),
                (Controller::Pids, _) => ("pids.events", "max"),
                (Controller::Cpu, _) => ("cpu.stat", "nr_throttled"),
            };
            let group = group.path.clone().into();
            Counter { controller, group, file: file.into(), key: key.into() }
        };
        self.enforced.iter().map(counter).collect()
    }

    /// What has been used so far.
    pub fn usage(&self) -> Usage {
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
            reached: reached.map(|counter| counter.controller).collect(),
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
        Err(Error::SwapNotCounted)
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

/// Removes the groups that a killed Coldroom left where this one would make its own, and counts them.
pub fn sweep() -> usize {
    Hierarchy::all().iter().map(sweep_in).sum()
}

fn sweep_in(hierarchy: &Hierarchy) -> usize {
    hierarchy.upwards().map(group::sweep).sum()
}
