//! Pins, and the removal of what nothing needs.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest as _, Sha256};

use super::files::{FileLock, is_idle};
use super::id::Digest;
use super::pack::{Batch, Extent, FULL, Objects};
use super::stamps::StampCache;
use super::tree::bytes;
use super::{CandidateId, Store, TempDir, layout};
use super::{names_in, remove_tree};
use crate::error::Context;
use crate::host_path::{Rights, disk_usage};
use crate::{ErrorKind, Result};

/// What `gc` removed, or would remove.
#[derive(Debug, Default, serde::Serialize)]
pub(crate) struct Collected {
    pub(crate) removed: Vec<CandidateId>,
    pub(crate) kept: usize,
    /// The names of the runs that were past their retention.
    pub(crate) runs: Vec<String>,
    /// The bytes of the files that no kept candidate or checkpoint holds, and of the leftovers.
    pub(crate) bytes: u64,
    pub(crate) views: usize,
    /// What killed runs left, and the package caches of workspaces that are gone.
    pub(crate) leftovers: usize,
    /// Why some of those could not be removed.
    pub(crate) failures: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum GcMode {
    Remove,
    DryRun,
}

/// The runs that are past their retention.
#[derive(Default)]
pub(crate) struct Released {
    /// Those with checkpoints, that ended at least this long ago.
    pub(crate) checkpoints_after: Option<Duration>,
    /// The directories of others.
    pub(crate) runs: Vec<PathBuf>,
}

/// A pack, with those of its objects that a kept candidate holds.
struct LivePack<'a> {
    path: &'a Path,
    live: Vec<(Digest, Extent)>,
    is_whole: bool,
}

