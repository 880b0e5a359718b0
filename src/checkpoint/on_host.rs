//! The changed files that the user's tools will run on the host, unasked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::scope::shown;
use super::{Changes, Scope};
use crate::policy::guards::{Record, runs_unasked};
use crate::store::history::{Blobs, Content, Listing};

const MOST_NAMED: usize = 20;

/// Each path, with the occasions on which it runs.
#[derive(Default)]
pub(crate) struct RunsOnHost(BTreeMap<PathBuf, Vec<&'static str>>);

impl RunsOnHost {
    pub(crate) fn among(
        changes: &Changes,
        blobs: &Blobs,
        scope: &Scope,
        listings: [&Listing; 2],
    ) -> Self {
        let files =
            changes.paths.iter().filter(|it| it.new.as_ref().is_some_and(|it| !it.is_folder()));
        let changed = files.map(|pair| pair.path.as_path()).collect();
        let records = listings.map(|listing| Checkpoint { listing, blobs });
        let mut found = Self::default();
        for (path, occasion) in runs_unasked(&scope.workspace, records.each_ref(), &changed) {
            found.0.entry(path).or_default().push(occasion);
        }
        found
    }

    /// What to say beside a path.
    pub(crate) fn mark(&self, path: &Path) -> Option<String> {
        Some(format!("can run on the host {}", self.0.get(path)?.join(", and ")))
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let warning = |path: &PathBuf| {
            Some(format!("{} changed, and {}: read it first", shown(path), self.mark(path)?))
        };
        let mut warnings: Vec<_> = self.0.keys().take(MOST_NAMED).filter_map(warning).collect();
        if self.0.len() > MOST_NAMED {
            let more = self.0.len() - MOST_NAMED;
            warnings
                .push(format!("{more} more can run on the host: `coldroom changes` marks them"));
        }
        warnings
    }

    pub(crate) fn json(&self) -> Value {
        self.0.iter().map(|(path, when)| json!({"path": shown(path), "when": when})).collect()
    }
}

struct Checkpoint<'a> {
    listing: &'a Listing,
    blobs: &'a Blobs,
}

impl Record for Checkpoint<'_> {
    fn children(&self, path: &Path) -> Vec<PathBuf> {
        self.listing.children(path)
    }

    fn link_target(&self, path: &Path) -> Option<&Path> {
        match &self.listing.get(path)?.content {
            Content::Link(target) => Some(target),
            _ => None,
        }
    }

    fn is_executable(&self, path: &Path) -> bool {
        self.listing.get(path).is_some_and(|node| node.digest().is_some() && node.mode & 0o100 != 0)
    }

    fn read(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        self.blobs.read(self.listing.get(path)?, path, limit).ok()?
    }
}
