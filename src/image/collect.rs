//! Removes images, and the layers that no image has.
//!
//! A layer is safe while an image's record names it or a process holds its lock. Whoever writes such
//! a record holds the layer's lock, and shares the lock that a sweep takes alone.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::files::read_record;
use super::layer::KEY_DIGITS;
use super::stored::{StackRecord, stack_files};
use super::{digests_in, names};
use crate::error::Context;
use crate::host_path::{Rights, disk_usage};
use crate::store::layout::image::{KEPT, PIN};
use crate::store::{FileLock, GcMode, Store, layout, lock_if_idle, names_in, remove_tree};
use crate::{Error, Result};

/// What [`collect`] removed, or would remove.
#[derive(Default)]
pub(crate) struct Collected {
    /// Their digests.
    pub(crate) images: Vec<String>,
    pub(crate) layers: usize,
    /// What those layers took of the disk.
    pub(crate) bytes: u64,
    /// Why something could not be removed.
    pub(crate) failures: Vec<String>,
}

/// Removes each idle intermediate image that nothing keeps and that was not used within `recent`,
/// and then the unused layers. The directories in `released` count as gone.
pub(crate) fn collect(
    store: &Store,
    recent: Duration,
    released: &[PathBuf],
    mode: GcMode,
) -> Result<Collected> {
    let mut collected = Collected::default();
    for digest in digests_in(&layout::images(store.path()))? {
        if remove_if_unwanted(store, &digest, recent, released, mode)? {
            collected.images.push(digest);
        }
    }
    if mode == GcMode::Remove {
        forget_steps(store)?;
    }
    sweep_layers(store, mode, &mut collected)?;
    Ok(collected)
}

/// Does for one image what [`collect`] would, whatever its age.
pub(crate) fn discard(store: &Store, digest: &str) -> Result<()> {
    discard_all(store, &[digest.to_owned()])
}

pub(crate) fn discard_all(store: &Store, digests: &[String]) -> Result<()> {
    let mut has_removed = false;
    for digest in digests {
        has_removed |= remove_if_unwanted(store, digest, Duration::ZERO, &[], GcMode::Remove)?;
    }
    if has_removed { remove_unused_layers(store) } else { Ok(()) }
}

fn remove_if_unwanted(
    store: &Store,
    digest: &str,
    recent: Duration,
    released: &[PathBuf],
    mode: GcMode,
) -> Result<bool> {
    let folder = layout::image(store.path(), digest);
    if folder.join(KEPT).exists() {
        return Ok(false);
    }
    // The marks count under the lock, since whoever keeps an image does so while using it.
    let Some(lock) = lock_idle(&folder)? else { return Ok(false) };
    let used = lock.file().metadata().and_then(|status| status.modified());
    let is_recent = used.cannot_at("examine", &folder)?.elapsed().unwrap_or_default() < recent;
    if is_recent || folder.join(KEPT).exists() || is_pinned(store, &folder, released)? {
        return Ok(false);
    }
    if mode == GcMode::Remove {
        remove_tree(set_aside(store, &folder)?)?;
    }
    Ok(true)
}

/// Removes an image in all its forms, with its names and the layers that only it had.
pub(super) fn remove(store: &Store, digest: &str) -> Result<()> {
    let mut locked = Vec::new();
    for folder in [layout::image, layout::legacy_image].map(|form| form(store.path(), digest)) {
        match lock_idle(&folder)? {
            Some(lock) => locked.push((folder, lock)),
            None if !folder.exists() => {}
            None => {
                return Err(Error::refused(format!("the image {digest} is in use"))
                    .with_help("stop the sandboxes that run in it"));
            }
        }
    }
    locked.into_iter().try_for_each(|(folder, _lock)| remove_tree(set_aside(store, &folder)?))?;
    names::forget(store, digest)?;
    remove_unused_layers(store)
}

fn remove_unused_layers(store: &Store) -> Result<()> {
    let mut collected = Collected::default();
    sweep_layers(store, GcMode::Remove, &mut collected)?;
    collected.failures.iter().for_each(|failure| tracing::warn!("{failure}"));
    Ok(())
}

/// Removes the copy that release 0.1.0 unpacked, unless a sandbox runs in it.
pub(super) fn remove_legacy(store: &Store, digest: &str) -> Result<()> {
    let folder = layout::legacy_image(store.path(), digest);
    let Some(_lock) = lock_idle(&folder)? else { return Ok(()) };
    remove_tree(set_aside(store, &folder)?)
}

