//! The worktrees and clones that runs made, and that the host has not used since.
//!
//! A mount point cannot be removed, so these are left unguarded, as they were in the run that made
//! them, and a change in them is reported. Once anything outside a run changes one, if only by
//! `git status`, the user has adopted it, and it is protected like any other.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::repository::{FILES, is_repository, pointed_at};
use super::scan::{Stamp, stamp_of};
use super::walk::Found;
use crate::policy::{Scope, Version};

/// The stamps of a `.git` or a git folder, and of what steers git in it.
type Fingerprint = Vec<Option<Stamp>>;

/// It lies in the store, where no command can add a repository of the user's to it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UnadoptedRecord {
    version: Version,
    repositories: BTreeSet<Fingerprint>,
}

/// A record that differs from the one in `store`.
pub(crate) struct NewRecord {
    pub(crate) store: PathBuf,
    pub(crate) workspace: PathBuf,
    pub(crate) record: UnadoptedRecord,
}

#[derive(Debug, Clone)]
pub(super) struct Unadopted {
    store: PathBuf,
    workspace: PathBuf,
    recorded: BTreeSet<Fingerprint>,
    unguarded: BTreeSet<PathBuf>,
    unguarded_inodes: BTreeSet<u64>,
    guarded: BTreeSet<PathBuf>,
}

impl Unadopted {
    /// Without a store there are none.
    pub(super) fn find(scope: &Scope, found: &Found, record: &UnadoptedRecord) -> Option<Self> {
        let store = scope.stores.first()?.clone();
        let workspace = scope.workspace.clone();
        let recorded = record.repositories.clone();
        let mut unguarded = BTreeSet::new();
        let mut guarded = BTreeSet::new();
        // This order puts a repository before its submodules.
        for path in paths(found) {
            let is_untouched = !recorded.is_empty()
                && fingerprint(path).is_some_and(|print| recorded.contains(&print));
            if is_untouched && stands_alone(path, &workspace, &unguarded) {
                unguarded.insert(path.clone());
            } else {
                guarded.insert(path.clone());
            }
        }
        let files = unguarded.iter().flat_map(|path| path.symlink_metadata());
        let unguarded_inodes = files.map(|file| file.ino()).collect();
        Some(Self { store, workspace, recorded, unguarded, unguarded_inodes, guarded })
    }

    pub(super) fn paths(&self) -> &BTreeSet<PathBuf> {
        &self.unguarded
    }

    /// Those that are there after a run which began at the second `start`, if they differ.
    pub(super) fn record(&self, found: &Found, start: i64) -> Option<NewRecord> {
        let is_unadopted = |path: &&PathBuf| {
            let Ok(file) = path.symlink_metadata() else { return false };
            // A repository that the host has moved here is new to the workspace, but older.
            let born = file.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
            let is_new = born.is_some_and(|born| born.as_secs().cast_signed() >= start);
            !self.guarded.contains(*path) && (is_new || self.unguarded_inodes.contains(&file.ino()))
        };
        let unadopted = paths(found).into_iter().filter(is_unadopted);
        let repositories = unadopted.filter_map(|path| fingerprint(path)).collect();
        (repositories != self.recorded).then(|| NewRecord {
            store: self.store.clone(),
            workspace: self.workspace.clone(),
            record: UnadoptedRecord { version: Version, repositories },
        })
    }
}

fn paths(found: &Found) -> BTreeSet<&PathBuf> {
    found.entries.iter().chain(&found.git_folders).collect()
}

/// Gives nothing if a symlink is among them, since a change behind that would not be reported.
fn fingerprint(path: &Path) -> Option<Fingerprint> {
    let within = FILES.iter().chain(&["hooks"]).map(|name| path.join(name));
    let files: Vec<PathBuf> = [path.to_owned()].into_iter().chain(within).collect();
    let is_plain = !files.iter().any(|file| file.is_symlink());
    is_plain.then(|| files.iter().map(|file| stamp_of(file)).collect())
}

/// Whether a path is neither the project's own repository, nor a part of something of the user's.
fn stands_alone(path: &Path, workspace: &Path, unguarded: &BTreeSet<PathBuf>) -> bool {
    let Some(parent) = path.parent() else { return false };
    if parent.ends_with("worktrees") && !path.ends_with(".git") {
        let entry = pointed_at(&path.join("gitdir"), "");
        return entry
            .is_ok_and(|to| to.is_none_or(|to| !to.exists || to.real.starts_with(workspace)));
    }
    let holder = parent.ancestors().find(|above| above.ends_with(".git") || is_repository(above));
    parent != workspace && holder.is_none_or(|holder| unguarded.contains(holder))
}
