//! Chooses the group in which a sandbox's group is made.
//!
//! Under v1 that is the caller's own. Under v2 a group that holds processes cannot give
//! controllers to children, so Coldroom steps aside into a leaf if it is alone in its group, and
//! otherwise looks for an enclosing group that it may write. It leaves systemd's own groups alone,
//! and asks for a scope where there is no other.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::controller::Controller;
use super::group::{Version, is_writable, read};
use super::hierarchy::Hierarchy;
use super::systemd::{self, Scope};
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
    /// What keeps the group in being, if it is from systemd.
    pub(super) scope: Option<Scope>,
}

pub(super) fn find(hierarchy: &Hierarchy, wanted: &[Controller]) -> Result<Parent> {
    let own = hierarchy.own.as_path();
    if hierarchy.version == Version::One {
        return Ok(Parent { path: own.into(), most_pids: None, scope: None });
    }
    let own = own.parent().filter(|_| own.ends_with(LEAF)).unwrap_or(own);
    let has_systemd = systemd::is_running();
    let is_free = |group: &Path| !has_systemd || group != hierarchy.top && !systemd::keeps(group);
    let obstacle = if is_free(own) {
        match claim(own, wanted) {
            Ok(()) => return Ok(Parent { path: own.into(), most_pids: None, scope: None }),
            Err(obstacle) => obstacle,
        }
    } else {
        Error::CgroupNotDelegated(own.into())
    };

    let enclosing = hierarchy.upwards().filter(|group| !group.starts_with(own));
    for parent in enclosing.take_while(|group| is_free(group)) {
        if let Some(limit) = binding_limit(own, parent) {
            return Err(Error::WouldEscapeLimit { limit, source: obstacle.into() });
        }
        let most_pids = most_pids(own, parent);
        // An enclosing group has another manager, so its controllers are taken as they are.
        let needed = needed(wanted, most_pids);
        if is_writable(parent) && lacking(parent, "cgroup.subtree_control", &needed).is_empty() {
            return Ok(Parent { path: parent.into(), most_pids, scope: None });
        }
    }
    if !has_systemd {
        return Err(obstacle);
    }

    let scope = Scope::start(own)?;
    if let Some(limit) = binding_limit(own, &scope.path) {
        return Err(Error::WouldEscapeLimit { limit, source: obstacle.into() });
    }
    let most_pids = most_pids(own, &scope.path);
    let needed = needed(wanted, most_pids);
    check_given(&scope.path, &needed)?;
    hand_down(&scope.path, &needed)?;
    Ok(Parent { path: scope.path.clone(), most_pids, scope: Some(scope) })
}

/// The groups that hold `own`, and would not hold a sandbox in `parent`.
fn left_behind<'a>(own: &'a Path, parent: &Path) -> impl Iterator<Item = &'a Path> {
    own.ancestors().take_while(move |group| !parent.starts_with(group))
}

/// The file of a limit that binds `own`, and that a sandbox in `parent` would escape.
fn binding_limit(own: &Path, parent: &Path) -> Option<PathBuf> {
    left_behind(own, parent).find_map(|group| {
        BINDING.iter().find(|file| binds(&read(group, file))).map(|file| group.join(file))
    })
}

fn most_pids(own: &Path, parent: &Path) -> Option<u64> {
    left_behind(own, parent).filter_map(|group| read(group, "pids.max").trim().parse().ok()).min()
}

fn needed(wanted: &[Controller], most_pids: Option<u64>) -> Vec<Controller> {
    wanted.iter().copied().chain(most_pids.map(|_| Controller::Pids)).collect()
}

/// Makes the caller's own group give the wanted controllers to its children.
fn claim(own: &Path, wanted: &[Controller]) -> Result<()> {
    static ONE_THREAD: Mutex<()> = Mutex::new(());
    let _turn = ONE_THREAD.lock().unwrap_or_else(PoisonError::into_inner);
    if !is_writable(own) {
        return Err(Error::CgroupNotDelegated(own.into()));
    }
    check_given(own, wanted)?;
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
    hand_down(own, wanted)
}

fn check_given(group: &Path, wanted: &[Controller]) -> Result<()> {
    match lacking(group, "cgroup.controllers", wanted).first() {
        Some(controller) => Err(Error::CgroupLacksController { group: group.into(), controller }),
        None => Ok(()),
    }
}

fn hand_down(group: &Path, wanted: &[Controller]) -> Result<()> {
    for name in lacking(group, "cgroup.subtree_control", wanted) {
        let control = group.join("cgroup.subtree_control");
        fs::write(&control, format!("+{name}")).cannot_at("write", &control)?;
    }
    Ok(())
}

/// The controllers of `limits` that a group's list leaves out.
fn lacking(group: &Path, list: &str, limits: &[Controller]) -> Vec<&'static str> {
    let listed = read(group, list);
    let names = limits.iter().copied().map(Controller::name);
    names.filter(|name| !listed.split_whitespace().any(|listed| listed == *name)).collect()
}

fn binds(setting: &str) -> bool {
    setting.split_whitespace().next().is_some_and(|value| value != "max")
}
