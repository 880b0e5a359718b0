//! Chooses the group in which a sandbox's group is made.
//!
//! Under v1 that is the caller's own. Under v2 a group that holds processes cannot give
//! controllers to children, so Coldroom steps aside into a leaf if it is alone in its group, and
//! otherwise looks for an enclosing group that it may write.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Access, access};

use super::controller::Controller;
use super::group::{Version, read};
use super::hierarchy::Hierarchy;
use crate::error::{Context, Error, Result};

/// Where Coldroom itself goes when it steps aside.
const LEAF: &str = "coldroom-supervisor";

/// The files in which a group binds its members. Each is empty or starts with `max` if it does not.
const BINDING: [&str; 7] = [
    "memory.max",
    "memory.high",
    "memory.swap.max",
    "cpu.max",
    "io.max",
    "cpuset.cpus",
    "cpuset.mems",
];

pub(super) struct Parent {
    pub(super) path: PathBuf,
    /// The lowest `pids.max` among the groups passed on the way up. systemd gives every terminal
    /// one, so it is carried over to the sandbox, where any other limit ends the search.
    pub(super) most_pids: Option<u64>,
}

pub(super) fn find(hierarchy: &Hierarchy, wanted: &[Controller]) -> Result<Parent> {
    let own = hierarchy.own.as_path();
    if hierarchy.version == Version::One {
        return Ok(Parent { path: own.into(), most_pids: None });
    }
    let own = own.parent().filter(|_| own.ends_with(LEAF)).unwrap_or(own);
    let obstacle = match claim(own, wanted) {
        Ok(()) => return Ok(Parent { path: own.into(), most_pids: None }),
        Err(obstacle) => obstacle,
    };
    let mut most_pids = None;
    let groups: Vec<&Path> = hierarchy.upwards().collect();
    for [passed, parent] in groups.array_windows() {
        if let Some(file) = BINDING.iter().find(|file| binds(&read(passed, file))) {
            let limit = passed.join(file);
            return Err(Error::WouldEscapeLimit { limit, source: obstacle.into() });
        }
        most_pids = most_pids.into_iter().chain(read(passed, "pids.max").trim().parse()).min();
        // An enclosing group has another manager, so its controllers are taken as they are.
        let needed = wanted.iter().copied().chain(most_pids.map(|_| Controller::Pids));
        if is_writable(parent) && lacking(parent, "cgroup.subtree_control", needed).is_empty() {
            return Ok(Parent { path: parent.into(), most_pids });
        }
    }
    Err(obstacle)
}

/// Makes the caller's own group give the wanted controllers to its children.
fn claim(own: &Path, wanted: &[Controller]) -> Result<()> {
    static ONE_THREAD: Mutex<()> = Mutex::new(());
    let _turn = ONE_THREAD.lock().unwrap_or_else(PoisonError::into_inner);
    if !is_writable(own) {
        return Err(Error::CgroupNotDelegated(own.into()));
    }
    if let Some(&controller) = lacking(own, "cgroup.controllers", wanted.iter().copied()).first() {
        return Err(Error::CgroupLacksController { group: own.into(), controller });
    }
    // The true root, which has no type, is exempt from the rule on processes.
    let members = read(own, "cgroup.procs");
    if own.join("cgroup.type").exists() && !members.is_empty() {
        let pid = std::process::id().to_string();
        if members.lines().any(|member| member != pid) {
            return Err(Error::CgroupShared(own.into()));
        }
        let leaf = own.join(LEAF);
        fs::create_dir_all(&leaf).cannot_at("make", &leaf)?;
        fs::write(leaf.join("cgroup.procs"), pid).cannot_at("move into", &leaf)?;
    }
    for name in lacking(own, "cgroup.subtree_control", wanted.iter().copied()) {
        let control = own.join("cgroup.subtree_control");
        fs::write(&control, format!("+{name}")).cannot_at("write", &control)?;
    }
    Ok(())
}

/// Moving a process takes the right to write `cgroup.procs` of a group that holds both ends.
fn is_writable(group: &Path) -> bool {
    [group, &group.join("cgroup.procs")].iter().all(|path| access(*path, Access::WRITE_OK).is_ok())
}

/// The controllers of `limits` that a group's list leaves out.
fn lacking(
    group: &Path,
    list: &str,
    limits: impl Iterator<Item = Controller>,
) -> Vec<&'static str> {
    let listed = read(group, list);
    let names = limits.map(Controller::name);
    names.filter(|name| !listed.split_whitespace().any(|listed| listed == *name)).collect()
}

fn binds(setting: &str) -> bool {
    setting.split_whitespace().next().is_some_and(|value| value != "max")
}
