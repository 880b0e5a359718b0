//! Private stand-ins for what programs assume of a machine: `policies/stand_ins.toml`.
//!
//! They come after the grants, and each gives way to whatever is already at its path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coldroom_jail::HOSTNAME;
use serde::Deserialize;

use super::blueprint::User;
use super::draft::Draft;
use super::{Access, Kind};

const RULE: &str = "a private stand-in";
/// In microseconds.
const CPU_PERIOD: u64 = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StandIns {
    run: Vec<PathBuf>,
    empty: Vec<PathBuf>,
    files: BTreeMap<PathBuf, String>,
    links: BTreeMap<PathBuf, PathBuf>,
}

pub(super) fn add(draft: &mut Draft, user: User) {
    let mut stand_ins: StandIns = super::built_in(include_str!("../../policies/stand_ins.toml"));
    stand_ins.files.insert("/etc/hostname".into(), format!("{HOSTNAME}\n"));
    for (path, content) in stand_ins.files {
        if draft.is_vacant(&path) {
            draft.file(path, content, RULE);
        }
    }
    for (path, to) in stand_ins.links {
        if draft.is_vacant(&path) {
            draft.mount(path, Kind::Link { to }, Access::Read, RULE);
        }
    }
    for directory in stand_ins.empty {
        if directory.is_dir() && draft.is_vacant(&directory) {
            draft.directory(&directory, RULE);
        }
    }
    add_run(draft, &stand_ins.run, user);
    add_limits(draft);
}

/// Landlock's rights reach all that is mounted beneath a path. So where /run holds something of the
/// host's, such as a project in /run/media, only the services' directories are writable.
fn add_run(draft: &mut Draft, services: &[PathBuf], user: User) {
    let run = Path::new("/run");
    if draft.is_vacant(run) {
        draft.temporary(run, RULE);
    }
    let services = services.iter().map(|name| run.join(name)).filter(|path| path.is_dir());
    for directory in services.chain([run.join(format!("user/{}", user.uid))]) {
        if !draft.is_vacant(&directory) {
            continue;
        }
        match draft.mounts.deciding(&directory).access {
            Access::Write => draft.directory(&directory, RULE),
            Access::Read | Access::Connect => draft.temporary(directory, RULE),
        }
    }
}

/// Runtimes size their heaps and thread pools by these files. They are copies: a change to one
/// changes no limit, and they tell nothing of the host's other groups.
fn add_limits(draft: &mut Draft) {
    let limits = draft.policy.limits().for_jail();
    let quota = limits.cpus.map(|cpus| (cpus * CPU_PERIOD as f64).round() as u64);
    let pids = limits.pids.map(u64::from);
    if limits.memory.is_none() && quota.is_none() && pids.is_none() {
        return;
    }
    let top = Path::new("/sys/fs/cgroup");
    let or = |limit: Option<u64>, none: &str| limit.map_or(none.to_owned(), |n| n.to_string());
    // A program picks the layout by /proc/self/cgroup, which is the kernel's own.
    let is_version_1 = top.join("memory/memory.limit_in_bytes").exists();
    let files = if is_version_1 {
        [
            ("memory/memory.limit_in_bytes", or(limits.memory, "9223372036854771712")),
            ("cpu/cpu.cfs_quota_us", or(quota, "-1")),
            ("cpu/cpu.cfs_period_us", CPU_PERIOD.to_string()),
            ("pids/pids.max", or(pids, "max")),
            ("memory/memory.soft_limit_in_bytes", "9223372036854771712".to_owned()),
        ]
    } else {
        [
            ("cgroup.controllers", "cpu memory pids".to_owned()),
            ("memory.max", or(limits.memory, "max")),
            ("memory.high", "max".to_owned()),
            ("cpu.max", format!("{} {CPU_PERIOD}", or(quota, "max"))),
            ("pids.max", or(pids, "max")),
        ]
    };
    for (name, value) in files {
        if draft.is_vacant(&top.join(name)) {
            draft.file(top.join(name), value + "\n", "the sandbox's limits");
        }
    }
}
