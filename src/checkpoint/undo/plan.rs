//! Decides what an undo does, from three states of the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use crate::checkpoint::scope::shown;
use crate::store::history::{Content, Edits, Listing, Node, same};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum OnConflict {
    Stop,
    /// Revert the path all the same.
    Force,
    /// Leave the path as it is.
    Skip,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Conflict {
    Changed,
    Removed,
    HoldsMore,
    NoCopy,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Changed => "changed since the run",
            Self::Removed => "removed since the run",
            Self::HoldsMore => "is in a file's place, and holds more than the run put there",
            Self::NoCopy => "is unreadable or too large, so no copy of it can be kept",
        })
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) edits: Edits,
    pub(super) conflicts: BTreeMap<PathBuf, Conflict>,
    /// What stays as it is, and why.
    pub(super) notes: BTreeSet<String>,
}

pub(super) struct Planner<'a> {
    /// The checkpoint to go back to.
    pub(super) target: &'a Listing,
    /// The run's last checkpoint.
    pub(super) end: &'a Listing,
    pub(super) now: &'a Listing,
    pub(super) on_conflict: OnConflict,
    pub(super) plan: Plan,
}

impl Planner<'_> {
    /// Reverts a path that the run changed, unless it has been changed since.
    pub(super) fn revert(&mut self, path: &Path) {
        let now = self.now.get(path);
        if same(self.target.get(path), now) || !self.can_restore(path) {
            return;
        }
        if same(self.end.get(path), now) || self.overrides_change(path) {
            self.restore(path);
        }
    }

    /// Makes a path what the target has, whoever changed it.
    pub(super) fn restore(&mut self, path: &Path) {
        let (target, now) = (self.target.get(path), self.now.get(path));
        if same(target, now) || !self.can_restore(path) {
            return;
        }
        let has_copy = now.is_none_or(|node| node.content != Content::Unread);
        if has_copy || self.overrides(path, Conflict::NoCopy) {
            self.plan.edits.insert(path.to_owned(), target.cloned());
        }
    }

    fn can_restore(&mut self, path: &Path) -> bool {
        for above in path.ancestors() {
            let [target, now] =
                [self.target, self.now].map(|it| it.any(above).map(|it| &it.content));
            let reason = match (target, now) {
                (Some(Content::Unread), _) => "the checkpoint has no copy of it",
                (Some(Content::Hidden), _) | (_, Some(Content::Hidden)) => "it is hidden",
                (_, Some(Content::Scratch)) => "it is now a scratch directory",
                _ => continue,
            };
            self.note(above, reason);
            return false;
        }
        true
    }

    pub(super) fn note(&mut self, path: &Path, reason: &str) {
        self.plan.notes.insert(format!("{} stays as it is: {reason}", shown(path)));
    }

    /// Records a conflict, and says whether to go on in spite of it.
    pub(super) fn overrides(&mut self, path: &Path, conflict: Conflict) -> bool {
        self.plan.conflicts.entry(path.to_owned()).or_insert(conflict);
        self.on_conflict == OnConflict::Force
    }

    fn overrides_change(&mut self, path: &Path) -> bool {
        let exists = self.now.get(path).is_some();
        self.overrides(path, if exists { Conflict::Changed } else { Conflict::Removed })
    }

    /// Makes the edits fit the tree around them.
    pub(super) fn finish(mut self) -> Plan {
        let paths: Vec<PathBuf> = self.plan.edits.keys().cloned().collect();
        for path in &paths {
            if self.outcome(path).is_some() && !self.make_way_to(path) {
                self.plan.edits.remove(path);
            }
        }
        for path in paths.iter().rev() {
            let is_folder = |node: Option<&Node>| node.is_some_and(Node::is_folder);
            if is_folder(self.now.get(path)) && !is_folder(self.outcome(path)) {
                self.empty(path);
            }
        }
        self.plan
    }

    fn outcome(&self, path: &Path) -> Option<&Node> {
        self.plan.edits.get(path).map_or_else(|| self.now.get(path), Option::as_ref)
    }

    /// Whether every directory above `path` will be one.
    fn make_way_to(&mut self, path: &Path) -> bool {
        let Some(parent) = path.parent() else { return true };
        let is_root = self.now.directories.contains_key(path);
        if is_root || self.outcome(parent).is_some_and(Node::is_folder) {
            return true;
        }
        if !self.make_way_to(parent) {
            return false;
        }
        let now = self.now.get(parent);
        let is_free = match now {
            None => true,
            Some(node) if node.content == Content::Unread => {
                self.overrides(parent, Conflict::NoCopy)
            }
            Some(node) => {
                node.is_folder() || same(self.end.get(parent), now) || self.overrides_change(parent)
            }
        };
        // The target has no directory for a ref that it has packed.
        let mut models = parent.ancestors().filter_map(|above| self.target.get(above));
        let folder = models.find(|node| node.is_folder()).filter(|_| is_free);
        self.plan.edits.extend(folder.map(|folder| (parent.to_owned(), Some(folder.clone()))));
        folder.is_some()
    }

    /// A directory can go only if all that it holds goes.
    fn empty(&mut self, path: &Path) {
        let content = |path: &PathBuf| self.now.any(path).map(|node| &node.content);
        let mut staying = self.now.children(path);
        staying.retain(|child| {
            self.plan.edits.get(child) != Some(&None) && content(child) != Some(&Content::Nothing)
        });
        let holds_scratch = staying.iter().any(|child| content(child) == Some(&Content::Scratch));
        let is_replaced = self.outcome(path).is_some();
        if staying.is_empty() {
            return;
        }
        if is_replaced && self.overrides(path, Conflict::HoldsMore) {
            self.plan.edits.extend(self.now.descendants(path).into_iter().map(|path| (path, None)));
        } else {
            self.plan.edits.remove(path);
            if holds_scratch {
                self.note(path, "it holds a scratch directory");
            }
        }
    }
}
