//! Which of the user's caches a project sees with no network grant.
//!
//! A marker file such as `package.json` decides that, and a Developer can make one. So the answer is
//! recorded before the project's first sandbox starts, and stands from then on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Context;
use crate::policy::Version;
use crate::policy::caches::Cache;
use crate::sandbox::Purpose;
use crate::store::{Store, layout};

#[derive(Serialize, Deserialize)]
pub(super) struct FirstRun {
    version: Version,
    /// When the workspace's directory was made. A new one at the same path is a new project.
    born: Option<Duration>,
    caches: BTreeSet<String>,
}

impl FirstRun {
    pub(super) fn of(
        store: &Path,
        workspace: &Path,
        caches: &BTreeMap<String, Cache>,
        purpose: Purpose,
    ) -> Result<Self> {
        if let Some(recorded) = Self::read(store, workspace)? {
            return Ok(recorded);
        }
        let first_run = Self::settle(store, workspace, caches)?;
        if purpose == Purpose::Run {
            first_run.write(store, workspace)?;
        }
        Ok(first_run)
    }

    pub(super) fn has(&self, cache: &str) -> bool {
        self.caches.contains(cache)
    }

    fn read(store: &Path, workspace: &Path) -> Result<Option<Self>> {
        let path = layout::first_run(store, workspace);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.cannot_at("read", &path)?,
        };
        let recorded: Self = serde_json::from_slice(&bytes).cannot_at("read", &path)?;
        Ok((recorded.born == birth_of(workspace)).then_some(recorded))
    }

    fn settle(store: &Path, workspace: &Path, caches: &BTreeMap<String, Cache>) -> Result<Self> {
        // A sandbox of a project that holds this one could have made a marker here too.
        let mut trusted_until = (i64::MAX, 0);
        // The user vouches for the markers by removing the record.
        let was_reset = layout::first_run_directory(store, workspace).is_dir()
            && !layout::first_run(store, workspace).exists();
        for outer in workspace.ancestors().skip(1).filter(|_| !was_reset) {
            if Self::read(store, outer)?.is_some() {
                let path = layout::first_run(store, outer);
                let record = path.metadata().cannot_at("read", &path)?;
                trusted_until = trusted_until.min((record.mtime(), record.mtime_nsec()));
            }
        }
        let is_trusted = |marker: &PathBuf| {
            let status = workspace.join(marker).symlink_metadata();
            status.is_ok_and(|status| (status.ctime(), status.ctime_nsec()) <= trusted_until)
        };
        let marked = caches.iter().filter(|(_, cache)| cache.markers.iter().any(is_trusted));
        let caches = marked.map(|(name, _)| name.clone()).collect();
        Ok(Self { version: Version, born: birth_of(workspace), caches })
    }

    fn write(&self, store: &Path, workspace: &Path) -> Result<()> {
        let folder = layout::first_run_directory(store, workspace);
        Store::open(store)?.create_for_workspace(&folder, workspace)?;
        let path = layout::first_run(store, workspace);
        let draft = tempfile::NamedTempFile::new_in(&folder).cannot_at("write", &path)?;
        serde_json::to_writer(&draft, self).cannot_at("write", &path)?;
        draft.persist(&path).map(drop).cannot_at("write", &path)
    }
}

fn birth_of(workspace: &Path) -> Option<Duration> {
    workspace.metadata().ok()?.created().ok()?.duration_since(UNIX_EPOCH).ok()
}
