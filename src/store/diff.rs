//! What differs between two trees.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

use super::Candidate;
use super::tree::{self, Entry};
use crate::text::printable;

/// How a path differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// Only the new tree has it.
    Added,
    /// Only the old tree has it.
    Removed,
    /// A file's bytes or a link's target differ.
    Modified,
    /// Only the mode differs: in a candidate, the exec bit.
    Mode,
    /// A file, folder or link became another of the three.
    Replaced,
    /// Only the owner or the group differs. A candidate has neither.
    Owner,
}

/// One path that differs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The path, from the root of the tree.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// How it differs.
    pub kind: ChangeKind,
}

/// Every path that differs, folders included, in the order of their names.
pub fn diff(old: &Candidate, new: &Candidate) -> Vec<Change> {
    between(old.entries(), new.entries())
}

pub(super) fn between(old: &[Entry], new: &[Entry]) -> Vec<Change> {
    let change = |(old, new): (Option<&Entry>, Option<&Entry>)| {
        let kind = match (old, new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            (Some(a), Some(b)) if a.kind == b.kind => ChangeKind::Modified,
            (Some(a), Some(b)) if !(a.kind.is_file() && b.kind.is_file()) => ChangeKind::Replaced,
            (Some(a), Some(b)) if a.digest == b.digest => ChangeKind::Mode,
            _ => ChangeKind::Modified,
        };
        Some(Change { path: old.or(new)?.path.clone(), kind })
    };
    unequal(old, new).filter_map(change).collect()
}

/// The old and the new entry of each path that differs.
pub(super) fn unequal<'a>(
    old: &'a [Entry],
    new: &'a [Entry],
) -> impl Iterator<Item = (Option<&'a Entry>, Option<&'a Entry>)> {
    let pairs = tree::align(old, new).map(|(i, j)| (i.map(|i| &old[i]), j.map(|j| &new[j])));
    pairs.filter(|(old, new)| old != new)
}

fn as_text<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_str().map_or_else(|| printable(path), str::to_owned))
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = match self.kind {
            ChangeKind::Added => "added",
            ChangeKind::Removed => "removed",
            ChangeKind::Modified => "modified",
            ChangeKind::Mode => "mode",
            ChangeKind::Replaced => "replaced",
            ChangeKind::Owner => "owner",
        };
        write!(f, "{word:<8}  {}", printable(&self.path))
    }
}
