//! Plans the undoing of what a run did to a git repository.
//!
//! Git rewrites its files without changing their meaning, and a later commit needs the run's
//! objects. So a comparison of bytes would see false conflicts, and would break real history.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::plan::{Conflict, OnConflict, Planner};
use crate::Result;
use crate::checkpoint::Scope;
use crate::checkpoint::git::{FileKind, Ownership, Repository, without_packed_refs};
use crate::store::history::{Blobs, Node, same};
use crate::text::printable;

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

    fn revert_refs(&mut self) -> Result<()> {
        let mut files = self.paths.by_run.clone();
        files.retain(|path| self.target.kind(self.end, path) == FileKind::Ref);
        if files.is_empty() {
            return Ok(());
        }
        let [target, end, now] = [self.target.refs()?, self.end.refs()?, self.now.refs()?];
        let mut changed: BTreeSet<&PathBuf> = target.keys().chain(end.keys()).collect();
        changed.retain(|name| target.get(*name) != end.get(*name));
        let (own, others): (Vec<_>, Vec<_>) = changed.into_iter().partition(|name| {
            let is_gone = !end.contains_key(*name) && !now.contains_key(*name);
            let is_lost = is_gone && (!self.end.exists() || !self.ownership.was_dropped(name));
            is_lost || self.ownership.owns(name)
        });
        let is_untouched =
            !self.paths.since.iter().any(|path| self.end.kind(self.now, path) == FileKind::Ref);
        if others.is_empty() && is_untouched {
            files.into_iter().for_each(|path| self.restore(path));
            return Ok(());
        }

        for name in others {
            let was = target
                .get(name)
                .map_or("missing".into(), |id| printable(&*String::from_utf8_lossy(id)));
            let reason =
                format!("another worktree may have changed it (before the run it was {was})");
            self.planner.note(name, &reason);
        }
        let mut removed = BTreeSet::new();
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
                if self.now.get(name).is_some() {
                    self.planner.plan.edits.insert(path, None);
                }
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

    fn write(&mut self, path: &Path, bytes: Vec<u8>) {
        let head = self.target.get("HEAD").cloned().unwrap_or_default();
        let like = Node { mode: libc::S_IFREG | head.mode & 0o664, ..head };
        self.new_files.push(NewFile { path: self.paths.root.join(path), bytes, like });
    }
}
