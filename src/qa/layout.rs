//! A candidate's files on disk, with those that its build added, and where its scratch folders go.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::Result;
use crate::error::Context;
use crate::policy::RunSpec;
use crate::policy::host::ResolvedPath;
use crate::store::{Candidate, Rehash, View};

pub(super) struct Layout {
    /// The real path at which the candidate appears.
    pub(super) workspace: PathBuf,
    /// The candidate, and then what the build added.
    pub(super) trees: Vec<FrozenTree>,
    pub(super) scratch: Vec<Scratch>,
    /// The folder that holds the build's scratch folders, once there has been a build.
    pub(super) build_folder: Option<PathBuf>,
}

pub(super) struct Scratch {
    pub(super) path: PathBuf,
    /// The outermost entries of the candidate in it. They are there because they are protected.
    pub(super) protected: Vec<PathBuf>,
    /// Whether it is a mount point, which no tool can remove and make again, as nyc does. It need
    /// not be one where the tree is writable, and nothing lies in it or guards it.
    pub(super) is_mounted: bool,
}

pub(super) struct FrozenTree {
    pub(super) candidate: Candidate,
    pub(super) view: View,
    /// The hash that was taken in laying the view out, which serves the first command after it.
    unused_hash: Mutex<Option<Rehash>>,
}

impl Layout {
    pub(super) fn new(candidate: &Candidate, spec: &RunSpec) -> Result<Self> {
        let RunSpec { workspace, policy, .. } = spec;
        let workspace = ResolvedPath::of(workspace).cannot_at("find", workspace)?.real;
        let selection = policy.selection()?;
        let selector = selection.at(&workspace);
        let is_all_writable = policy.overlay == Some(true) && policy.build.is_none();
        let mut scratch = Vec::new();
        for path in candidate.scratch_folders(&selector)? {
            let mut protected: Vec<PathBuf> =
                candidate.entries_in(&path).map(|entry| entry.path.clone()).collect();
            protected.retain(|path| selector.is_protected(path));
            protected.dedup_by(|inner, outer| inner.starts_with(outer));
            let is_mounted = !is_all_writable
                || candidate.kind_at(&path).is_some()
                || selector.is_protected(&path);
            scratch.push(Scratch { path, protected, is_mounted });
        }
        let trees = vec![FrozenTree::new(candidate.clone())?];
        Ok(Self { workspace, trees, scratch, build_folder: None })
    }

    pub(super) fn candidate(&self) -> &FrozenTree {
        &self.trees[0]
    }
}

impl FrozenTree {
    pub(super) fn new(candidate: Candidate) -> Result<Self> {
        let (view, hash) = candidate.checked_view()?;
        Ok(Self { candidate, view, unused_hash: Mutex::new(Some(hash)) })
    }

    pub(super) fn hash(&self) -> Result<Rehash> {
        let unused = self.unused_hash.lock().ok().and_then(|mut hash| hash.take());
        unused.map_or_else(|| self.view.rehash(), Ok)
    }
}