pub(super) fn lock_layers(store: &Store, how: fn(&File) -> io::Result<()>) -> Result<FileLock> {
    let folder = layout::layers(store.path());
    let file = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
    file.and_then(|file| FileLock::on(file, how)).cannot_at("lock", &folder)
}

fn sweep_layers(store: &Store, mode: GcMode, collected: &mut Collected) -> Result<()> {
    if !layout::layers(store.path()).exists() {
        return Ok(());
    }
    let alone = lock_layers(store, File::lock)?;
    let used = match used_layers(store, &collected.images, mode) {
        Ok(used) => used,
        // In doubt, keep.
        Err(error) => {
            collected.failures.push(format!("no layer was removed: {error}"));
            return Ok(());
        }
    };
    let mut discarded = Vec::new();
    for key in names_in(&layout::layers(store.path()))? {
        if key.len() != KEY_DIGITS || used.contains(&key) {
            continue;
        }
        let folder = layout::layer(store.path(), &key);
        let Some(_lock) = lock_idle(&folder)? else { continue };
        collected.layers += 1;
        discarded.push(if mode == GcMode::Remove { set_aside(store, &folder)? } else { folder });
    }
    let aliases = layout::layer_aliases(store.path());
    for alias in names_in(&aliases)?.iter().map(|name| aliases.join(name)) {
        if mode == GcMode::Remove && !alias.exists() {
            remove_tree(alias)?;
        }
    }
    // Removing files is the slow part, and no pull or snapshot need wait for it.
    drop(alone);
    let rights = Rights::default();
    for path in discarded {
        collected.bytes += disk_usage::freed_with(&path, &rights);
        if mode == GcMode::DryRun {
            continue;
        }
        // Another `gc` may be at it already.
        let Some(_lock) = lock_idle(&path)? else { continue };
        collected.failures.extend(remove_tree(&path).err().map(|error| error.to_string()));
    }
    Ok(())
}

fn used_layers(store: &Store, removed: &[String], mode: GcMode) -> Result<HashSet<String>> {
    let mut used = HashSet::new();
    for digest in digests_in(&layout::images(store.path()))? {
        // One that was really removed may have been made again since.
        if mode == GcMode::DryRun && removed.binary_search(&digest).is_ok() {
            continue;
        }
        for file in stack_files(&layout::image(store.path(), &digest))? {
            match read_record::<StackRecord>(&file) {
                Err(_) if file.try_exists().is_ok_and(|exists| !exists) => {}
                stack => used.extend(stack?.layers.into_iter().map(|layer| layer.key)),
            }
        }
    }
    Ok(used)
}

fn is_pinned(store: &Store, image: &Path, released: &[PathBuf]) -> Result<bool> {
    let pins = names_in(image)?.into_iter().filter(|name| name.starts_with(PIN));
    let mut owners = pins.flat_map(|pin| fs::read_link(image.join(pin)));
    Ok(owners.any(|owner| {
        let owner = store.path().join(owner);
        owner.try_exists().unwrap_or(true) && !released.contains(&owner)
    }))
}

/// Drops the entries of the build cache whose images are gone.
fn forget_steps(store: &Store) -> Result<()> {
    #[derive(Deserialize)]
    struct Step {
        digest: String,
    }
    let steps = layout::image_steps(store.path());
    for path in names_in(&steps)?.iter().map(|name| steps.join(name)) {
        let is_gone = |step: Step| !layout::image(store.path(), &step.digest).exists();
        if read_record(&path).is_ok_and(is_gone) {
            remove_tree(&path)?;
        }
    }
    Ok(())
}

/// An exclusive lock on the directory that is at `folder` now, unless it is in use or gone.
fn lock_idle(folder: &Path) -> Result<Option<FileLock>> {
    let Some(file) = lock_if_idle(folder)? else { return Ok(None) };
    let lock = FileLock::on(file, File::lock).cannot_at("lock", folder)?;
    let locked = lock.file().metadata().cannot_at("lock", folder)?;
    Ok(fs::metadata(folder).is_ok_and(|now| now.ino() == locked.ino()).then_some(lock))
}

/// Moves a directory to where `gc` finds it after a kill. This needs no free space to speak of.
fn set_aside(store: &Store, folder: &Path) -> Result<PathBuf> {
    let path = layout::discarded(store.path());
    fs::rename(folder, &path).cannot_at("remove", folder).map(|()| path)
}
