//! From a path to the mounts that hide or protect it.
//!
//! A guard names one of the user's paths, and holds wherever that path is in view: in place, at the
//! workdir, in a candidate, in a package cache. In this file a `view` is such a path inside.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::globs::SearchRoot;
use super::{Guards, Mask, Watched};
use crate::error::Context;
use crate::policy::draft::Draft;
use crate::policy::host::{Entry, ResolvedPath, rebase};
use crate::policy::{Access, Kind, Mount, Origin, Project};
use crate::text::printable;
use crate::{Error, Result};

pub(super) struct Masks<'d, 'a> {
    pub(super) draft: &'d mut Draft<'a>,
    pub(super) project: &'d Project,
    pub(super) guards: Guards,
}

impl Masks<'_, '_> {
    /// Masks what an absolute host path leads to, and keeps it leading there.
    pub(super) fn path(&mut self, path: &Path, mask: Mask, rule: &str) -> Result<()> {
        let resolved = match self.follow(path, mask) {
            Err(_) if self.is_out_of_reach(path, mask) => return Ok(()),
            resolved => resolved.cannot_at(mask.verb(), path)?,
        };
        self.links(&resolved, mask, rule);
        match mask {
            Mask::Hide => self.hide(&resolved.real, rule)?,
            _ if resolved.exists => self.protect(&resolved.real, mask, rule),
            _ if self.draft.mounts.can_write(&resolved.real) => {
                self.guards.scan.expect_none(resolved.real);
            }
            _ => {}
        }
        Ok(())
    }

    /// Like [`Self::path`], for a path that the user wrote, and so may mean as a command sees it.
    /// Returns whether it names anything.
    pub(super) fn named_path(&mut self, path: &Path, mask: Mask, rule: &str) -> Result<bool> {
        let mut exists = path.exists();
        if let Some(inside) = self.follow_inside(path) {
            exists |= inside.exists;
            self.path_inside(&inside, mask, rule)?;
        }
        self.path(path, mask, rule)?;
        Ok(exists)
    }

    /// Whether an absolute path, taken letter by letter, is on the host or in the sandbox.
    pub(super) fn exists(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok() || self.draft.mounts.has(&self.draft.inside(path))
    }

    /// Notes a protected path that a writable candidate lacks, so that adding it counts as a change.
    pub(super) fn keep_absent(&mut self, path: &Path) {
        if let Ok(resolved) = self.follow(path, Mask::Protect)
            && let Ok(rest) = resolved.real.strip_prefix(&self.draft.scope.workspace)
            && !resolved.exists
        {
            self.guards.absent.push(rest.to_owned());
        }
    }

    /// Follows a path on the host, but through the candidate where that stands for the workspace.
    fn follow(&self, path: &Path, mask: Mask) -> io::Result<ResolvedPath> {
        ResolvedPath::through(path, &|path| {
            if !self.is_in_copy(path) {
                return Entry::on_host(path);
            }
            match self.draft.mounts.entry(&self.draft.inside(path)) {
                // The Developer could have aimed it at the tests, to hide those.
                Entry::Symlink(_) if mask == Mask::Hide => Ok(Entry::Other),
                entry => Ok(entry),
            }
        })
    }

    /// Follows a path outside the project as a command would.
    fn follow_inside(&self, path: &Path) -> Option<ResolvedPath> {
        let draft = &self.draft;
        let is_in_project =
            path.starts_with(&draft.scope.workspace) || path.starts_with(&draft.workdir);
        if is_in_project { None } else { draft.mounts.resolve(path).ok() }
    }

    fn path_inside(&mut self, inside: &ResolvedPath, mask: Mask, rule: &str) -> Result<()> {
        for (link, _) in &inside.links {
            if self.is_in_root(link) && self.draft.mounts.get(link).is_none() {
                self.protect_view(link, Mask::Protect, rule);
            }
        }
        match self.draft.mounts.shown_at(&inside.real) {
            Some(host) => self.path(&host, mask, rule)?,
            None if !inside.exists || !self.is_in_root(&inside.real) => {}
            None if mask == Mask::Hide => self.hide_view(&inside.real, rule)?,
            None => self.protect_view(&inside.real, mask, rule),
        }
        Ok(())
    }

    /// Whether a path inside belongs to the sandbox's own root, which may be an image or writable.
    fn is_in_root(&self, inside: &Path) -> bool {
        let mount = self.draft.mounts.supplying(inside);
        mount.target == Path::new("/") || matches!(mount.kind, Kind::File { .. })
    }

