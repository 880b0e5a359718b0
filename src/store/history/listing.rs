//! What a checkpoint says of every path, directory by directory.
//!
//! Paths start at the workspace, whose own path is empty. Those of a repository outside it are
//! absolute. Listings share the directories that did not change, so comparing two is quick.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coldroom_jail::User;

use crate::host_path::owner_in_machine;
use crate::store::id::Digest;
use crate::store::stamps::Stamp;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Node {
    pub(crate) content: Content,
    /// With the bits for the type.
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) size: u64,
    pub(crate) stamp: Stamp,
    /// Whether any later change is sure to move the stamp.
    pub(crate) is_settled: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Content {
    File(Digest),
    Link(Arc<Path>),
    Folder,
    /// A FIFO or a socket.
    Special,
    /// A file or a directory that cannot be read, or is past a limit.
    Unread,
    Scratch,
    /// What no sandbox can change: a hidden path, or a device.
    Hidden,
    /// What counts as missing: a guard's placeholder, or a file that went while it was read.
    #[default]
    Nothing,
}

impl Node {
    pub(crate) fn bare(content: Content) -> Self {
        Self { content, ..Self::default() }
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.content == Content::Folder
    }

    pub(crate) fn digest(&self) -> Option<&Digest> {
        match &self.content {
            Content::File(digest) => Some(digest),
            _ => None,
        }
    }

    pub(crate) fn owner(&self) -> User {
        User { uid: self.uid, gid: self.gid }
    }

    /// Whether it belongs to a machine's user or group other than root.
    pub(crate) fn is_given_away(&self) -> bool {
        owner_in_machine(self.owner()) != User { uid: 0, gid: 0 }
    }

    /// Only a machine's ids count. A file can also lose another owner, by being replaced, but only
    /// root could give that back.
    pub(crate) fn has_owner_of(&self, other: &Self) -> bool {
        self.owner() == other.owner()
            || owner_in_machine(self.owner()) == owner_in_machine(other.owner())
    }

    fn is_left_out(&self) -> bool {
        matches!(self.content, Content::Scratch | Content::Hidden | Content::Nothing)
    }
}

/// Whether two states of a path have the same content, mode and owner.
pub(crate) fn same(a: Option<&Node>, b: Option<&Node>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
    a.content == b.content
        && a.mode == b.mode
        && a.has_owner_of(b)
        && (a.content != Content::Unread || a.stamp.is_unwritten_since(b.stamp))
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Directory {
    pub(crate) node: Node,
    /// Sorted by name. A subdirectory has a bare node here, and its real one in its own `Directory`.
    pub(crate) entries: Vec<(Arc<OsStr>, Node)>,
}

impl Directory {
    pub(crate) fn entry(&self, name: &OsStr) -> Option<&Node> {
        self.position(name).ok().map(|index| &self.entries[index].1)
    }

    fn position(&self, name: &OsStr) -> Result<usize, usize> {
        self.entries.binary_search_by(|(other, _)| (**other).cmp(name))
    }
}

/// The new state of some paths. A directory sorts before what it holds.
pub(crate) type Edits = BTreeMap<PathBuf, Option<Node>>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Listing {
    pub(crate) directories: HashMap<PathBuf, Arc<Directory>>,
}

impl Listing {
    /// What is at `path`, unless it is left out.
    pub(crate) fn get(&self, path: &Path) -> Option<&Node> {
        self.any(path).filter(|node| !node.is_left_out())
    }

    /// What is at `path`, even if it is left out.
    pub(crate) fn any(&self, path: &Path) -> Option<&Node> {
        if let Some(directory) = self.directories.get(path) {
            return Some(&directory.node);
        }
        let entry = self.directories.get(path.parent()?)?.entry(path.file_name()?);
        // A subdirectory with no `Directory` went before it could be listed.
        entry.filter(|node| !node.is_folder())
    }

    pub(crate) fn children(&self, path: &Path) -> Vec<PathBuf> {
        let entries = self.directories.get(path).into_iter().flat_map(|found| &found.entries);
        entries
            .map(|(name, _)| path.join(&**name))
            .filter(|path| self.any(path).is_some())
            .collect()
    }

    pub(crate) fn descendants(&self, path: &Path) -> Vec<PathBuf> {
        let mut found = self.children(path);
        let mut next = 0;
        while let Some(path) = found.get(next) {
            found.extend(self.children(path));
            next += 1;
        }
        found
    }

    /// The sorted paths whose node has that content.
    pub(crate) fn paths_with(&self, content: &Content) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (path, directory) in &self.directories {
            if directory.node.content == *content {
                paths.push(path.clone());
            }
            let entries = directory.entries.iter().filter(|(_, node)| node.content == *content);
            paths.extend(entries.map(|(name, _)| path.join(&**name)));
        }
        paths.sort();
        paths
    }

    /// The directories that `other` does not share.
    pub(super) fn apart_from<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Arc<Directory>)> {
        self.directories.iter().filter(|(path, directory)| {
            !other.directories.get(*path).is_some_and(|theirs| Arc::ptr_eq(directory, theirs))
        })
    }

    /// The paths that are not the [`same`] in both.
    pub(crate) fn differences(&self, other: &Self) -> BTreeSet<PathBuf> {
        let mut paths = BTreeSet::new();
        for (one, another) in [(self, other), (other, self)] {
            for (path, directory) in one.apart_from(another) {
                let theirs = another.directories.get(path);
                let entries = directory.entries.iter().filter(|(name, node)| {
                    !same(Some(node), theirs.and_then(|theirs| theirs.entry(name)))
                });
                paths.extend(entries.map(|(name, _)| path.join(&**name)));
                paths.insert(path.clone());
            }
        }
        paths.retain(|path| !same(self.get(path), other.get(path)));
        paths
    }

    /// This listing after `edits`, which remove all that a removed directory holds.
    pub(crate) fn with(&self, edits: &Edits) -> Self {
        let mut listing = self.clone();
        for (path, node) in edits {
            listing.set(path, node.as_ref());
        }
        listing
    }

    fn set(&mut self, path: &Path, node: Option<&Node>) {
        let entry = match node {
            Some(node) if node.is_folder() => {
                let directory = Arc::make_mut(self.directories.entry(path.to_owned()).or_default());
                directory.node = Node { is_settled: false, ..node.clone() };
                Some(Node::bare(Content::Folder))
            }
            other => {
                self.directories.remove(path);
                other.cloned()
            }
        };
        let parent = path.parent().and_then(|parent| self.directories.get_mut(parent));
        let Some((parent, name)) = parent.map(Arc::make_mut).zip(path.file_name()) else { return };
        parent.node.is_settled = false;
        match (parent.position(name), entry) {
            (Ok(index), Some(entry)) => parent.entries[index].1 = entry,
            (Ok(index), None) => drop(parent.entries.remove(index)),
            (Err(index), Some(entry)) => parent.entries.insert(index, (name.into(), entry)),
            (Err(_), None) => {}
        }
    }
}
