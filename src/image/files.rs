//! The records and the locked directories that layers and images are made of.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::store::{FileLock, Store, check_version, corrupt};
use crate::text::printable;
use crate::{Error, Result};

/// Keeps a directory from being removed, unless it is gone already.
pub(super) fn share(folder: &Path) -> Result<Option<FileLock>> {
    let file = match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.cannot_at("open", folder)?,
    };
    let lock = FileLock::on(file, File::lock_shared).cannot_at("lock", folder)?;
    let locked = lock.file().metadata().cannot_at("lock", folder)?;
    // It may have been removed while the lock was awaited.
    Ok(fs::metadata(folder).is_ok_and(|now| now.ino() == locked.ino()).then_some(lock))
}

/// Renames a finished directory into place, and gives what `open` then finds there.
pub(super) fn install<T>(
    draft: &Path,
    folder: &Path,
    open: impl Fn() -> Result<Option<T>>,
) -> Result<T> {
    // So that it is never in place and idle, which `gc` would take for unused.
    let _in_use = share(draft)?;
    let parent = folder.parent().expect("it lies in the store");
    fs::create_dir_all(parent).cannot_at("create", parent)?;
    for _ in 0..3 {
        match fs::rename(draft, folder) {
            // Another process finished the same thing first, which is as good unless it is going.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            moved => moved.cannot_at("create", folder)?,
        }
        if let Some(found) = open()? {
            return Ok(found);
        }
    }
    Err(Error::failed(format!("cannot create {}: it keeps being removed", printable(folder))))
}

/// Reads a JSON document that has a `version`.
pub(super) fn read_record<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = fs::read(path).cannot_at("read", path)?;
    let damaged = |cause: serde_json::Error| {
        corrupt(format!("{} is damaged: {cause}", printable(path)))
            .with_help("remove the image with `coldroom image rm`, and pull or build it again")
    };
    check_version(serde_json::from_slice::<Versioned>(&json).map_err(damaged)?.version, path)?;
    serde_json::from_slice(&json).map_err(damaged)
}

/// For a directory that is not in place yet.
pub(super) fn write_record(path: &Path, record: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::json!(record).to_string()).cannot_at("write", path)
}

/// For a directory that is in place: the record appears whole or not at all.
pub(super) fn replace_record(store: &Store, path: &Path, record: &impl Serialize) -> Result<()> {
    let temp = store.temp_dir()?;
    let draft = temp.path().join("record");
    write_record(&draft, record)?;
    fs::rename(&draft, path).cannot_at("write", path)
}
