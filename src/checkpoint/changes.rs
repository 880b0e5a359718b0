//! What differs between two checkpoints, as a person wants to see it.

use std::fmt::Write;
use std::path::PathBuf;

use super::git::{self, RepositoryChange};
use super::{Lasting, Scope};
use crate::Result;
use crate::store::history::{Blobs, Listing, Node};
use crate::store::{Change, ChangeKind};

const OUTLINE_LINES: usize = 10;

pub(crate) struct Changes {
    /// All but git's own files.
    pub(crate) paths: Vec<Pair>,
    pub(crate) repositories: Vec<RepositoryChange>,
    /// These do not count, since an undo does not revert them.
    pub(crate) lasting: Vec<Lasting>,
}

pub(crate) struct Pair {
    pub(crate) path: PathBuf,
    pub(crate) old: Option<Node>,
    pub(crate) new: Option<Node>,
}

impl Pair {
    pub(crate) fn kind(&self) -> ChangeKind {
        let is_same_type = |a: &Node, b: &Node| (a.mode ^ b.mode) & libc::S_IFMT == 0;
        match (&self.old, &self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Removed,
            (Some(a), Some(b)) if !is_same_type(a, b) => ChangeKind::Replaced,
            (Some(a), Some(b)) if a.content == b.content && a.mode != b.mode => ChangeKind::Mode,
            (Some(a), Some(b)) if a.content == b.content && !a.has_owner_of(b) => ChangeKind::Owner,
            _ => ChangeKind::Modified,
        }
    }

    /// Whether only its mode or its owner differs.
    pub(crate) fn has_same_content(&self) -> bool {
        matches!(self.kind(), ChangeKind::Mode | ChangeKind::Owner)
    }

    pub(crate) fn change(&self) -> Change {
        let path = if self.path.as_os_str().is_empty() { ".".into() } else { self.path.clone() };
        Change { path, kind: self.kind() }
    }
}

impl Changes {
    pub(crate) fn between(
        blobs: &Blobs,
        scope: &Scope,
        old: &Listing,
        new: &Listing,
    ) -> Result<Self> {
        let (files, in_repositories) = git::split(scope, &[old, new], old.differences(new));
        let pair = |path: PathBuf| Pair {
            old: old.get(&path).cloned(),
            new: new.get(&path).cloned(),
            path,
        };
        let mut lasting = Lasting::between(scope, old, new);
        let mut repositories = Vec::new();
        for (root, paths) in &in_repositories {
            let change = RepositoryChange::of(blobs, scope, root, [old, new], paths, &mut lasting)?;
            repositories.extend(change);
        }
        Ok(Self { paths: files.into_iter().map(pair).collect(), repositories, lasting })
    }

    pub(crate) fn count(&self) -> usize {
        self.paths.len() + self.repositories.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// A few lines, each after a newline. A directory that came or went stands for all that it holds.
    pub(crate) fn outline(&self) -> String {
        let mut groups: Vec<(&Pair, usize)> = Vec::new();
        for pair in &self.paths {
            match groups.last_mut() {
                Some((top, inside))
                    if !top.has_same_content() && pair.path.starts_with(&top.path) =>
                {
                    *inside += 1;
                }
                _ => groups.push((pair, 0)),
            }
        }
        let mut text = String::new();
        for (pair, inside) in groups.iter().take(OUTLINE_LINES) {
            _ = match inside {
                0 => write!(text, "\n  {}", pair.change()),
                _ => write!(text, "\n  {}/ and {inside} in it", pair.change()),
            };
        }
        for repository in self.repositories.iter().take(OUTLINE_LINES) {
            _ = write!(text, "\n  {repository}");
        }
        let more = groups.iter().skip(OUTLINE_LINES).map(|(_, inside)| 1 + inside).sum::<usize>()
            + self.repositories.len().saturating_sub(OUTLINE_LINES);
        if more > 0 {
            _ = write!(text, "\n  and {more} more");
        }
        for lasting in self.lasting.iter().take(OUTLINE_LINES) {
            _ = write!(text, "\n  {lasting}");
        }
        if self.lasting.len() > OUTLINE_LINES {
            _ = write!(text, "\n  and {} more that stay", self.lasting.len() - OUTLINE_LINES);
        }
        text
    }
}
