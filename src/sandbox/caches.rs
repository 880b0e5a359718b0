//! Each project's package caches, by `policies/caches.toml`.
//!
//! A cache is an overlay. The caller's own cache lies below, and what the Developer adds is kept in
//! `<store>/caches/<project>/<cache>/changes`, so seeding copies nothing. Other roles get a frozen
//! copy of the additions, which no running Developer can reach, and only the additions are hashed.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::Result;
use crate::error::Context;
use crate::policy::draft::overlap;
use crate::policy::host::{Host, Trace};
use crate::policy::{
    Access, Blueprint, HOME, Kind, Mount, Policy, Role, Selection, Upper, built_in,
};
use crate::store::{CandidateId, Store, View, lock_if_idle, names_in, remove_tree};
use crate::text::printable;

/// File systems on which the kernel keeps no overlay's changes: overlay, NFS, FUSE and 9p.
const NO_UPPER: [u64; 4] = [0x794c_7630, 0x6969, 0x6573_5546, 0x0102_1997];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cache {
    variable: Option<String>,
    default: PathBuf,
    part: PathBuf,
    #[serde(default)]
    markers: Vec<PathBuf>,
}

/// The caches of one sandbox. This must live until the sandbox has ended.
#[derive(Debug, Default)]
pub(crate) struct Caches {
    /// For each cache that is mounted read-only, the hash of what the Developer added to it.
    pub(crate) hashes: BTreeMap<String, CandidateId>,
    views: Vec<View>,
    locks: Vec<File>,
}

impl Caches {
    /// Adds the caches to a resolved blueprint. The store is opened only if one of them is in it.
    pub(crate) fn attach(
        blueprint: &mut Blueprint,
        policy: &Policy,
        host: &Host,
        store: &Path,
    ) -> Result<Self> {
        let store = Trace::of(store).cannot_at("find", store)?.real;
        let name = hex::encode(Sha256::digest(blueprint.workspace.as_os_str().as_bytes()));
        let project = store.join("caches").join(name);
        let is_developer = blueprint.role == Role::Developer;
        let can_download = is_developer && !blueprint.network.listening_ports().is_empty();
        let has_own = can_download || project.is_dir();
        let opened = has_own.then(|| Store::open(&store)).transpose()?;
        if can_download {
            fs::create_dir_all(&project).cannot_at("create", &project)?;
            // For `gc`, which removes the caches of a workspace that is gone. It may exist already.
            _ = std::os::unix::fs::symlink(&blueprint.workspace, project.join("workspace"));
        }

        let mut caches = Self::default();
        let table: BTreeMap<String, Cache> = built_in(include_str!("../../policies/caches.toml"));
        for (name, cache) in &table {
            if !has_own && !cache.markers.iter().any(|file| blueprint.workspace.join(file).exists())
            {
                continue;
            }
            let Some(target) = cache.target(blueprint) else { continue };
            let seed = cache.seed(blueprint, policy, host, &store);
            let folder = project.join(name);
            let mounted = match &opened {
                Some(store) if is_developer => {
                    Some((caches.writable(store, &folder, seed, blueprint)?, Access::Write))
                }
                Some(store) => read_only(caches.frozen(store, name, &folder)?, seed),
                None => read_only(None, seed),
            };
            if let Some((kind, access)) = mounted {
                insert(blueprint, Mount::new(target, kind, access, format!("the {name} cache")));
            }
        }
        Ok(caches)
    }

    fn writable(
        &mut self,
        store: &Store,
        folder: &Path,
        seed: Option<PathBuf>,
        blueprint: &mut Blueprint,
    ) -> Result<Kind> {
        let changes = folder.join(Upper::CHANGES);
        fs::create_dir_all(&changes).cannot_at("create", &changes)?;
        let Some(seed) = seed else { return Ok(Kind::Bind { source: changes }) };
        let disk = rustix::fs::statfs(folder).cannot_at("examine", folder)?;
        let obstacle = if NO_UPPER.contains(&(disk.f_type as u64)) {
            "the store's file system cannot hold an overlay"
        } else if let Some(lock) = lock_if_idle(folder)? {
            self.locks.push(lock);
            // An overlay that skips syncing leaves a mark there, which bars the next mount.
            remove_tree(folder.join("work"))?;
            return Ok(Kind::Overlay {
                layers: vec![seed],
                upper: Some(Upper::Disk(folder.into())),
            });
        } else {
            "another Developer of this project is running"
        };
        let warning = format!("packages that this command downloads will not be kept: {obstacle}");
        if !blueprint.network.listening_ports().is_empty() && !blueprint.warnings.contains(&warning)
        {
            blueprint.warnings.push(warning);
        }
        let added = self.freeze(store, folder)?.map(|(_, view)| view);
        let layers = added.into_iter().chain([seed]).collect();
        Ok(Kind::Overlay { layers, upper: Some(Upper::Memory) })
    }

