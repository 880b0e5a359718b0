//! Opens the package caches that `policy::caches` names.
//!
//! A cache is an overlay. The user's own cache lies below, and what the Developer adds is kept in
//! `<store>/caches/<workspace>/<cache>/changes`, so seeding copies nothing. Other roles get a frozen
//! copy of the additions, which no running Developer can reach, and only the additions are hashed.

mod cover;
mod first_run;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use self::first_run::FirstRun;
use super::Purpose;
use crate::Result;
use crate::error::Context;
use crate::host_path::make_readable;
use crate::policy::caches::{self, Cache, OpenCache};
use crate::policy::host::Host;
use crate::policy::{Access, Kind, Policy, Role, Scope, Selection, Upper};
use crate::store::{CandidateId, Store, View, layout, lock_if_idle, names_in, remove_tree};
use crate::text::printable;

/// File systems on which the kernel keeps no overlay's changes: overlay, NFS, FUSE and 9p.
const NO_UPPER: [u64; 4] = [0x794c_7630, 0x6969, 0x6573_5546, 0x0102_1997];

/// The caches of one sandbox. This must live until the sandbox has ended.
#[derive(Default)]
pub(super) struct Caches {
    pub(super) open: Vec<OpenCache>,
    /// For each cache that is mounted read-only, the hash of what the Developer added to it.
    pub(super) hashes: BTreeMap<String, CandidateId>,
    pub(super) warnings: Vec<String>,
    /// What may explain a command's failure.
    pub(super) hints: Vec<String>,
    views: Vec<View>,
    locks: Vec<File>,
}

/// The sandbox that the caches are for.
pub(super) struct CacheUser<'a> {
    pub(super) host: &'a Host,
    pub(super) scope: &'a Scope,
    pub(super) role: Role,
    pub(super) policy: &'a Policy,
    pub(super) purpose: Purpose,
}

impl CacheUser<'_> {
    fn can_download(&self) -> bool {
        let has_ports = !self.policy.network().listening_ports().is_empty();
        self.role.writes_project() && (has_ports || !self.policy.secrets.is_empty())
    }

    /// A user's agent may be allowed a registry while it runs, and no cache can be opened then.
    fn may_download_later(&self) -> bool {
        self.role.writes_project() && self.policy.attended
    }

    fn seed(&self, cache: &Cache) -> Option<PathBuf> {
        cache.seed(self.host, self.scope, self.policy)
    }

    /// A cache to which nothing is added for good. The topmost layer comes first.
    fn for_reading(&self, cache: &Cache, layers: Vec<PathBuf>) -> (Option<Kind>, Access) {
        match &layers[..] {
            [] => (None, Access::Read),
            _ if cache.needs_write || self.may_download_later() => {
                let upper = Some(Upper::Memory { size: self.policy.tmpfs_size.map(|size| size.0) });
                (Some(Kind::Overlay { layers, upper }), Access::Write)
            }
            [only] => (Some(Kind::Bind { source: only.clone() }), Access::Read),
            _ => (Some(Kind::Overlay { layers, upper: None }), Access::Read),
        }
    }
}

impl Caches {
    /// With no project there is nothing for a cache to belong to, so nothing is kept or shared.
    pub(super) fn without_project(user: &CacheUser) -> Self {
        let mut opened = Self::default();
        if !user.can_download() {
            return opened;
        }
        for (name, cache) in caches::all().into_iter().filter(|(_, cache)| cache.in_toolchain) {
            opened.add_throw_away(user, name, cache);
        }
        opened
    }

    /// A toolchain shows its cache read-only, which would stop every download.
    fn add_throw_away(&mut self, user: &CacheUser, name: String, cache: Cache) {
        let Some(seed) = user.seed(&cache) else { return };
        let upper = Some(Upper::Memory { size: user.policy.tmpfs_size.map(|size| size.0) });
        let kind = Kind::Overlay { layers: vec![seed.clone()], upper };
        self.open.push(OpenCache { name, cache, seed: Some(seed), kind, access: Access::Write });
    }

