//! From a path to the mounts that hide or protect it.

use std::path::{Path, PathBuf};

use super::{Cover, Guards, Watched};
use crate::error::Context;
use crate::policy::draft::Draft;
use crate::policy::host::Trace;
use crate::policy::{Access, Kind, Mount};
use crate::text::printable;
use crate::{Error, Result};

pub(super) struct Covers<'d, 'a> {
    pub(super) draft: &'d mut Draft<'a>,
    pub(super) guards: Guards,
}

impl Covers<'_, '_> {
    /// Covers what an absolute path leads to, and keeps it leading there.
    pub(super) fn path(&mut self, path: &Path, cover: Cover, rule: &str) -> Result<()> {
        if cover == Cover::Hide && self.hide_in_layers(path, rule)? {
            return Ok(());
        }
        let trace = match Trace::of(path) {
            Err(_) if self.is_out_of_reach(path, cover) => return Ok(()),
            trace => trace.cannot_at(cover.verb(), path)?,
        };
        self.links(&trace, cover, rule);
        match cover {
            Cover::Hide => self.hide(&trace, rule)?,
            _ if trace.exists => self.protect(&trace.real, cover, rule),
            _ if self.can_write(&trace.real) => self.guards.survey.expect_none(trace.real),
            _ => {}
        }
        Ok(())
    }

    /// Whether a path that cannot be followed gets stuck where the cover would change nothing.
    fn is_out_of_reach(&self, path: &Path, cover: Cover) -> bool {
        path.ancestors().find_map(|folder| Trace::of(folder).ok()).is_some_and(|last| match cover {
            Cover::Hide => shown_through(self.draft, &last.real).is_none(),
            _ => !self.can_write(&last.real),
        })
    }

    /// With a `workdir`, the covers move with the project. A grant that holds it would show it
    /// a second time, bare.
    pub(super) fn refuse_second_view(&self) -> Result<()> {
        let workspace = self.draft.workspace;
        let is_moved = self.draft.policy.workdir.as_ref().is_some_and(|to| to != workspace);
        let above = workspace.parent().and_then(|folder| shown_through(self.draft, folder));
        let Some(above) = above.filter(|_| is_moved) else { return Ok(()) };
        let mut guarded =
            self.guards.watched.iter().filter(|(path, _)| path.starts_with(workspace));
        match guarded.find(|(_, how)| how.cover == Cover::Hide || is_writable(above)) {
            Some((path, how)) => Err(Error::refused(format!(
                "cannot {} {}: {} shows the project a second time",
                how.cover.verb(),
                printable(path),
                printable(&above.target)
            ))
            .with_help("leave out `workdir`, or grant a folder that does not hold the workspace")),
            None => Ok(()),
        }
    }

    pub(super) fn links(&mut self, trace: &Trace, cover: Cover, rule: &str) {
        for (link, _) in &trace.links {
            self.protect(link, cover.max(Cover::Protect), rule);
        }
    }

    /// Whether a command could change the host's file at a real path.
    pub(super) fn can_write(&self, path: &Path) -> bool {
        is_writable(self.draft.mount_of(path))
    }

    /// Protects a real path, which will exist when the sandbox starts.
    pub(super) fn protect(&mut self, path: &Path, cover: Cover, rule: &str) {
        for target in self.granted_in(path) {
            let mount = self.draft.mounts.get_mut(&target).expect("it was just listed");
            if is_writable(mount) {
                (mount.access, mount.rule) = (Access::Read, rule.to_owned());
                mount.pins.clear();
                self.draft.pin_above(&target);
                self.watch(&target, cover);
            }
        }
        if self.can_write(path) {
            self.draft.mount(path, Kind::Protected, Access::Read, rule);
            self.draft.pin_above(path);
            self.watch(path, cover);
        }
    }

    fn hide(&mut self, trace: &Trace, rule: &str) -> Result<()> {
        let path = &trace.real;
        if self.draft.workspace.starts_with(path) {
            let message = format!("cannot hide {}: the workspace is in it", printable(path));
            return Err(Error::refused(message).with_help("name the files or folders to hide"));
        }
        for granted in self.granted_in(path) {
            self.unmount(&granted);
        }
        if shown_through(self.draft, path).is_some() {
            if trace.exists {
                self.unmount(path);
                self.draft.mount(path, Kind::Hidden, Access::Read, rule);
                self.draft.pin_above(path);
            }
            self.watch(path, Cover::Hide);
        } else {
            // A link on the host, or a `..`, may lead into the candidate.
            self.hide_in_layers(path, rule)?;
        }
        Ok(())
    }

