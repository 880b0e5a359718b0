//! Keeps the store's record of the worktrees and clones that runs made.

use std::fs;

use crate::Result;
use crate::error::Context;
use crate::policy::Scope;
use crate::policy::guards::unadopted::{NewRecord, UnadoptedRecord};
use crate::store::{Store, layout};

/// A record that cannot be read names none, so that all are protected.
pub(in crate::sandbox) fn read(scope: &Scope) -> UnadoptedRecord {
    let read = |store| fs::read(layout::unadopted(store, &scope.workspace)).ok();
    let bytes = scope.stores.first().and_then(|store| read(store));
    bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

pub(super) fn write(NewRecord { store, workspace, record }: &NewRecord) -> Result<()> {
    let path = layout::unadopted(store, workspace);
    let folder = path.parent().unwrap_or(&path);
    Store::open(store)?.create_for_workspace(folder, workspace)?;
    let draft = tempfile::NamedTempFile::new_in(folder).cannot_at("write", &path)?;
    serde_json::to_writer(&draft, record).cannot_at("write", &path)?;
    draft.persist(&path).map(drop).cannot_at("write", &path)
}
