//! Tells git's files from the project's, and from each other, by their paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::checkpoint::Scope;
use crate::policy::guards::placeholder;
use crate::store::history::Listing;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FileKind {
    /// Named by its content, so it is never wrong to have it.
    Object,
    /// A loose ref, or `packed-refs`.
    Ref,
    Index,
    /// A reflog, a cache or a note of git's last command. Any version will do.
    Trace,
    Lock,
    Other,
}

impl FileKind {
    /// `path` starts at the repository.
    pub(crate) fn of(path: &Path, is_folder: bool) -> Self {
        const TRACES: [&str; 10] = [
            "logs",
            "objects/info",
            "objects/pack/multi-pack-index",
            "info/refs",
            "AUTO_MERGE",
            "COMMIT_EDITMSG",
            "FETCH_HEAD",
            "ORIG_HEAD",
            "REBASE_HEAD",
            "gc.log",
        ];
        let own: PathBuf = match path.strip_prefix("worktrees") {
            Ok(rest) => rest.iter().skip(1).collect(),
            Err(_) => path.to_owned(),
        };
        let is_in = |names: &[&str]| names.iter().any(|name| own.starts_with(name));
        if path.extension().is_some_and(|extension| extension == "lock") {
            Self::Lock
        } else if is_in(&["logs/refs/stash", "objects/info/alternates"]) {
            Self::Other
        } else if is_in(&TRACES) || is_folder && is_in(&["refs"]) {
            Self::Trace
        } else if is_in(&["objects", "lfs/objects"])
            || own.as_os_str().as_encoded_bytes().starts_with(b"sharedindex.")
        {
            Self::Object
        } else if path.starts_with("refs") || path == "packed-refs" {
            Self::Ref
        } else if own == Path::new("index") {
            Self::Index
        } else {
            Self::Other
        }
    }
}

/// Whether a path of a listing lies in a git folder.
pub(crate) fn is_internal(path: &Path) -> bool {
    path.is_absolute() || path.iter().any(|part| part == ".git")
}

/// Whether a file is one that the guards put in a git folder while a sandbox runs.
pub(crate) fn is_placeholder(path: &Path, digest: &[u8; 32]) -> bool {
    let names = ["commondir", "config.worktree", "objects/info/alternates", ".git"];
    let content = names.into_iter().find(|name| path.ends_with(name)).and_then(placeholder);
    content.is_some_and(|content| Sha256::digest(content)[..] == digest[..])
        && path.parent().is_some_and(is_internal)
}

/// Parts `paths` into the project's, and those of each repository that any of the listings has.
pub(crate) fn split(
    scope: &Scope,
    listings: &[&Listing],
    paths: BTreeSet<PathBuf>,
) -> (Vec<PathBuf>, BTreeMap<PathBuf, Vec<PathBuf>>) {
    let is_root = |path: &&Path| {
        let mut directories = listings.iter().filter_map(|listing| listing.directories.get(*path));
        scope.repository.as_deref() == Some(path)
            || directories.any(|directory| {
                let has = |name: &str| directory.entry(name.as_ref()).is_some();
                path.ends_with(".git") || has("HEAD") && has("objects")
            })
    };
    let mut files = Vec::new();
    let mut repositories = BTreeMap::<_, Vec<_>>::new();
    for path in paths {
        match path.ancestors().take_while(|above| is_internal(above)).find(is_root) {
            Some(root) => repositories.entry(root.to_owned()).or_default().push(path),
            None => files.push(path),
        }
    }
    (files, repositories)
}