    pub(super) fn of_project(user: &CacheUser, store: &Path) -> Result<Self> {
        let (outputs, packages) = caches::all().into_iter().partition(|(_, cache)| cache.is_output);
        let mut opened = Self::of_packages(user, store, packages)?;
        if user.role.writes_project() && user.policy.image.is_none() {
            opened.add_outputs(user, store, outputs);
        }
        Ok(opened)
    }

    /// These only save time, so a store that cannot hold them stops nothing.
    fn add_outputs(&mut self, user: &CacheUser, store: &Path, all: BTreeMap<String, Cache>) {
        let workspace = &user.scope.workspace;
        let outputs = layout::outputs_of(store, workspace);
        for (name, cache) in all {
            if !cache.markers.iter().any(|file| workspace.join(file).symlink_metadata().is_ok()) {
                continue;
            }
            let source = outputs.join(&name);
            let create = || {
                Store::open(store)?.create_for_workspace(&outputs, workspace)?;
                create_changes(&source)
            };
            if user.purpose == Purpose::Run
                && let Err(error) = create()
            {
                self.warnings.push(format!("the {name} cache will not be kept: {error}"));
                continue;
            }
            let kind = Kind::Bind { source };
            self.open.push(OpenCache { name, cache, seed: None, kind, access: Access::Write });
        }
    }

    fn of_packages(user: &CacheUser, store: &Path, all: BTreeMap<String, Cache>) -> Result<Self> {
        let workspace = &user.scope.workspace;
        let own_caches = layout::caches_of(store, workspace);
        if !user.can_download() && !own_caches.is_dir() {
            return Ok(Self::before_any_download(user, store, all));
        }
        let store = Store::open(store)?;
        if user.purpose == Purpose::Run {
            store.create_for_workspace(&own_caches, workspace)?;
        }
        let mut opened = Self::default();
        for (name, cache) in all {
            let seed = user.seed(&cache);
            let folder = own_caches.join(&name);
            let (kind, access) = if user.role.writes_project() {
                (Some(opened.writable(user, &store, &folder, &cache)?), Access::Write)
            } else {
                let added = opened.freeze(&store, &folder, &cache.shared());
                opened.hashes.extend(added.as_ref().map(|(id, _)| (name.clone(), *id)));
                let mut layers = cover::layers(user, store.path(), &cache)?;
                layers.extend(added.map(|(_, view)| view));
                layers.extend(seed.clone());
                user.for_reading(&cache, layers)
            };
            opened.open.extend(kind.map(|kind| OpenCache { name, cache, seed, kind, access }));
        }
        Ok(opened)
    }

    /// The user's own caches, read-only, for the kinds of project that this was at its first run.
    fn before_any_download(user: &CacheUser, store: &Path, all: BTreeMap<String, Cache>) -> Self {
        let workspace = &user.scope.workspace;
        let first_run = FirstRun::of(store, workspace, &all, user.purpose);
        let mut opened = Self::default();
        for (name, cache) in all {
            if cache.in_toolchain && user.may_download_later() {
                opened.add_throw_away(user, name, cache);
                continue;
            }
            let marker = cache.markers.iter().find(|file| workspace.join(file).exists()).cloned();
            let Some(marker) = marker else { continue };
            let Some(seed) = user.seed(&cache) else { continue };
            match &first_run {
                Ok(first_run) if first_run.has(&name) => {
                    let mut layers = match cover::layers(user, store, &cache) {
                        Ok(layers) => layers,
                        Err(error) => {
                            opened.warnings.push(not_shown(&name, &error));
                            continue;
                        }
                    };
                    layers.push(seed.clone());
                    let (kind, access) = user.for_reading(&cache, layers);
                    let seed = Some(seed);
                    let open = kind.map(|kind| OpenCache { name, cache, seed, kind, access });
                    opened.open.extend(open);
                }
                Ok(_) => opened.hints.push(format!(
                    "your {name} cache was not shown, since a sandbox could have made {}: to show it, remove {}",
                    printable(marker),
                    printable(layout::first_run(store, workspace))
                )),
                Err(error) => opened.warnings.push(not_shown(&name, error)),
            }
        }
        opened
    }