impl Store {
    /// Keeps a candidate from `gc` for as long as `owner`, such as a run's folder, exists.
    pub fn pin(&self, owner: impl AsRef<Path>, id: CandidateId) -> Result<()> {
        let owner = owner.as_ref().canonicalize().cannot_at("pin a candidate to", &owner)?;
        // Relative within the store, so that the store can be moved.
        let owner = owner.strip_prefix(&self.path).unwrap_or(&owner);
        let name = format!("{}.{}", id.hex(), hex::encode(&Sha256::digest(bytes(owner))[..12]));
        let pin = layout::pins(&self.path).join(name);
        let _no_gc = self.hold()?;
        match std::os::unix::fs::symlink(owner, &pin) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.cannot_at("create", &pin),
        }
    }

    /// The owners that still exist, of each pinned candidate.
    pub(crate) fn pins(&self) -> Result<BTreeMap<CandidateId, Vec<PathBuf>>> {
        let mut pins = BTreeMap::<_, Vec<_>>::new();
        for name in names_in(&layout::pins(&self.path))? {
            if let Some((id, owner)) = CandidateId::leading(&name).zip(self.owner(&name)) {
                pins.entry(id).or_default().push(owner);
            }
        }
        Ok(pins)
    }

    fn owner(&self, pin: &str) -> Option<PathBuf> {
        let owner = self.path.join(fs::read_link(layout::pins(&self.path).join(pin)).ok()?);
        // In doubt, keep.
        owner.try_exists().unwrap_or(true).then_some(owner)
    }

    /// Removes idle views, leftovers, the `released` runs, and each candidate that is not pinned, in
    /// use, or frozen within `recent`.
    pub(crate) fn gc(
        &self,
        recent: Duration,
        released: &Released,
        mode: GcMode,
    ) -> Result<Collected> {
        let dry_run = mode == GcMode::DryRun;
        let _alone = self.lock(File::lock)?;
        let remove = |path: &Path| if dry_run { Ok(()) } else { remove_tree(path) };
        let mut collected = Collected::default();

        // Whatever frees space without needing any comes first: the disk may be full.
        // A sandbox wrote these, and one that will not go must not stop the rest.
        let rights = Rights::default();
        let mut try_remove = |path: &Path| {
            let bytes = disk_usage::freed_with(path, &rights);
            let removed = remove(path).map(|()| collected.bytes += bytes);
            removed.map_err(|error| collected.failures.push(error.to_string())).is_ok()
        };
        collected.leftovers = sweep(&layout::tmp(&self.path), |path| Ok(try_remove(path)))?;
        collected.leftovers += sweep(&layout::caches(&self.path), |path| {
            Ok(is_abandoned_cache(path)? && try_remove(path))
        })?;
        collected.views = sweep(&layout::views(&self.path), |path| {
            if !dry_run {
                super::view::retire(path)?;
            }
            remove(path).map(|()| true)
        })?;
        let mut pins = self.pins()?;
        for run in &released.runs {
            // A loop may have been resumed since it was chosen.
            let Some(_idle) = FileLock::if_idle(&run.join(layout::run::JOURNAL))? else { continue };
            remove(run)?;
            collected.runs.extend(run.file_name().map(crate::text::printable));
            pins.values_mut().for_each(|owners| owners.retain(|owner| owner != run));
        }
        pins.retain(|_, owners| !owners.is_empty());
        let in_checkpoints =
            self.expire_series(released.checkpoints_after, mode, &mut collected)?;
        let mut live = HashSet::new();
        for id in self.ids()? {
            let path = layout::candidate(&self.path, id);
            let frozen = fs::metadata(&path).and_then(|status| status.modified());
            let age = frozen.cannot_at("examine", &path)?.elapsed().unwrap_or_default();
            if !pins.contains_key(&id) && age >= recent && is_idle(&path)? {
                remove(&path)?;
                remove(&layout::receipts(&self.path, &id.hex()))?;
                collected.removed.push(id);
                continue;
            }
            collected.kept += 1;
            match self.load(id) {
                Ok(candidate) => live.extend(candidate.walk().map(|entry| entry.digest)),
                // Nothing can be read through a damaged record, and a freeze restores it whole.
                Err(error) if error.kind() == ErrorKind::Corrupt => {}
                Err(error) => return Err(error),
            }
        }
        for name in names_in(&layout::pins(&self.path))? {
            if self.owner(&name).is_none() {
                remove(&layout::pins(&self.path).join(name))?;
            }
        }
        for name in names_in(&layout::stamps(&self.path))? {
            let cache = StampCache(layout::stamps(&self.path).join(name));
            if !cache.read().is_some_and(|(id, _)| layout::candidate(&self.path, id).exists()) {
                remove(&cache.0)?;
            }
        }

        collected.bytes +=
            self.sweep_packs(&layout::checkpoint_packs(&self.path), &in_checkpoints, mode)?;
        collected.bytes += self.sweep_packs(&layout::packs(&self.path), &live, mode)?;
        Ok(collected)
    }

    /// Drops the objects that are not `live` from the packs in `dir`, and counts their bytes.
    fn sweep_packs(&self, dir: &Path, live: &HashSet<Digest>, mode: GcMode) -> Result<u64> {
        let objects = Objects::load_from(dir)?;
        let mut bytes = 0;
        let mut kept = vec![Vec::new(); objects.packs.len()];
        for (digest, &extent) in &objects.extents {
            if live.contains(digest) {
                kept[extent.pack as usize].push((*digest, extent));
            } else {
                bytes += extent.length;
            }
        }
        if mode == GcMode::Remove {
            self.repack(dir, &objects, kept)?;
        }
        Ok(bytes)
    }

    /// Drops dead packs, and merges what lives in partly dead and small ones.
    fn repack(
        &self,
        dir: &Path,
        objects: &Objects,
        kept: Vec<Vec<(Digest, Extent)>>,
    ) -> Result<()> {
        let mut groups: Vec<Vec<LivePack>> = Vec::new();
        let mut room = 0;
        for ((path, rows), live) in objects.packs.iter().zip(kept) {
            let size = fs::metadata(path).cannot_at("examine", path)?.size();
            let is_whole = live.len() == *rows;
            if live.is_empty() {
                remove_tree(path)?;
            } else if !is_whole || size < FULL / 4 {
                // A pack's worth at a time, so that little free space is needed.
                if groups.is_empty() || size > room {
                    groups.push(Vec::new());
                    room = FULL;
                }
                room = room.saturating_sub(size);
                groups.last_mut().expect("just pushed").push(LivePack { path, live, is_whole });
            }
        }
        // To copy one whole pack gains nothing.
        groups.retain(|group| group.len() > 1 || !group[0].is_whole);
        for group in groups {
            let temp = TempDir::new(&layout::tmp(&self.path))?;
            let nothing = Objects::default();
            let batch = Batch::new(&temp, &nothing);
            let mut writer = batch.writer();
            for LivePack { path, live, .. } in &group {
                for (digest, extent) in live {
                    // A damaged object lands under another digest, and so goes missing.
                    if writer.add(objects.open(*extent)?, path, |_| {})?.0 != *digest {
                        StampCache::clear_all(self)?;
                    }
                }
            }
            let packs = batch.commit(dir, vec![writer])?;
            // The old packs may be the only copy that a power cut would leave.
            for path in packs.iter().map(PathBuf::as_path).chain([dir]) {
                File::open(path).and_then(|file| file.sync_all()).cannot_at("flush", path)?;
            }
            group.iter().try_for_each(|pack| remove_tree(pack.path))?;
        }
        Ok(())
    }
}

/// Offers each idle entry of a folder to `remove`, under its lock, and counts those that it took.
fn sweep(folder: &Path, mut remove: impl FnMut(&Path) -> Result<bool>) -> Result<usize> {
    let mut count = 0;
    for path in names_in(folder)?.iter().map(|name| folder.join(name)) {
        if let Some(_lock) = FileLock::if_idle(&path)? {
            count += usize::from(remove(&path)?);
        }
    }
    Ok(count)
}

/// Whether a directory's `workspace` link leads nowhere, and no sandbox has one of its caches.
fn is_abandoned_cache(dir: &Path) -> Result<bool> {
    let link = dir.join(layout::WORKSPACE_LINK);
    if !link.is_symlink() || link.try_exists().unwrap_or(true) {
        return Ok(false);
    }
    let mut caches = names_in(dir)?.into_iter().map(|name| dir.join(name));
    Ok(caches.all(|cache| cache == link || is_idle(&cache).unwrap_or(false)))
}
