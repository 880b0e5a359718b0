//! File operations on the store's own folders.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::Context;
use crate::host_path::remove_tree;

/// The sorted names in one of the store's own folders. A missing folder has none.
pub(crate) fn names_in(dir: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.cannot_at("list", dir)?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names: Vec<String> = names.collect::<io::Result<_>>().cannot_at("list", dir)?;
    names.sort();
    Ok(names)
}

/// An `flock` that ends when this is dropped.
#[derive(Debug)]
pub(crate) struct FileLock(File);

impl FileLock {
    /// `how` is one of the locking methods of [`File`].
    pub(super) fn new(path: &Path, how: fn(&File) -> io::Result<()>) -> Result<Self> {
        File::open(path).and_then(|file| Self::on(file, how)).cannot_at("lock", path)
    }

    pub(crate) fn on<E>(file: File, how: fn(&File) -> Result<(), E>) -> Result<Self, E> {
        how(&file).map(|()| Self(file))
    }

    pub(super) fn if_idle(path: &Path) -> Result<Option<Self>> {
        Ok(lock_if_idle(path)?.map(Self))
    }

    pub(crate) fn file(&self) -> &File {
        &self.0
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread forked may share the descriptor.
        _ = self.0.unlock();
    }
}

/// An exclusive lock on `path`, unless it is in use or gone.
pub(crate) fn lock_if_idle(path: &Path) -> Result<Option<File>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.cannot_at("open", path)?,
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => locked.map(|()| Some(file)).cannot_at("lock", path),
    }
}

/// Whether nothing holds a lock on `path`, which exists.
pub(super) fn is_idle(path: &Path) -> Result<bool> {
    Ok(FileLock::if_idle(path)?.is_some())
}

/// Writes into a part of `file` that is still empty, and leaves holes for blocks of zeros. The
/// caller sets the length if the file may end in one.
pub(crate) fn write_sparse(file: &File, data: &[u8], offset: u64) -> io::Result<()> {
    const ZEROS: [u8; 4096] = [0; 4096];
    let mut start = 0;
    for (index, block) in data.chunks_exact(ZEROS.len()).enumerate() {
        if block == ZEROS {
            file.write_all_at(&data[start..index * ZEROS.len()], offset + start as u64)?;
            start = (index + 1) * ZEROS.len();
        }
    }
    file.write_all_at(&data[start..], offset + start as u64)
}

/// A private folder that is removed when dropped.
#[derive(Debug)]
pub(crate) struct TempDir {
    path: PathBuf,
    /// On the folder above `path`, so that `path` itself may be renamed or given any mode.
    _lock: FileLock,
}

impl TempDir {
    /// The path of the one whose entry in the store's `tmp` is `outer`.
    pub(crate) fn inside(outer: &Path) -> PathBuf {
        outer.join("d")
    }

    pub(super) fn new(parent: &Path) -> Result<Self> {
        let create = || {
            let outer = tempfile::Builder::new().prefix("").rand_bytes(10).tempdir_in(parent)?;
            let lock = FileLock::on(File::open(outer.path())?, File::lock)?;
            fs::DirBuilder::new().mode(0o700).create(Self::inside(outer.path()))?;
            io::Result::Ok(Self { path: Self::inside(&outer.keep()), _lock: lock })
        };
        create().cannot_at("create a folder in", parent)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// A name that no other temporary folder has.
    pub(crate) fn name(&self) -> String {
        self.outer().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn outer(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(self.outer()) {
            tracing::debug!(%error, "left for gc");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_when_dropped_though_a_copy_of_its_descriptor_lives() {
        let temp = tempfile::tempdir().unwrap();
        let lock = FileLock::new(temp.path(), File::lock_shared).unwrap();
        let _inherited = lock.file().try_clone().unwrap();
        assert!(lock_if_idle(temp.path()).unwrap().is_none());
        drop(lock);
        assert!(lock_if_idle(temp.path()).unwrap().is_some());
    }
}
