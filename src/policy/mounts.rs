//! All the mounts of a sandbox, and what they put at a path.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::host::{Entry, ResolvedPath, rebase};
use super::mount::{Access, Kind, Mount};

#[derive(Debug, Clone, Default)]
pub(crate) struct Mounts {
    /// Hashed, since a start looks up thousands of paths, and comparing two is slow.
    by_target: HashMap<PathBuf, Mount>,
    /// This order puts each mount after those above it.
    targets: BTreeSet<PathBuf>,
    /// For each of the user's paths, the targets of the mounts that show it.
    by_shown: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl Mounts {
    /// Replaces any mount at the same target.
    pub(crate) fn insert(&mut self, mount: Mount) {
        self.remove(&mount.target);
        if let Some(shown) = &mount.shows {
            self.by_shown.entry(shown.clone()).or_default().insert(mount.target.clone());
        }
        self.targets.insert(mount.target.clone());
        self.by_target.insert(mount.target.clone(), mount);
    }

    pub(crate) fn remove(&mut self, target: &Path) {
        let Some(mount) = self.by_target.remove(target) else { return };
        self.targets.remove(target);
        if let Some(targets) = mount.shows.and_then(|shown| self.by_shown.get_mut(&shown)) {
            targets.remove(target);
        }
    }

    /// In the order of mounting. The first is `/`.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.targets.iter().map(|target| &self.by_target[target])
    }

    pub(crate) fn get(&self, target: &Path) -> Option<&Mount> {
        self.by_target.get(target)
    }

    /// The caller must leave `target` and `shows` as they are.
    pub(super) fn get_mut(&mut self, target: &Path) -> Option<&mut Mount> {
        self.by_target.get_mut(target)
    }

    /// The mounts at and beneath a path.
    pub(crate) fn within<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Mount> {
        let onwards = self.targets.range(path.to_owned()..).map(|target| &self.by_target[target]);
        onwards.take_while(move |mount| mount.target.starts_with(path))
    }

    /// The mounts at and above an absolute path, the nearest first.
    fn above<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Mount> {
        path.ancestors().filter_map(|directory| self.by_target.get(directory))
    }

    /// The mount that decides what can be done to an absolute path with no symlink in it.
    pub(crate) fn deciding(&self, path: &Path) -> &Mount {
        self.above(path).chain(self.iter()).next().expect("the root is mounted first")
    }

    /// The mount that supplies what is at a path, which `protect` does not change.
    pub(crate) fn supplying(&self, path: &Path) -> &Mount {
        let supplier = self.above(path).find(|mount| mount.kind != Kind::Protected);
        supplier.unwrap_or_else(|| self.deciding(path))
    }

    /// Each path inside at which one of the user's paths is in view, if it exists.
    pub(crate) fn views_of(&self, host: &Path) -> Vec<PathBuf> {
        let mut views = Vec::new();
        for top in host.ancestors() {
            for target in self.by_shown.get(top).into_iter().flatten() {
                let inside = rebase(host, top, target);
                if self.supplying(&inside).target == *target {
                    views.push(inside);
                }
            }
        }
        views
    }

    /// The mounts that show one of the user's paths, or something beneath it.
    pub(crate) fn showing_within<'a>(&'a self, host: &'a Path) -> impl Iterator<Item = &'a Mount> {
        let onwards = self.by_shown.range(host.to_owned()..);
        let within = onwards.take_while(move |(shown, _)| shown.starts_with(host));
        within.flat_map(|(_, targets)| targets).map(|target| &self.by_target[target])
    }

    /// The user's path that a path inside shows.
    pub(crate) fn shown_at(&self, inside: &Path) -> Option<PathBuf> {
        let mount = self.supplying(inside);
        Some(rebase(inside, &mount.target, mount.shows.as_ref()?))
    }

    /// Whether the host's own file is in view somewhere.
    pub(crate) fn shows_live(&self, host: &Path) -> bool {
        self.views_of(host).iter().any(|inside| self.supplying(inside).is_live())
    }

