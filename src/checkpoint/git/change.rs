//! Says in one line what happened to a repository.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{FileKind, Ownership, Repository, STASH, STASH_LOG, Stash};
use crate::Result;
use crate::checkpoint::Scope;
use crate::checkpoint::lasting::{Lasting, ref_change};
use crate::store::history::{Blobs, Listing, Node};
use crate::text::printable;

const DETAILS_SHOWN: usize = 6;

#[derive(Serialize)]
pub(crate) struct RepositoryChange {
    path: String,
    details: Vec<String>,
}

impl RepositoryChange {
    /// `None` if the `paths` that differ mean nothing, as after `git status`. The refs that an undo
    /// leaves go to `lasting`.
    pub(crate) fn of(
        blobs: &Blobs,
        scope: &Scope,
        root: &Path,
        listings: [&Listing; 2],
        paths: &[PathBuf],
        lasting: &mut Vec<Lasting>,
    ) -> Result<Option<Self>> {
        let [old, new] = listings.map(|listing| Repository { root, listing, blobs });
        let details = match (old.exists(), new.exists()) {
            (false, true) => vec!["created".into()],
            (true, false) => vec!["deleted".into()],
            _ => details(scope, [old, new], paths, lasting)?,
        };
        Ok((!details.is_empty()).then(|| Self { path: printable(root), details }))
    }
}

fn details(
    scope: &Scope,
    [old, new]: [Repository; 2],
    paths: &[PathBuf],
    lasting: &mut Vec<Lasting>,
) -> Result<Vec<String>> {
    let ownership = &Ownership::of(scope, &[old, new])?;
    let mut details = Vec::new();
    let mut has_refs = false;
    let mut has_lost_objects = false;
    let mut has_lost_logs = false;
    let mut has_other_owners = false;
    for path in paths.iter().filter_map(|path| path.strip_prefix(old.root).ok()) {
        let is_new_folder = old.get(path).is_none() && new.get(path).is_some_and(Node::is_folder);
        let is_others = ownership.is_of_another_worktree(path)
            || !ownership.owns(path) && new.get(path).is_some();
        let is_only_given_away = old
            .get(path)
            .zip(new.get(path))
            .is_some_and(|(old, new)| old.content == new.content && !old.has_owner_of(new));
        match old.kind(new, path) {
            _ if is_only_given_away => has_other_owners = true,
            FileKind::Ref => has_refs = true,
            FileKind::Object => has_lost_objects |= old.get(path).is_some(),
            _ if path == STASH_LOG && ownership.is_shared() => {
                details.extend(Stash::undone(ownership, [old, new, new])?.map(|_| "stash".into()));
            }
            _ if is_others || is_new_folder => {}
            FileKind::Trace => has_lost_logs |= path.starts_with("logs") && new.get(path).is_none(),
            FileKind::Lock if new.get(path).is_none() => {}
            FileKind::Index if old.stages_same(new, path)? => {}
            _ => details.push(printable(path)),
        }
    }
    if has_refs {
        details.splice(..0, moved_refs(ownership, [old, new], lasting)?);
    }
    if has_lost_objects && scope.undoes.is_none() {
        details.push("objects removed or repacked".into());
    } else if has_lost_objects && details.is_empty() {
        // It goes without saying that an undo takes a commit's objects along.
        details.push("objects put back as they were".into());
    }
    details.extend(has_other_owners.then(|| "owners changed".into()));
    details.extend((has_lost_logs && details.is_empty()).then(|| "reflogs removed".into()));
    Ok(details)
}

fn moved_refs(
    ownership: &Ownership,
    states: [Repository; 2],
    lasting: &mut Vec<Lasting>,
) -> Result<Vec<String>> {
    let (old, new) = (states[0].refs()?, states[1].refs()?);
    let mut names: BTreeSet<&PathBuf> = old.keys().chain(new.keys()).collect();
    names.retain(|name| old.get(*name) != new.get(*name));
    names.retain(|name| **name != Path::new(STASH) || !ownership.is_shared());
    let mut moved = Vec::new();
    for name in names {
        let (was_there, is_there) = (old.contains_key(name), new.contains_key(name));
        let is_reverted = match (was_there, is_there) {
            (false, _) => ownership.owns(name),
            (_, false) => !ownership.was_dropped(name),
            _ => ownership.reverts_move(name, states)?,
        };
        if is_reverted {
            moved.push(ref_change(name, was_there, is_there));
        } else {
            let (name, old) = (name.clone(), old.get(name).cloned());
            lasting.push(Lasting::SharedRef { name, old, is_gone: !is_there });
        }
    }
    Ok(moved)
}

impl fmt::Display for RepositoryChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.details.split_at(self.details.len().min(DETAILS_SHOWN));
        write!(f, "{:<8}  {}: {}", "git", self.path, shown.join(", "))?;
        if rest.is_empty() { Ok(()) } else { write!(f, " and {} more", rest.len()) }
    }
}