    fn frozen(&mut self, store: &Store, name: &str, folder: &Path) -> Result<Option<PathBuf>> {
        let Some((id, view)) = self.freeze(store, folder)? else { return Ok(None) };
        self.hashes.insert(name.into(), id);
        Ok(Some(view))
    }

    /// The hash and a copy of what was added, if anything was. Unchanged files are not read again.
    fn freeze(&mut self, store: &Store, folder: &Path) -> Result<Option<(CandidateId, PathBuf)>> {
        let changes = folder.join(Upper::CHANGES);
        if names_in(&changes).is_ok_and(|names| names.is_empty()) {
            return Ok(None);
        }
        let frozen =
            store.freeze_selected(&changes, &Selection::everything()).map_err(|error| {
                error.with_help(format!(
                    "try again, or empty the cache by removing {}",
                    printable(folder)
                ))
            })?;
        let view = frozen.candidate.view()?;
        let path = view.path().to_owned();
        self.views.push(view);
        Ok(Some((frozen.candidate.id(), path)))
    }
}

impl Drop for Caches {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread forked may share the descriptor.
        self.locks.iter().for_each(|lock| _ = lock.unlock());
    }
}

impl Cache {
    /// Where the tool looks inside, unless the policy has put something else there.
    fn target(&self, blueprint: &Blueprint) -> Option<PathBuf> {
        let named = self.variable.as_ref().and_then(|name| blueprint.env.get(OsStr::new(name)));
        let target = match named.map(Path::new) {
            Some(folder) if folder.is_absolute() => Trace::of(&folder.join(&self.part)).ok()?.real,
            Some(_) => return None,
            None => Path::new(HOME).join(&self.default).join(&self.part),
        };
        let mount = blueprint.mount_of(&target);
        let is_free = match mount.kind {
            Kind::Tmpfs { .. } => mount.access == Access::Write,
            Kind::Bind { .. } => mount.target == target && mount.rule.ends_with(" toolchain"),
            _ => false,
        };
        is_free.then_some(target)
    }

    /// The caller's cache. It is shown unasked, so never when that would show something private.
    fn seed(
        &self,
        blueprint: &Blueprint,
        policy: &Policy,
        host: &Host,
        store: &Path,
    ) -> Option<PathBuf> {
        let named = self.variable.as_ref().and_then(|name| host.var(name)).map(PathBuf::from);
        let folder = named.or_else(|| Some(host.home.as_ref()?.join(&self.default)))?;
        let seed = Trace::existing(&folder.join(&self.part)).ok()?;
        let mut hidden =
            policy.hide.iter().flat_map(|path| Trace::of(&blueprint.workspace.join(path)));
        let is_unsafe = seed.links.iter().any(|(link, _)| link.starts_with(&blueprint.workspace))
            || overlap(&seed.real, &blueprint.workspace)
            || overlap(&seed.real, store)
            || host.home_is_in(&seed.real)
            || hidden.any(|hidden| overlap(&seed.real, &hidden.real));
        (!is_unsafe && blueprint.image.is_none() && seed.real.is_dir()).then_some(seed.real)
    }
}

fn read_only(added: Option<PathBuf>, seed: Option<PathBuf>) -> Option<(Kind, Access)> {
    let kind = match (added, seed) {
        (Some(added), Some(seed)) => Kind::Overlay { layers: vec![added, seed], upper: None },
        (added, seed) => Kind::Bind { source: added.or(seed)? },
    };
    Some((kind, Access::Read))
}

/// Puts a mount in its place in the order, instead of any at the same path.
fn insert(blueprint: &mut Blueprint, mount: Mount) {
    match blueprint.mounts.binary_search_by(|other| other.target.cmp(&mount.target)) {
        Ok(place) => blueprint.mounts[place] = mount,
        Err(place) => blueprint.mounts.insert(place, mount),
    }
}