    fn writable(
        &mut self,
        user: &CacheUser,
        store: &Store,
        folder: &Path,
        cache: &Cache,
    ) -> Result<Kind> {
        let changes = folder.join(Upper::CHANGES);
        if user.purpose == Purpose::Run {
            create_changes(&changes)?;
        }
        let Some(seed) = user.seed(cache) else { return Ok(Kind::Bind { source: changes }) };
        let disk = rustix::fs::statfs(store.path()).cannot_at("examine", store.path())?;
        let obstacle = if NO_UPPER.contains(&(disk.f_type as u64)) {
            "the store's file system cannot hold an overlay"
        } else if self.lock(folder, user.purpose)? {
            let upper = Some(Upper::Disk(folder.into()));
            return Ok(Kind::Overlay { layers: vec![seed], upper });
        } else {
            "another Developer of this project is running"
        };
        let warning = format!("packages that this command downloads will not be kept: {obstacle}");
        if user.can_download() && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
        let added = self.freeze(store, folder, &cache.shared()).map(|(_, view)| view);
        let layers = added.into_iter().chain([seed]).collect();
        Ok(Kind::Overlay { layers, upper: Some(Upper::Memory { size: None }) })
    }

    /// Whether this sandbox can have the cache's changes to itself.
    fn lock(&mut self, folder: &Path, purpose: Purpose) -> Result<bool> {
        let Some(lock) = lock_if_idle(folder)? else { return Ok(!folder.exists()) };
        match purpose {
            Purpose::Explain => _ = lock.unlock(),
            Purpose::Run => {
                self.locks.push(lock);
                // An overlay that skips syncing leaves a mark there, which bars the next mount.
                remove_tree(folder.join("work"))?;
            }
        }
        Ok(true)
    }

    /// The hash and a copy of what was added, if anything was. Unchanged files are not read again.
    /// The Developer shapes that tree, so no fault in it may stop another role.
    fn freeze(
        &mut self,
        store: &Store,
        folder: &Path,
        shared: &Selection,
    ) -> Option<(CandidateId, PathBuf)> {
        let changes = folder.join(Upper::CHANGES);
        if names_in(&changes).is_ok_and(|names| names.is_empty()) {
            return None;
        }
        let freeze = || {
            let candidate = store.freeze_selected(&changes, shared)?.candidate;
            Ok((candidate.id(), candidate.view()?))
        };
        let frozen: Result<_> = freeze();
        match frozen.or_else(|_| make_readable(&changes).and_then(|()| freeze())) {
            Ok((id, view)) => {
                let path = view.path().to_owned();
                self.views.push(view);
                Some((id, path))
            }
            Err(error) => {
                self.warnings.push(format!(
                    "what the Developer added to a cache is not shown: {}; to empty it, remove {}",
                    printable(error.message()),
                    printable(folder)
                ));
                None
            }
        }
    }
}

impl Drop for Caches {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread forked may share the descriptor.
        self.locks.iter().for_each(|lock| _ = lock.unlock());
    }
}

fn not_shown(cache: &str, error: &crate::Error) -> String {
    format!("your {cache} cache is not shown: {error}")
}

/// Makes a directory that the Developer writes, or opens it again if a Developer has shut it.
fn create_changes(changes: &Path) -> Result<()> {
    fs::create_dir_all(changes).cannot_at("create", changes)?;
    if names_in(changes).is_err() {
        make_readable(changes)?;
    }
    Ok(())
}