    /// Whether a host path lies in a workspace that the sandbox does not see live.
    fn is_in_copy(&self, path: &Path) -> bool {
        let workspace = &self.draft.scope.workspace;
        !matches!(self.project, Project::Live) && path.starts_with(workspace) && path != workspace
    }

    /// Whether a path that cannot be followed gets stuck where the mask would change nothing.
    fn is_out_of_reach(&self, path: &Path, mask: Mask) -> bool {
        let mounts = &self.draft.mounts;
        let last = path.ancestors().find_map(|directory| self.follow(directory, mask).ok());
        last.is_some_and(|last| {
            let views = mounts.views_of(&last.real);
            match mask {
                Mask::Hide => views.is_empty(),
                _ => !views.iter().any(|view| is_writable(mounts.deciding(view))),
            }
        })
    }

    /// Each view of a real host path, and of whatever is mounted from beneath it.
    fn views(&self, path: &Path, mask: Mask) -> BTreeSet<PathBuf> {
        let mounts = &self.draft.mounts;
        let mut views = BTreeSet::from_iter(mounts.views_of(path));
        views.extend(mounts.showing_within(path).map(|mount| mount.target.clone()));
        if mask == Mask::Hide && self.is_in_copy(path) {
            // A scratch folder shows nothing of the user's, and can be hidden all the same.
            views.insert(self.draft.inside(path));
        }
        views
    }

    /// The host directories in which a glob that begins at `start` can have matches that matter.
    pub(super) fn search_roots(&self, start: &Path, mask: Mask) -> io::Result<Vec<SearchRoot>> {
        let mounts = &self.draft.mounts;
        let real = self.follow(start, mask)?.real;
        let mut roots = BTreeSet::new();
        let mut add_layers = |view: &Path, prefix: &Path| {
            let mount = mounts.supplying(view);
            for layer in mount.layers() {
                let directory = rebase(view, &mount.target, &layer);
                roots.insert(SearchRoot { directory, prefix: prefix.to_owned() });
            }
        };
        let matters = |view: &Path| mask == Mask::Hide || is_writable(mounts.deciding(view));
        let mut searches_host = false;
        for view in self.views(&real, mask).iter().filter(|view| matters(view)) {
            let mount = mounts.supplying(view);
            if mount.is_live() || matches!(mount.origin, Origin::Cache(_) | Origin::Toolchain(_)) {
                searches_host = true;
            } else {
                let shown = mounts.shown_at(view).unwrap_or_else(|| real.clone());
                add_layers(view, shown.strip_prefix(&real).unwrap_or("".as_ref()));
            }
        }
        if let Some(inside) = self.follow_inside(start).filter(|inside| matters(&inside.real)) {
            add_layers(&inside.real, "".as_ref());
        }
        if searches_host {
            roots.insert(SearchRoot { directory: real, prefix: PathBuf::new() });
        }
        // A symlink in a layer would lead the search onto the host.
        let is_real = |path: &Path| path.canonicalize().is_ok_and(|real| real == path);
        roots.retain(|root| root.directory.is_dir() && is_real(&root.directory));
        Ok(roots.into_iter().collect())
    }

    pub(super) fn links(&mut self, resolved: &ResolvedPath, mask: Mask, rule: &str) {
        for (link, _) in &resolved.links {
            self.protect(link, mask.max(Mask::Protect), rule);
        }
    }

    /// Protects a real host path, which will exist when the sandbox starts.
    pub(super) fn protect(&mut self, path: &Path, mask: Mask, rule: &str) {
        for view in self.views(path, mask) {
            let mounts = &self.draft.mounts;
            let mount = mounts.supplying(&view);
            // A generated copy or a cache's overlay leaves the user's own as it is.
            let is_users = mount.is_live() || view.starts_with(&self.draft.workdir);
            if is_users && (mount.is_live() || mounts.has(&view)) {
                self.protect_view(&view, mask, rule);
            }
        }
    }

