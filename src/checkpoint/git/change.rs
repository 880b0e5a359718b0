//! Says in one line what happened to a repository.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{FileKind, Ownership, Repository};
use crate::Result;
use crate::checkpoint::Scope;
use crate::store::history::{Blobs, Listing, Node};
use crate::text::printable;

const DETAILS_SHOWN: usize = 6;

#[derive(Serialize)]
pub(crate) struct RepositoryChange {
    path: String,
    details: Vec<String>,
}

impl RepositoryChange {
    /// `None` if the `paths` that differ mean nothing, as after `git status`.
    pub(crate) fn of(
        blobs: &Blobs,
        scope: &Scope,
        root: &Path,
        listings: [&Listing; 2],
        paths: &[PathBuf],
    ) -> Result<Option<Self>> {
        let [old, new] = listings.map(|listing| Repository { root, listing, blobs });
        let details = match (old.exists(), new.exists()) {
            (false, true) => vec!["created".into()],
            (true, false) => vec!["deleted".into()],
            _ => details(&Ownership::of(scope, &[old, new])?, old, new, paths)?,
        };
        Ok((!details.is_empty()).then(|| Self { path: printable(root), details }))
    }
}

fn details(
    ownership: &Ownership,
    old: Repository,
    new: Repository,
    paths: &[PathBuf],
) -> Result<Vec<String>> {
    let mut details = Vec::new();
    let mut has_refs = false;
    let mut has_lost_objects = false;
    let mut has_lost_logs = false;
    for path in paths.iter().filter_map(|path| path.strip_prefix(old.root).ok()) {
        let is_new_folder = old.get(path).is_none() && new.get(path).is_some_and(Node::is_folder);
        let is_others = ownership.is_of_another_worktree(path)
            || !ownership.owns(path) && new.get(path).is_some();
        match old.kind(new, path) {
            FileKind::Ref => has_refs = true,
            FileKind::Object => has_lost_objects |= old.get(path).is_some(),
            _ if is_others || is_new_folder => {}
            FileKind::Trace => has_lost_logs |= path.starts_with("logs") && new.get(path).is_none(),
            FileKind::Lock if new.get(path).is_none() => {}
            FileKind::Index if old.stages_same(new, path)? => {}
            _ => details.push(printable(path)),
        }
    }
    if has_refs {
        details.splice(..0, moved_refs(ownership, old, new)?);
    }
    details.extend(has_lost_objects.then(|| "objects removed or repacked".into()));
    details.extend((has_lost_logs && details.is_empty()).then(|| "reflogs removed".into()));
    Ok(details)
}

fn moved_refs(ownership: &Ownership, old: Repository, new: Repository) -> Result<Vec<String>> {
    let (old, new) = (old.refs()?, new.refs()?);
    let names: BTreeSet<&PathBuf> = old.keys().chain(new.keys()).collect();
    let describe = |name: &PathBuf| {
        let what = match (old.get(name), new.get(name)) {
            (Some(_), None) if !ownership.was_dropped(name) => "deleted",
            (old, new) if old == new || ownership.is_of_another_worktree(name) => return None,
            (None, _) => "created",
            _ => "moved",
        };
        Some(match name.strip_prefix("refs/heads") {
            Ok(branch) => format!("branch {} {what}", printable(branch)),
            Err(_) => format!("{} {what}", printable(name)),
        })
    };
    Ok(names.into_iter().filter_map(describe).collect())
}

impl fmt::Display for RepositoryChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.details.split_at(self.details.len().min(DETAILS_SHOWN));
        write!(f, "{:<8}  {}: {}", "git", self.path, shown.join(", "))?;
        if rest.is_empty() { Ok(()) } else { write!(f, " and {} more", rest.len()) }
    }
}
