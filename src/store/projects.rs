//! The folders in `caches/`, each of which belongs to one workspace.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::tree::bytes;
use super::{CACHES, Store};
use crate::Result;
use crate::error::Context;

/// In each folder, a symlink to its workspace. `gc` removes the folder once that leads nowhere.
pub(super) const WORKSPACE: &str = "workspace";

/// Where a project's own package caches are. It exists once the project has had a network grant.
pub(crate) fn cache_folder(store: &Path, workspace: &Path) -> PathBuf {
    store.join(CACHES).join(hex::encode(Sha256::digest(bytes(workspace))))
}

/// Where the record of a project's first run is.
pub(crate) fn first_run_folder(store: &Path, workspace: &Path) -> PathBuf {
    cache_folder(store, workspace).with_extension("first-run")
}

impl Store {
    pub(crate) fn make_project_folder(&self, folder: &Path, workspace: &Path) -> Result<()> {
        fs::create_dir_all(folder).cannot_at("create", folder)?;
        // It may exist already.
        _ = std::os::unix::fs::symlink(workspace, folder.join(WORKSPACE));
        Ok(())
    }
}
