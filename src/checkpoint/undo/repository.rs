//! Plans the undoing of what a run did to a git repository.
//!
//! Git rewrites its files without changing their meaning, and a later commit needs the run's
//! objects. So a comparison of bytes would see false conflicts, and would break real history.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::plan::{Conflict, OnConflict, Planner};
use crate::Result;
use crate::checkpoint::git::{
    FileKind, Ownership, Repository, STASH, STASH_LOG, Stash, without_packed_refs,
};
use crate::checkpoint::{Lasting, Scope};
use crate::store::history::{Blobs, Node, same};

/// The paths that differ in one repository. They start at `root`.
pub(super) struct Differences<'a> {
    pub(super) root: &'a Path,
    /// Between the target and the run's end.
    pub(super) by_run: Vec<&'a Path>,
    /// Between the run's end and now.
    pub(super) since: Vec<&'a Path>,
    /// Between the target and now.
    pub(super) overall: Vec<&'a Path>,
}

/// A file that neither checkpoint has.
pub(super) struct NewFile {
    pub(super) path: PathBuf,
    pub(super) bytes: Vec<u8>,
    /// Has its mode and its owner.
    pub(super) like: Node,
}

pub(super) fn plan(
    planner: &mut Planner,
    blobs: &Blobs,
    scope: &Scope,
    paths: &Differences,
) -> Result<Vec<NewFile>> {
    let root = paths.root;
    let state = |listing| Repository { root, listing, blobs };
    let [target, end, now] = [planner.target, planner.end, planner.now].map(state);
    if root.is_absolute() && planner.now.get(root).is_none() {
        planner.note(root, "the repository is no longer there");
        return Ok(Vec::new());
    }
    let ownership = Ownership::of(scope, &[target, end, now])?;
    let mut undo = Undo { planner, paths, target, end, now, ownership, new_files: Vec::new() };
    if target.exists() {
        undo.revert()?
    } else {
        undo.remove()?
    }
    Ok(undo.new_files)
}

struct Undo<'a, 'p> {
    planner: &'a mut Planner<'p>,
    paths: &'a Differences<'a>,
    target: Repository<'a>,
    end: Repository<'a>,
    now: Repository<'a>,
    ownership: Ownership,
    new_files: Vec<NewFile>,
}

impl Undo<'_, '_> {
    /// A repository that the run made goes as a whole, or not at all.
    fn remove(&mut self) -> Result<()> {
        let mut is_used = false;
        for path in &self.paths.since {
            is_used |= match self.end.kind(self.now, path) {
                _ if self.now.get(path).is_none() => false,
                FileKind::Index => !self.end.stages_same(self.now, path)?,
                FileKind::Trace | FileKind::Lock => false,
                _ => true,
            };
        }
        if !is_used || self.planner.overrides(self.paths.root, Conflict::Changed) {
            self.paths.overall.iter().for_each(|path| self.restore(path));
        }
        Ok(())
    }

    fn revert(&mut self) -> Result<()> {
        let root = self.paths.root;
        let conflicts = self.planner.plan.conflicts.len();
        for path in &self.paths.by_run {
            self.revert_file(path)?;
        }
        self.revert_refs()?;
        // Half of a repository's changes would make no sense.
        if self.planner.plan.conflicts.len() > conflicts
            && self.planner.on_conflict != OnConflict::Force
        {
            self.planner.plan.edits.retain(|path, _| !path.starts_with(root));
            self.new_files.clear();
        }

        // What comes back may need any object that the target had, whoever removed it.
        let is_edited = !self.new_files.is_empty()
            || self.planner.plan.edits.keys().any(|path| path.starts_with(root));
        for path in if is_edited { &self.paths.overall } else { &self.paths.by_run } {
            if self.is(FileKind::Object, path) && self.target.get(path).is_some() {
                self.restore(path);
            }
        }
        if self.is_as_before_but_for_objects()? {
            self.paths.overall.iter().for_each(|path| self.restore_if(FileKind::Object, path));
        }
        Ok(())
    }

    fn revert_file(&mut self, path: &Path) -> Result<()> {
        let Self { target, end, now, .. } = *self;
        let is_untouched = same(end.get(path), now.get(path));
        let kind = target.kind(end, path);
        match kind {
            FileKind::Object | FileKind::Ref => {}
            FileKind::Lock if target.get(path).is_some() => {}
            _ if path == STASH_LOG && self.merges_stash() => {}
            _ if !self.ownership.owns(path) => self.revert_shared_file(path, kind),
            FileKind::Trace if !is_untouched => {}
            // The guards of a later sandbox may be mounted on it.
            _ if path == "hooks" && target.get(path).is_none() => {}
            FileKind::Index if end.stages_same(now, path)? => self.restore(path),
            FileKind::Index
                if target.stages_same(end, path)? || target.stages_same(now, path)? => {}
            _ => self.planner.revert(&target.root.join(path)),
        }
        Ok(())
    }

    /// Anyone may have changed it. So it comes back only if it is gone, and git would not remove it.
    fn revert_shared_file(&mut self, path: &Path, kind: FileKind) {
        let lasting = ["index", "info", "logs", "modules", "refs", "description"];
        let is_lasting = lasting.iter().any(|name| path.starts_with(name))
            && !self.ownership.is_of_another_worktree(path);
        let is_gone = self.end.get(path).is_none() && self.now.get(path).is_none();
        if is_gone && (is_lasting || !self.end.exists()) {
            self.restore(path);
        } else if kind == FileKind::Other && !path.starts_with("worktrees") {
            let top = self.paths.root.join(path.iter().next().unwrap_or_default());
            self.planner.note(&top, "other worktrees share it");
        }
    }

