//! A blueprint while it is being put together.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::host::{Host, ResolvedPath, overlap, rebase};
use super::mount::{Access, Kind, Mount, Origin};
use super::mounts::Mounts;
use super::{Policy, Role};
use crate::text::printable;
use crate::{Error, Result};

pub(super) struct Draft<'a> {
    pub(super) host: &'a Host,
    pub(super) role: Role,
    pub(super) policy: &'a Policy,
    pub(super) scope: &'a Scope,
    /// Where the workspace is shown.
    pub(super) workdir: PathBuf,
    pub(super) mounts: Mounts,
    pub(super) env: BTreeMap<OsString, OsString>,
    pub(super) warnings: Vec<String>,
    /// See [`Blueprint::status_hints`](super::Blueprint::status_hints).
    pub(super) hints: Vec<(i32, String)>,
}

/// The real paths that every decision about a host path depends on.
pub(crate) struct Scope {
    pub(crate) workspace: PathBuf,
    /// The stores that no role may see.
    pub(crate) stores: Vec<PathBuf>,
    /// The workspace and the `rw` grants, where an earlier sandbox may have planted anything.
    pub(crate) writable: Vec<PathBuf>,
}

impl Scope {
    /// The store that `path` holds or lies in.
    pub(crate) fn store_at(&self, path: &Path) -> Option<&Path> {
        self.stores.iter().map(PathBuf::as_path).find(|store| overlap(store, path))
    }

    /// Follows a path that is shown unasked, such as a toolchain or a cache. Gives nothing where
    /// that would show something private, or where a sandbox could have chosen where it leads.
    pub(crate) fn safe_to_show(&self, host: &Host, path: &Path) -> Option<ResolvedPath> {
        let resolved = ResolvedPath::existing(path).ok()?;
        let is_planted = |link: &Path| self.writable.iter().any(|top| link.starts_with(top));
        let is_unsafe = resolved.real.starts_with(&self.workspace)
            || resolved.links.iter().any(|(link, _)| is_planted(link))
            || host.home_is_in(&resolved.real)
            || self.store_at(&resolved.real).is_some();
        (!is_unsafe).then_some(resolved)
    }
}

impl Draft<'_> {
    pub(super) fn mount(
        &mut self,
        at: impl Into<PathBuf>,
        kind: Kind,
        access: Access,
        origin: impl Into<Origin>,
    ) {
        self.mounts.insert(Mount::new(at, kind, access, origin));
    }

    /// Adds a file, which is left out where the host's own directory is shown.
    pub(super) fn file(&mut self, at: impl Into<PathBuf>, content: impl Into<Vec<u8>>, rule: &str) {
        self.mounts.insert(Mount::file(at, content, rule));
    }

    /// Makes a directory inside a private one. That takes a file in it, and no mount.
    pub(super) fn directory(&mut self, at: &Path, rule: &str) {
        self.file(at.join(".coldroom"), "", rule);
    }

    /// Whether a path lies in a tmpfs of the sandbox's own, with nothing at it or beneath it.
    pub(super) fn is_vacant(&self, path: &Path) -> bool {
        matches!(self.mounts.deciding(path).kind, Kind::Tmpfs { .. })
            && self.mounts.within(path).next().is_none()
    }

    /// Adds a private, writable directory.
    pub(super) fn temporary(&mut self, at: impl Into<PathBuf>, origin: impl Into<Origin>) {
        self.mount(
            at,
            Kind::Tmpfs { size: self.policy.tmpfs_size.map(|size| size.0) },
            Access::Write,
            origin,
        );
    }

    /// Where a host path belongs inside: at the same path, unless it moves with the workspace.
    pub(super) fn inside(&self, host: &Path) -> PathBuf {
        rebase(host, &self.scope.workspace, &self.workdir)
    }

    /// Shows a host path, and the symlinks that lead to it.
    pub(super) fn show(
        &mut self,
        resolved: &ResolvedPath,
        access: Access,
        origin: impl Into<Origin>,
    ) {
        let origin = origin.into();
        let mut targets = vec![self.inside(&resolved.real)];
        // A grant that holds the workspace shows it a second time, beside the workdir.
        if resolved.real != self.scope.workspace
            && self.mounts.supplying(&resolved.real).writes_to_host()
        {
            targets
                .extend(self.mounts.shown_at(&resolved.real).filter(|path| *path == resolved.real));
        }
        for target in targets {
            let kind = Kind::Bind { source: resolved.real.clone() };
            let mount = Mount::new(&target, kind, access, origin.clone());
            self.mounts.insert(mount.showing(&resolved.real));
            if target.parent().is_some_and(|up| self.mounts.deciding(up).writes_to_host()) {
                self.mounts.pin_above(&target);
            }
        }
        self.show_links(resolved, origin);
    }

    pub(super) fn show_links(&mut self, resolved: &ResolvedPath, origin: impl Into<Origin>) {
        let origin = origin.into();
        for (link, to) in &resolved.links {
            let target = self.inside(link);
            if self.mounts.get(&target).is_none() {
                self.mount(target, Kind::Link { to: to.clone() }, Access::Read, origin.clone());
            }
        }
    }

    pub(super) fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Leaves out the files and symlinks that have no place to be made, so that what is in view
    /// is settled before the guards look at it.
    pub(super) fn drop_unplaceable(&mut self) {
        let mut unplaceable = Vec::new();
        for mount in self.mounts.iter() {
            let Some(parent) = mount.target.parent() else { continue };
            let parent = self.mounts.supplying(parent);
            let has_place = match mount.kind {
                // A candidate is private under `overlay`, but nothing may be added to it unseen.
                Kind::File { .. } | Kind::Link { .. } => {
                    parent.kind.is_private() && parent.shows.is_none()
                }
                _ => parent.kind != Kind::Hidden,
            };
            if !has_place {
                unplaceable.push(mount.target.clone());
            }
        }
        for target in unplaceable {
            self.mounts.remove(&target);
        }
    }

    /// Makes each generated file as writable as its directory, and refuses a mount that would need
    /// a directory to be made among the user's files.
    pub(super) fn finish_mounts(&mut self) -> Result<()> {
        let mut read_only = Vec::new();
        for mount in self.mounts.iter() {
            let Some(parent) = mount.target.parent() else { continue };
            match mount.kind {
                Kind::File { .. } if self.mounts.deciding(parent).access == Access::Read => {
                    read_only.push(mount.target.clone());
                }
                Kind::Bind { .. } | Kind::Overlay { .. } | Kind::Tmpfs { .. } => {
                    self.check_mount_point(mount, self.mounts.supplying(parent))?;
                }
                _ => {}
            }
        }
        for target in read_only {
            self.mounts.get_mut(&target).expect("it was just listed").access = Access::Read;
        }
        Ok(())
    }

    fn check_mount_point(&self, mount: &Mount, parent: &Mount) -> Result<()> {
        let Some(shown) = parent.shows.as_ref().filter(|_| parent.is_live()) else { return Ok(()) };
        if rebase(&mount.target, &parent.target, shown).exists() {
            return Ok(());
        }
        let target = printable(&mount.target);
        let shown = printable(shown);
        Err(Error::refused(format!("cannot mount {target}: that would make it in {shown}"))
            .with_help(
                "choose a `workdir` outside the system's folders and the grants, such as /app",
            ))
    }
}
