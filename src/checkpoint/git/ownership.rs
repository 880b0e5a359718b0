//! Which parts of a repository are the workspace's, and which belong to other worktrees.
//!
//! Others work in a shared repository while a run lasts, so not every change in it is the run's.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::repository::{Repository, ref_name};
use crate::Result;
use crate::checkpoint::Scope;
use crate::policy::guards::pointed_at;

/// Its paths start at the repository. The default owns everything.
#[derive(Default)]
pub(crate) struct Ownership {
    /// The workspace's own git folder, if it is a linked worktree.
    linked: Option<PathBuf>,
    /// The branches that a linked worktree was on during the run.
    own_branches: BTreeSet<PathBuf>,
    other_folders: BTreeSet<PathBuf>,
    other_branches: BTreeSet<PathBuf>,
    /// Those of them that are still checked out.
    current_branches: BTreeSet<PathBuf>,
}

impl Ownership {
    /// `states` are the repository before the run, after it, and possibly now.
    pub(crate) fn of(scope: &Scope, states: &[Repository]) -> Result<Self> {
        let mut ownership = Self::default();
        // Every change that an undo recorded is its own.
        let ([before, after, ..], None) = (states, &scope.undoes) else { return Ok(ownership) };
        let own = scope.git_folder.as_ref().and_then(|own| own.strip_prefix(before.root).ok());
        if let Some(own) = own.filter(|own| own.starts_with("worktrees")) {
            ownership.linked = Some(own.to_owned());
            ownership.own_branches = branches_visited(*before, *after, own)?;
        }
        for (number, state) in states.iter().enumerate() {
            for path in state.listing.children(&state.root.join("worktrees")) {
                let folder = path.strip_prefix(state.root).unwrap_or(&path);
                if Some(folder) != own && is_of_another_tree(scope, *state, folder, number == 0)? {
                    ownership.other_folders.insert(folder.to_owned());
                }
            }
        }
        let main = ownership.linked.as_ref().map(|_| PathBuf::new());
        for state in states {
            ownership.current_branches.clear();
            for folder in ownership.other_folders.iter().chain(&main) {
                ownership.current_branches.extend(state.branch(folder)?);
            }
            ownership.other_branches.extend(ownership.current_branches.iter().cloned());
        }
        Ok(ownership)
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.linked.is_some() || !self.other_folders.is_empty()
    }

    /// `path` is that of a file, or the name of a ref.
    pub(crate) fn owns(&self, path: &Path) -> bool {
        let name = path.strip_prefix("logs").unwrap_or(path);
        if self.is_of_another_worktree(path) {
            return false;
        }
        self.linked
            .as_ref()
            .is_none_or(|own| path.starts_with(own) || self.own_branches.contains(name))
    }

    /// Whether an undo reverts a ref that both states have. Beyond its own, a linked worktree reverts
    /// the tags, and the branches that moved while no worktree was on them.
    pub(crate) fn reverts_move(&self, name: &Path, [old, new]: [Repository; 2]) -> Result<bool> {
        if self.owns(name) || name.starts_with("refs/tags") {
            return Ok(true);
        }
        if self.is_of_another_worktree(name) || !name.starts_with("refs/heads") {
            return Ok(false);
        }
        let log = Path::new("logs").join(name);
        let (old, new) = (old.read(&log)?, new.read(&log)?);
        let added = new.strip_prefix(&old[..]).unwrap_or_default();
        // `git update-ref` logs no message, and `git branch -f` this one.
        let needs_no_worktree = |line: &[u8]| {
            memchr::memchr(b'\t', line).is_none_or(|tab| line[tab..].starts_with(b"\tbranch: "))
        };
        Ok(!added.is_empty() && added.split(|&byte| byte == b'\n').all(needs_no_worktree))
    }

    pub(crate) fn is_of_another_worktree(&self, path: &Path) -> bool {
        self.other_branches.contains(path.strip_prefix("logs").unwrap_or(path))
            || self.other_folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether a ref that is gone went with its worktree, which no sandbox can remove.
    pub(crate) fn was_dropped(&self, name: &Path) -> bool {
        self.other_branches.contains(name) && !self.current_branches.contains(name)
    }
}

fn branches_visited(
    before: Repository,
    after: Repository,
    own: &Path,
) -> Result<BTreeSet<PathBuf>> {
    let mut branches: BTreeSet<_> =
        before.branch(own)?.into_iter().chain(after.branch(own)?).collect();
    let log = own.join("logs/HEAD");
    let (old, new) = (before.read(&log)?, after.read(&log)?);
    for line in new.strip_prefix(&old[..]).unwrap_or_default().split(|&byte| byte == b'\n') {
        if memchr::memmem::find(line, b"\tcheckout: moving from ").is_some() {
            let target = line.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
            branches.extend(ref_name(&[b"refs/heads/", target].concat()));
        }
    }
    Ok(branches)
}

/// A command can write such a folder too. So one that is not `trusted` counts only if a tree outside
/// the workspace names it back.
fn is_of_another_tree(
    scope: &Scope,
    state: Repository,
    folder: &Path,
    trusted: bool,
) -> Result<bool> {
    let on_disk = scope.workspace.join(state.root).join(folder);
    let named = state.read(folder.join("gitdir"))?;
    let entry = on_disk.join(OsStr::from_bytes(named.trim_ascii_end()));
    let entry = entry.canonicalize().unwrap_or(entry);
    let names_back =
        || pointed_at(&entry, "gitdir: ").ok().flatten().is_some_and(|to| to.real == on_disk);
    Ok(!entry.starts_with(&scope.workspace) && (trusted || names_back()))
}