    /// Hides a path of a candidate or an image, and says whether the path belongs to one.
    ///
    /// Links there are not followed: the Developer could aim one at the tests, to hide those.
    fn hide_in_layers(&mut self, path: &Path, rule: &str) -> Result<bool> {
        let path: PathBuf = path.components().collect();
        let is_plain =
            !path.iter().any(|part| part == "..") && !self.draft.workspace.starts_with(&path);
        let places = if is_plain { layers(self.draft, &path) } else { Vec::new() };
        let depth = path.iter().count() - self.draft.mount_of(&path).target.iter().count();
        let is_linked =
            |place: &Path, from| place.ancestors().take(depth).skip(from).any(Path::is_symlink);
        let in_project = path.starts_with(self.draft.workspace);
        if !places.is_empty()
            && in_project
            && places.iter().chain([&path]).any(|place| is_linked(place, 0))
        {
            self.draft.warnings.push(format!(
                "{} is reached through a link, and what that leads to is hidden from the {} only if it is named too",
                printable(&path),
                self.draft.role
            ));
        }
        if places.iter().any(|place| place.symlink_metadata().is_ok() && !is_linked(place, 1)) {
            self.unmount(&path);
            self.draft.mount(&path, Kind::Hidden, Access::Read, rule);
            self.draft.pin_above(&path);
        } else if !in_project && places.iter().any(|place| is_linked(place, 1)) {
            let message =
                format!("cannot hide {}: the image has a link on the way", printable(&path));
            return Err(Error::refused(message).with_help("give the path that the link leads to"));
        }
        Ok(!places.is_empty() && in_project)
    }

    fn mounts_in<'s>(&'s self, path: &'s Path) -> impl Iterator<Item = &'s Mount> {
        let onwards = self.draft.mounts.range(path.to_owned()..).map(|(_, mount)| mount);
        onwards.take_while(move |mount| mount.target.starts_with(path))
    }

    /// The host's paths that are mounted at or beneath a path.
    fn granted_in(&self, path: &Path) -> Vec<PathBuf> {
        let granted = self.mounts_in(path).filter(|mount| is_in_place(mount));
        granted.map(|mount| mount.target.clone()).collect()
    }

    fn unmount(&mut self, path: &Path) {
        for target in self.mounts_in(path).map(|mount| mount.target.clone()).collect::<Vec<_>>() {
            self.draft.mounts.remove(&target);
            self.guards.watched.remove(&target);
        }
    }

    fn watch(&mut self, path: &Path, cover: Cover) {
        if let Some(mount) = path.parent().and_then(|folder| shown_through(self.draft, folder)) {
            let top = mount.target.clone();
            self.guards.watched.insert(path.to_owned(), Watched { cover, top });
        }
    }
}

/// The mount that shows the host's file at a real path, unless that is hidden.
pub(super) fn shown_through<'d>(draft: &'d Draft, path: &Path) -> Option<&'d Mount> {
    let mut mounts = path.ancestors().filter_map(|folder| draft.mounts.get(folder));
    mounts.find(|mount| mount.kind != Kind::Protected).filter(|mount| is_in_place(mount))
}

/// Whether a mount shows a host path at that very path.
fn is_in_place(mount: &Mount) -> bool {
    mount.source() == Some(&mount.target)
}

pub(super) fn is_writable(mount: &Mount) -> bool {
    is_in_place(mount) && mount.access == Access::Write && mount.kind != Kind::Device
}

/// Where on the host a path of a candidate or an image may be.
pub(super) fn layers(draft: &Draft, path: &Path) -> Vec<PathBuf> {
    let mount = draft.mount_of(path);
    let layers = match &mount.kind {
        Kind::Overlay { layers, .. } => layers.as_slice(),
        Kind::Bind { source } if !is_in_place(mount) => std::slice::from_ref(source),
        _ => &[],
    };
    let rest = path.strip_prefix(&mount.target).expect("a mount holds the path");
    layers.iter().map(|layer| layer.iter().chain(rest).collect()).collect()
}
