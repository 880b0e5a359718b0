//! The mounted cgroup hierarchies, and this process's group in each.

use std::fmt::Display;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::group::{self, Version};

#[derive(Debug, PartialEq)]
pub(super) struct Hierarchy {
    pub(super) version: Version,
    /// The highest group in sight.
    pub(super) top: PathBuf,
    /// The group that this process is in.
    pub(super) own: PathBuf,
    controllers: Vec<String>,
}

impl Hierarchy {
    pub(super) fn all() -> Vec<Self> {
        Self::of("self")
    }

    /// With the groups of another process in place of this one's.
    pub(super) fn of(process: impl Display) -> Vec<Self> {
        let memberships = format!("/proc/{process}/cgroup");
        // Any mount's path may be other than UTF-8.
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let mut all = parse(&read(memberships.as_str()), &read("/proc/self/mountinfo"));
        for unified in all.iter_mut().filter(|hierarchy| hierarchy.version == Version::Two) {
            let listed = group::read(&unified.top, "cgroup.controllers");
            unified.controllers = listed.split_whitespace().map(Into::into).collect();
        }
        all
    }

    pub(super) fn has(&self, controller: &str) -> bool {
        self.controllers.iter().any(|name| name == controller)
    }

    /// The groups in which a sandbox's group may be made, nearest first.
    pub(super) fn upwards(&self) -> impl Iterator<Item = &Path> {
        let highest = if self.version == Version::One { &self.own } else { &self.top };
        self.own.ancestors().take_while(move |group| group.starts_with(highest))
    }
}

/// Joins /proc/self/cgroup with /proc/self/mountinfo. See cgroups(7) and proc_pid_mountinfo(5).
fn parse(memberships: &str, mounts: &str) -> Vec<Hierarchy> {
    let locate = |membership: &str| {
        let (names, group) = membership.split_once(':')?.1.split_once(':')?;
        let controllers: Vec<String> = names.split_terminator(',').map(Into::into).collect();
        // The last mount is the one on top.
        mounts.lines().rev().find_map(|mount| {
            let (paths, source) = mount.split_once(" - ")?;
            let mut source = source.split(' ');
            let version = match (source.next()?, controllers.first()) {
                ("cgroup2", None) => Version::Two,
                ("cgroup", Some(name)) if source.nth(1)?.split(',').any(|o| o == name) => {
                    Version::One
                }
                _ => return None,
            };
            let mut paths = paths.split(' ').skip(3).map(unescape);
            let root = paths.next()?;
            let top = paths.next()?;
            // A container may be shown only a part of the hierarchy, which need not hold it.
            let below = Path::new(group).strip_prefix(root).ok()?;
            let own = top.iter().chain(below).collect();
            let is_inside = !below.components().any(|part| part == Component::ParentDir);
            is_inside.then(|| Hierarchy { version, top, own, controllers: controllers.clone() })
        })
    };
    memberships.lines().filter_map(locate).collect()
}

fn unescape(field: &str) -> PathBuf {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own_groups(memberships: &str, mounts: &str) -> Vec<PathBuf> {
        parse(memberships, mounts).into_iter().map(|hierarchy| hierarchy.own).collect()
    }

    #[test]
    fn each_membership_is_found_under_its_own_mount() {
        let mounts = "1 0 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 / /cg/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
                      3 0 0:3 / /cg/v\\0402 rw - cgroup2 none rw,nsdelegate\n";
        let found = own_groups("3:memory:/m\n2:cpu,cpuacct:/a:b\n0::/user.slice\n", mounts);
        assert_eq!(found, ["/cg/cpu,cpuacct/a:b", "/cg/v 2/user.slice"].map(PathBuf::from));
    }

    #[test]
    fn a_container_finds_its_group_only_in_the_part_that_it_is_shown() {
        let part = "1 0 0:1 /pod\\134x2d1 /cg rw - cgroup2 none rw\n";
        assert_eq!(own_groups("0::/pod\\x2d1/job\n", part), [PathBuf::from("/cg/job")]);
        assert!(own_groups("0::/elsewhere\n", part).is_empty());
        assert!(own_groups("0::/../sibling\n", "1 0 0:1 / /cg rw - cgroup2 none rw\n").is_empty());
    }
}
