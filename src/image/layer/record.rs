//! A layer in the store, and the two ways to find it.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Context;
use crate::image::files::{read_record, share};
use crate::store::layout::layer::{RECORD, ROOT};
use crate::store::{FileLock, Store, layout};

/// An uncompressed tar. Its digest is what OCI calls a diff ID.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::image) struct Tar {
    pub(in crate::image) digest: String,
    pub(in crate::image) size: u64,
}

/// What an image records of each directory that it mounts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::image) struct Mounted {
    /// Its name in the store, which is a hash of all that decides its content.
    pub(in crate::image) key: String,
    pub(super) entries: u64,
}

/// What is kept beside a layer's tree.
#[derive(Debug, Serialize, Deserialize)]
pub(in crate::image) struct Record {
    pub(super) version: u32,
    /// What it was unpacked from, unless it is only other layers made one.
    pub(in crate::image) tar: Option<Tar>,
    /// Of the files in that tar.
    pub(in crate::image) bytes: u64,
    pub(super) entries: u64,
    /// Whether it takes the place of all the layers below.
    pub(super) is_whole: bool,
}

/// A stored layer, which `gc` spares while this value lives.
pub(in crate::image) struct Layer {
    pub(super) key: String,
    pub(in crate::image) record: Record,
    _lock: FileLock,
}

impl Mounted {
    pub(in crate::image) fn directory(&self, store: &Store) -> PathBuf {
        layout::layer(store.path(), &self.key).join(ROOT)
    }
}

impl Layer {
    pub(super) fn by_key(store: &Store, key: &str) -> Result<Option<Self>> {
        let folder = layout::layer(store.path(), key);
        let Some(lock) = share(&folder)? else { return Ok(None) };
        Ok(Some(Self { key: key.into(), record: read_record(&folder.join(RECORD))?, _lock: lock }))
    }

    /// An alias is a name that is known before the layer is fetched.
    pub(super) fn by_alias(store: &Store, alias: &str) -> Result<Option<Self>> {
        let target = fs::read_link(layout::layer_aliases(store.path()).join(alias)).ok();
        match target.as_deref().and_then(|target| target.file_name()?.to_str()) {
            Some(key) => Self::by_key(store, key),
            None => Ok(None),
        }
    }

    pub(super) fn add_alias(&self, store: &Store, alias: &str) -> Result<()> {
        let folder = layout::layer_aliases(store.path());
        let path = folder.join(alias);
        fs::create_dir_all(&folder).cannot_at("create", &folder)?;
        // One that is there already leads to a layer that is gone, or to one as good.
        _ = fs::remove_file(&path);
        match std::os::unix::fs::symlink(format!("../{}", self.key), &path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
            made => made.cannot_at("create", &path),
        }
    }
}
