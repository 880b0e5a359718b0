//! What a layer must hold to lead from one listing of an upper directory to a later one.

use std::collections::HashSet;
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use super::archive::Source;
use super::scan::{Directory, Entry, Kind};
use crate::Result;

/// One member of a layer. Its path is relative.
pub(super) enum Change<'a> {
    /// For a directory, only its own attributes.
    Put(PathBuf, &'a Entry),
    Remove(PathBuf),
    /// Removes what lower layers have in a directory.
    Empty(PathBuf),
}

/// In the order of a walk by name, with each change's parent directories before it.
pub(super) fn between<'a>(
    old: &Directory,
    new: &'a Directory,
    source: &mut Source,
) -> Result<Vec<Change<'a>>> {
    let mut comparison = Comparison { source, relinked: HashSet::new(), changes: Vec::new() };
    comparison.directory(Path::new(""), old, new, Lower::Shows)?;
    // A layer's hard links stay within it, so one changed name brings the others along.
    for change in &comparison.changes {
        if let Change::Put(_, entry) = change
            && entry.stamp.has_other_names
            && entry.directory().is_none()
        {
            comparison.relinked.insert(entry.stamp.inode);
        }
    }
    if !comparison.relinked.is_empty() {
        comparison.changes.clear();
        comparison.directory(Path::new(""), old, new, Lower::Shows)?;
    }
    Ok(comparison.changes)
}

/// Whether the base image's entries show in a directory.
#[derive(Clone, Copy, PartialEq)]
enum Lower {
    Shows,
    Hidden,
}

struct Comparison<'a, 's> {
    source: &'s mut Source,
    /// Inodes whose every name counts as changed.
    relinked: HashSet<u64>,
    changes: Vec<Change<'a>>,
}

impl<'a> Comparison<'a, '_> {
    fn directory(
        &mut self,
        path: &Path,
        old: &Directory,
        new: &'a Directory,
        lower: Lower,
    ) -> Result<()> {
        let mut earlier = old.entries.iter().peekable();
        for entry in &new.entries {
            while let Some(gone) = earlier.next_if(|before| before.name < entry.name) {
                self.remove(path, gone);
            }
            let before = earlier.next_if(|before| before.name == entry.name);
            match &entry.kind {
                Kind::Directory(inside) => self.subdirectory(path, before, entry, inside, lower)?,
                Kind::Nothing => match before {
                    Some(gone) => self.remove(path, gone),
                    None if lower == Lower::Hidden => {}
                    None => self.changes.push(Change::Remove(path.join(&entry.name))),
                },
                _ if self.is_unchanged(path, before, entry)? => {}
                _ => self.changes.push(Change::Put(path.join(&entry.name), entry)),
            }
        }
        earlier.for_each(|gone| self.remove(path, gone));
        Ok(())
    }

    fn subdirectory(
        &mut self,
        parent: &Path,
        before: Option<&Entry>,
        entry: &'a Entry,
        inside: &'a Directory,
        lower: Lower,
    ) -> Result<()> {
        let path = parent.join(&entry.name);
        let start = self.changes.len();
        self.changes.push(Change::Put(path.clone(), entry));
        let nothing = Directory::default();
        let mut old = before.and_then(Entry::directory).unwrap_or(&nothing);
        if lower == Lower::Shows && inside.is_opaque && !old.is_opaque {
            self.changes.push(Change::Empty(path.clone()));
            old = &nothing;
        }
        self.directory(&path, old, inside, if inside.is_opaque { Lower::Hidden } else { lower })?;
        if self.changes.len() == start + 1 && self.is_unchanged(parent, before, entry)? {
            self.changes.pop();
        }
        Ok(())
    }

    fn remove(&mut self, parent: &Path, gone: &Entry) {
        if gone.exists() {
            self.changes.push(Change::Remove(parent.join(&gone.name)));
        }
    }

    fn is_unchanged(&mut self, parent: &Path, before: Option<&Entry>, now: &Entry) -> Result<bool> {
        let is_same_kind = |before: &&Entry| discriminant(&before.kind) == discriminant(&now.kind);
        let Some(before) = before.filter(is_same_kind) else { return Ok(false) };
        if before.stamp != now.stamp || self.relinked.contains(&now.stamp.inode) {
            return Ok(false);
        }
        Ok(match (&before.fingerprint, &now.fingerprint) {
            (None, _) => true,
            (Some(old), Some(new)) => old == new,
            (Some(old), None) => *old == self.source.fingerprint(&parent.join(&now.name), now)?,
        })
    }
}