    fn protect_view(&mut self, view: &Path, mask: Mask, rule: &str) {
        let within = self.draft.mounts.within(view).filter(|mount| match mount.kind {
            Kind::File { .. } => mount.shows.is_none() && mount.access == Access::Write,
            _ => mount.shows.is_some() && is_writable(mount) && mount.origin != Origin::Scratch,
        });
        for target in within.map(|mount| mount.target.clone()).collect::<Vec<_>>() {
            let mount = self.draft.mounts.get_mut(&target).expect("it was just listed");
            mount.access = Access::Read;
            mount.origin = rule.into();
            mount.pins.clear();
            self.hold_in_place(&target, mask);
        }
        let is_mount_point = self.draft.mounts.get(view).is_some();
        if !is_mount_point && is_writable(self.draft.mounts.deciding(view)) {
            self.draft.mount(view, Kind::Protected, Access::Read, rule);
            self.hold_in_place(view, mask);
        }
    }

    fn hide(&mut self, path: &Path, rule: &str) -> Result<()> {
        if self.draft.scope.workspace.starts_with(path) {
            return Err(holds_workspace(path));
        }
        if self.is_in_copy(path) {
            self.warn_of_symlink(path);
        }
        for view in self.views(path, Mask::Hide) {
            self.hide_view(&view, rule)?;
        }
        Ok(())
    }

    fn hide_view(&mut self, view: &Path, rule: &str) -> Result<()> {
        if self.draft.workdir.starts_with(view) {
            return Err(holds_workspace(view));
        }
        if self.draft.mounts.get(view).is_some_and(|mount| mount.shows.is_some()) {
            // What lay under that mount may be the same path, shown by a wider one.
            self.unmount(view);
        }
        let mounts = &self.draft.mounts;
        let under = view.parent().map(|parent| mounts.supplying(parent));
        let is_generated = matches!(mounts.deciding(view).kind, Kind::File { .. });
        if mounts.file_behind(view).is_some()
            || is_generated && under.is_some_and(|under| under.origin == Origin::Image)
        {
            self.unmount(view);
            if self.draft.mounts.file_behind(view).is_some() {
                self.draft.mount(view, Kind::Hidden, Access::Read, rule);
                self.draft.mounts.pin_above(view);
            }
        }
        self.watch(view, Mask::Hide);
        Ok(())
    }

    fn warn_of_symlink(&mut self, path: &Path) {
        let is_symlink = |path: &Path| {
            let in_copy = self.draft.mounts.entry(&self.draft.inside(path));
            path.is_symlink() || matches!(in_copy, Entry::Symlink(_))
        };
        if path.ancestors().take_while(|above| self.is_in_copy(above)).any(is_symlink) {
            self.draft.warnings.push(format!(
                "{} is reached through a link, and what that leads to is hidden from the {} only if it is named too",
                printable(path),
                self.draft.role
            ));
        }
    }

    fn unmount(&mut self, view: &Path) {
        let within = self.draft.mounts.within(view).map(|mount| mount.target.clone());
        for target in within.collect::<Vec<_>>() {
            self.draft.mounts.remove(&target);
        }
    }

    fn hold_in_place(&mut self, view: &Path, mask: Mask) {
        self.draft.mounts.pin_above(view);
        self.watch(view, mask);
    }

    fn watch(&mut self, view: &Path, mask: Mask) {
        let Some((host, top)) = self.replaceable(view) else { return };
        let new = || Watched { mask, top: top.clone(), views: BTreeSet::new() };
        let watched = self.guards.watched.entry(host).or_insert_with(new);
        watched.mask = watched.mask.min(mask);
        watched.top = watched.top.clone().min(top);
        watched.views.insert(view.to_owned());
    }

    /// The host path of a view that the host could replace, and the top of the mount that holds it.
    fn replaceable(&self, view: &Path) -> Option<(PathBuf, PathBuf)> {
        let holder = self.draft.mounts.supplying(view.parent()?);
        let top = holder.shows.clone().filter(|_| holder.is_live())?;
        Some((rebase(view, &holder.target, &top), top))
    }

    /// Forgets the views that a later guard has hidden with their directory.
    pub(super) fn forget_unseen(&mut self) {
        let mut watched = std::mem::take(&mut self.guards.watched);
        watched.retain(|_, watched| {
            watched.views.retain(|view| self.replaceable(view).is_some());
            !watched.views.is_empty()
        });
        self.guards.watched = watched;
    }
}

/// Whether a guard has anything to prevent in this mount.
fn is_writable(mount: &Mount) -> bool {
    mount.access == Access::Write
        && mount.kind != Kind::Device
        && !matches!(mount.origin, Origin::Cache(_))
}

fn holds_workspace(path: &Path) -> Error {
    Error::refused(format!("cannot hide {}: the workspace is in it", printable(path)))
        .with_help("name the files or folders to hide")
}
