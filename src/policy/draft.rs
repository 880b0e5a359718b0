//! A blueprint while it is being put together.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::host::{Host, Trace};
use super::{Access, Kind, Mount, Policy, Role};

pub(crate) struct Draft<'a> {
    pub(crate) host: &'a Host,
    pub(crate) role: Role,
    pub(crate) policy: &'a Policy,
    /// A real path.
    pub(crate) workspace: &'a Path,
    /// The real paths of the stores that no role may see.
    pub(crate) stores: &'a [PathBuf],
    /// By target, which puts each after those above it. A later mount replaces an earlier one.
    pub(crate) mounts: BTreeMap<PathBuf, Mount>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) warnings: Vec<String>,
}

impl Draft<'_> {
    pub(crate) fn add(&mut self, mount: Mount) {
        self.mounts.insert(mount.target.clone(), mount);
    }

    pub(crate) fn mount(&mut self, at: impl Into<PathBuf>, kind: Kind, access: Access, rule: &str) {
        self.add(Mount::new(at, kind, access, rule));
    }

    /// Adds a file, which is left out where the host's own folder is shown.
    pub(crate) fn file(&mut self, at: impl Into<PathBuf>, content: impl Into<Vec<u8>>, rule: &str) {
        self.mount(at, Kind::File { content: content.into() }, Access::Read, rule);
    }

    /// Adds a private, writable folder.
    pub(crate) fn temporary(&mut self, at: impl Into<PathBuf>, rule: &str) {
        self.mount(at, Kind::Tmpfs { size: self.policy.tmpfs_size }, Access::Write, rule);
    }

    /// Shows a host path at its real place, and the links that lead to it.
    pub(crate) fn show(&mut self, trace: &Trace, access: Access, rule: &str) {
        self.mount(&trace.real, Kind::Bind { source: trace.real.clone() }, access, rule);
        self.show_links(trace, rule);
    }

    pub(crate) fn show_links(&mut self, trace: &Trace, rule: &str) {
        for (link, to) in &trace.links {
            let mount = Mount::new(link, Kind::Link { to: to.clone() }, Access::Read, rule);
            self.mounts.entry(link.clone()).or_insert(mount);
        }
    }

    pub(crate) fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// The mount that holds an absolute path, or is at it.
    pub(crate) fn mount_of(&self, path: &Path) -> &Mount {
        let covering = path.ancestors().find_map(|folder| self.mounts.get(folder));
        covering.expect("the root is mounted first")
    }

    /// The store that `path` holds or lies in.
    pub(crate) fn store_at(&self, path: &Path) -> Option<&Path> {
        self.stores.iter().map(PathBuf::as_path).find(|store| overlap(store, path))
    }

    /// Keeps the folders above `path` in place, as far as a command could rename them. Otherwise
    /// it could move a mount aside and put its own files at the path.
    pub(crate) fn pin_above(&mut self, path: &Path) {
        let mut between = Vec::new();
        for folder in path.ancestors().skip(1) {
            match self.mounts.get_mut(folder) {
                Some(mount) if mount.access == Access::Write => mount.pins.append(&mut between),
                Some(_) => between.clear(),
                None => between.push(folder.to_owned()),
            }
        }
    }

    /// Shows the project, with all that is mounted in it, at another path.
    pub(super) fn move_project(&mut self, to: &Path) {
        let workspace = self.workspace;
        let moved: Vec<_> =
            self.mounts.extract_if(.., |target, _| target.starts_with(workspace)).collect();
        self.mounts
            .values_mut()
            .for_each(|mount| mount.pins.retain(|pin| !workspace.starts_with(pin)));
        for (_, mut mount) in moved {
            for path in mount.pins.iter_mut().chain([&mut mount.target]) {
                *path = to.iter().chain(path.iter().skip(workspace.iter().count())).collect();
            }
            self.add(mount);
        }
        self.pin_above(to);
    }

    /// The mounts in order, without the files and links that have no place to be made.
    pub(super) fn ordered_mounts(&self) -> Vec<Mount> {
        let has_place = |mount: &&Mount| match (&mount.kind, mount.target.parent()) {
            (Kind::File { .. } | Kind::Link { .. }, Some(up)) => self.mount_of(up).is_private(),
            (Kind::Hidden, Some(up)) => self.mount_of(up).kind != Kind::Hidden,
            _ => true,
        };
        let mut mounts: Vec<Mount> = self.mounts.values().filter(has_place).cloned().collect();
        for mount in &mut mounts {
            mount.pins.sort_by(|a, b| b.cmp(a));
            mount.pins.dedup();
        }
        mounts
    }
}

/// Whether one path is, or lies in, the other.
pub(crate) fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}
