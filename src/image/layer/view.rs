//! Layers as overlayfs would show them, without a mount.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, OFlags};
use rustix::io::Errno;

use crate::Result;
use crate::store::Folder;

/// It follows no symlink. Its methods need the rights of a steward, unless the modes let the caller in.
pub(in crate::image) struct View {
    /// Top first.
    layers: Vec<(PathBuf, Folder)>,
}

/// An entry of a [`View`].
#[derive(Debug, Clone)]
pub(in crate::image) struct Node {
    pub(in crate::image) path: PathBuf,
    pub(in crate::image) kind: FileType,
    /// The layers that it is made of, top first. Only a directory has more than one.
    pub(super) layers: Vec<usize>,
}

impl View {
    /// `directories` are top first.
    pub(in crate::image) fn open(directories: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| Ok((path.clone(), Folder::open(path)?));
        Ok(Self { layers: directories.iter().map(open).collect::<Result<_>>()? })
    }

    pub(super) fn depth(&self) -> usize {
        self.layers.len()
    }

    pub(in crate::image) fn root(&self) -> Node {
        Node {
            path: PathBuf::new(),
            kind: FileType::Directory,
            layers: (0..self.depth()).collect(),
        }
    }

    pub(in crate::image) fn child(&self, parent: &Node, name: &OsStr) -> io::Result<Option<Node>> {
        if !parent.kind.is_dir() {
            return Ok(None);
        }
        let path = parent.path.join(name);
        let mut layers = Vec::new();
        for &layer in &parent.layers {
            let kind = match sys::statat(&self.layers[layer].1, &path, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                status => FileType::from_raw_mode(status?.st_mode),
            };
            match kind {
                FileType::Directory => layers.push(layer),
                // A whiteout is the only device that a layer has.
                FileType::CharacterDevice => break,
                _ if !layers.is_empty() => break,
                _ => return Ok(Some(Node { path, kind, layers: vec![layer] })),
            }
        }
        Ok((!layers.is_empty()).then_some(Node { path, kind: FileType::Directory, layers }))
    }

    /// What the top `depth` layers name in a directory, whether or not it is whited out.
    pub(in crate::image) fn names(
        &self,
        directory: &Node,
        depth: usize,
    ) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for &layer in directory.layers.iter().filter(|layer| **layer < depth) {
            names.extend(self.layers[layer].1.folder(&directory.path)?.names()?);
        }
        Ok(names)
    }

    /// The layer that gives a node its content and its attributes.
    pub(in crate::image) fn holder(&self, node: &Node) -> &Folder {
        &self.layers[node.layers[0]].1
    }

    /// The directory of [`Self::holder`].
    pub(in crate::image) fn holder_path(&self, node: &Node) -> &Path {
        &self.layers[node.layers[0]].0
    }

    /// Where a node is on disk.
    pub(super) fn location(&self, node: &Node) -> PathBuf {
        self.holder_path(node).join(&node.path)
    }

    pub(in crate::image) fn open_node(&self, node: &Node) -> io::Result<OwnedFd> {
        self.holder(node).at(&node.path, OFlags::NONBLOCK | OFlags::NOCTTY, 0)
    }

    pub(in crate::image) fn target(&self, symlink: &Node) -> io::Result<PathBuf> {
        let target = sys::readlinkat(self.holder(symlink), &symlink.path, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }
}

/// As many symlinks as the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// What a name in a directory is to [`walk`].
pub(crate) enum Step<T> {
    Into(T),
    Symlink(PathBuf),
}

/// Follows `path` with `root` as `/`, and gives each name on the real path with what `look` found.
pub(crate) fn walk<T, E>(
    root: &T,
    path: &Path,
    too_many_links: impl Fn() -> E,
    mut look: impl FnMut(&T, &OsStr) -> Result<Step<T>, E>,
) -> Result<Vec<(OsString, T)>, E> {
    let mut trail: Vec<(OsString, T)> = Vec::new();
    let mut pending: Vec<OsString> = path.iter().rev().map(Into::into).collect();
    let mut links = 0;
    while let Some(name) = pending.pop() {
        match name.as_encoded_bytes() {
            b"." => {}
            b"/" => trail.clear(),
            b".." => drop(trail.pop()),
            _ => match look(trail.last().map_or(root, |(_, last)| last), &name)? {
                Step::Into(found) => trail.push((name, found)),
                Step::Symlink(_) if links == MAX_LINKS => return Err(too_many_links()),
                Step::Symlink(target) => {
                    links += 1;
                    pending.extend(target.iter().rev().map(Into::into));
                }
            },
        }
    }
    Ok(trail)
}