    /// Whether the stash is reverted entry by entry, since other worktrees may have used it.
    fn merges_stash(&self) -> bool {
        self.ownership.is_shared() && self.end.exists()
    }

    /// Says whether the stash has no entry left, so that its ref must go.
    fn revert_stash(&mut self) -> Result<bool> {
        let Some(stash) = Stash::undone(&self.ownership, [self.target, self.end, self.now])? else {
            return Ok(false);
        };
        let Some(top) = stash.top else {
            self.delete(STASH_LOG.as_ref());
            self.delete(STASH.as_ref());
            return Ok(true);
        };
        self.write(STASH_LOG.as_ref(), stash.log);
        self.write(STASH.as_ref(), [&top[..], b"\n"].concat());
        Ok(false)
    }

    fn revert_refs(&mut self) -> Result<()> {
        let mut files = self.paths.by_run.clone();
        let has_stash =
            self.merges_stash() && files.iter().any(|path| *path == STASH_LOG || *path == STASH);
        files.retain(|path| self.target.kind(self.end, path) == FileKind::Ref);
        if files.is_empty() && !has_stash {
            return Ok(());
        }
        let stash = PathBuf::from(STASH);
        let mut removed = BTreeSet::new();
        if has_stash && self.revert_stash()? {
            removed.insert(&stash);
        }
        let [target, end, now] = [self.target.refs()?, self.end.refs()?, self.now.refs()?];
        let mut changed: BTreeSet<&PathBuf> = target.keys().chain(end.keys()).collect();
        changed.retain(|name| target.get(*name) != end.get(*name));
        changed.retain(|name| !has_stash || **name != stash);
        let (mut own, mut others) = (Vec::new(), Vec::new());
        for name in changed {
            let is_own = match (target.contains_key(name), end.contains_key(name)) {
                (true, true) => self.ownership.reverts_move(name, [self.target, self.end])?,
                (true, false) if !now.contains_key(name) => {
                    !self.end.exists() || !self.ownership.was_dropped(name)
                }
                _ => self.ownership.owns(name),
            };
            if is_own { own.push(name) } else { others.push(name) }
        }
        let is_untouched =
            !self.paths.since.iter().any(|path| self.end.kind(self.now, path) == FileKind::Ref);
        if others.is_empty() && is_untouched && !has_stash {
            files.into_iter().for_each(|path| self.restore(path));
            return Ok(());
        }

        for name in others.into_iter().filter(|name| now.get(*name) != target.get(*name)) {
            let (old, is_gone) = (target.get(name).cloned(), !now.contains_key(name));
            let lasting = Lasting::SharedRef { name: name.clone(), old, is_gone };
            self.planner.plan.notes.insert(lasting.in_full());
        }
        for name in own.into_iter().filter(|name| now.get(*name) != target.get(*name)) {
            let path = self.paths.root.join(name);
            let conflict =
                if now.contains_key(name) { Conflict::Changed } else { Conflict::Removed };
            if now.get(name) != end.get(name) && !self.planner.overrides(&path, conflict) {
                continue;
            }
            if let Some(id) = target.get(name) {
                self.write(name, [id, &b"\n"[..]].concat());
            } else {
                removed.insert(name);
                self.delete(name);
            }
        }
        let packed = self.now.read("packed-refs")?;
        let rest = without_packed_refs(&packed, &removed);
        if rest != packed {
            self.write("packed-refs".as_ref(), rest);
        }
        Ok(())
    }

    /// Then nothing can need the objects that the run added.
    fn is_as_before_but_for_objects(&self) -> Result<bool> {
        for path in &self.paths.overall {
            let is_reverted = self.planner.plan.edits.contains_key(&self.paths.root.join(path))
                || self.is(FileKind::Object, path) && same(self.end.get(path), self.now.get(path))
                || self.is(FileKind::Index, path) && self.target.stages_same(self.now, path)?;
            if !is_reverted {
                return Ok(false);
            }
        }
        Ok(!self.ownership.is_shared() && self.new_files.is_empty())
    }

    fn is(&self, kind: FileKind, path: &Path) -> bool {
        self.target.kind(self.now, path) == kind
    }

    fn restore(&mut self, path: &Path) {
        // Joining an empty path would add a slash.
        self.planner.restore(self.paths.root.join(path).components().as_path());
    }

    fn restore_if(&mut self, kind: FileKind, path: &Path) {
        if self.is(kind, path) {
            self.restore(path);
        }
    }

    fn delete(&mut self, path: &Path) {
        if self.now.get(path).is_some() {
            self.planner.plan.edits.insert(self.paths.root.join(path), None);
        }
    }

    fn write(&mut self, path: &Path, bytes: Vec<u8>) {
        let head = self.target.get("HEAD").cloned().unwrap_or_default();
        let like = Node { mode: libc::S_IFREG | head.mode & 0o664, ..head };
        self.new_files.push(NewFile { path: self.paths.root.join(path), bytes, like });
    }
}