    /// Whether a command could change the host's own file.
    pub(crate) fn can_write(&self, host: &Path) -> bool {
        self.views_of(host).iter().any(|inside| self.deciding(inside).writes_to_host())
    }

    /// The host's file that is behind a path inside. No symlink in a copy is followed to find it.
    pub(crate) fn file_behind(&self, inside: &Path) -> Option<PathBuf> {
        let mount = self.supplying(inside);
        if mount.is_live() {
            return self.shown_at(inside).filter(|file| file.symlink_metadata().is_ok());
        }
        Self::in_layers(mount, inside)
    }

    /// The same in the root's own layers, whatever is mounted on them.
    pub(super) fn in_root_layers(&self, inside: &Path) -> Option<PathBuf> {
        Self::in_layers(self.get("/".as_ref())?, inside)
    }

    /// Whether the root's layers lack a path. That cannot be told in a directory that the caller
    /// may not search, such as one of an image's other users.
    pub(super) fn is_known_absent(&self, inside: &Path) -> bool {
        let nearest = inside.ancestors().skip(1).find_map(|above| self.in_root_layers(above));
        self.in_root_layers(inside).is_none()
            && nearest.is_some_and(|above| is_directory(&above) && above.join(".").exists())
    }

    fn in_layers(mount: &Mount, inside: &Path) -> Option<PathBuf> {
        let mut layers = mount.layers();
        layers.retain(|layer| layer.exists());
        for name in inside.strip_prefix(&mount.target).ok()? {
            let entered = layers.iter().take_while(|layer| is_directory(layer));
            let mut found = Vec::new();
            for file in entered.map(|layer| layer.join(name)) {
                let Ok(status) = file.symlink_metadata() else { continue };
                let is_whiteout = status.file_type().is_char_device() && status.rdev() == 0;
                if is_whiteout {
                    break;
                }
                let hides_lower_layers = !status.is_dir() || is_opaque(&file);
                found.push(file);
                if hides_lower_layers {
                    break;
                }
            }
            layers = found;
        }
        layers.into_iter().next()
    }

    /// Whether the sandbox starts with something at a path.
    pub(crate) fn has(&self, inside: &Path) -> bool {
        self.within(inside).next().is_some() || self.file_behind(inside).is_some()
    }

    /// What is at a path inside, for [`ResolvedPath::through`].
    pub(crate) fn entry(&self, inside: &Path) -> Entry {
        let link = match self.get(inside).map(|mount| &mount.kind) {
            Some(Kind::Link { to }) => Some(to.clone()),
            None | Some(Kind::Protected) => {
                self.file_behind(inside).and_then(|file| file.read_link().ok())
            }
            Some(_) => None,
        };
        match link {
            Some(to) => Entry::Symlink(to),
            None if self.has(inside) => Entry::Other,
            None => Entry::Missing,
        }
    }

    /// Follows an absolute path as a command would.
    pub(crate) fn resolve(&self, inside: &Path) -> io::Result<ResolvedPath> {
        ResolvedPath::through(inside, &|path| Ok(self.entry(path)))
    }

    /// Keeps the directories above `path` in place, as far as a command could rename them.
    /// Otherwise it could move a mount aside and put its own files at the path.
    pub(super) fn pin_above(&mut self, path: &Path) {
        let mut between = Vec::new();
        for directory in path.ancestors().skip(1) {
            match self.by_target.get_mut(directory) {
                Some(mount) if mount.access == Access::Write => {
                    mount.pins.extend(between.drain(..).map(Path::to_owned));
                }
                Some(_) => between.clear(),
                None => between.push(directory),
            }
        }
    }
}

impl Serialize for Mounts {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter())
    }
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|status| status.is_dir())
}

/// Whether a directory of an overlay's layer was removed and made again, and so hides those beneath.
fn is_opaque(directory: &Path) -> bool {
    rustix::fs::lgetxattr(directory, "user.overlay.opaque", &mut [0; 1][..]).is_ok()
}
