//! An image's files, for reading on the host.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use coldroom_jail::{Ownership, Steward};
use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;

use super::attributes::{Attributes, Xattrs};
use super::layer::{Node, Step, View, walk};
use crate::Result;
use crate::error::Context;

/// The layers as one tree, whatever the modes and owners. Paths start at the image's root, and only
/// [`Tree::resolve`] follows a symlink.
pub(crate) struct Tree {
    view: View,
    ownership: Ownership,
    /// Made when the caller's own rights first fall short.
    steward: OnceLock<Steward>,
}

/// An entry, with the image's own ids.
#[derive(Debug, Clone)]
pub(crate) struct Stat {
    pub(crate) kind: FileType,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) size: u64,
    /// In seconds.
    pub(crate) mtime: i64,
    /// Hard links share it.
    pub(crate) inode: u64,
    /// As they are on disk.
    pub(super) xattrs: Xattrs,
}

impl Tree {
    pub(super) fn new(layers: &[PathBuf], ownership: Ownership) -> Result<Self> {
        Ok(Self { view: View::open(layers)?, ownership, steward: OnceLock::new() })
    }

    pub(crate) fn stat(&self, path: &Path) -> Result<Option<Stat>> {
        self.with_rights(path, |ownership| {
            self.find(path)?.map(|node| self.stat_node(&node, ownership)).transpose()
        })
    }

    pub(crate) fn read_link(&self, path: &Path) -> Result<PathBuf> {
        self.with_rights(path, |_| self.view.target(&self.find(path)?.ok_or(Errno::NOENT)?))
    }

    /// The sorted names in a directory.
    pub(crate) fn names(&self, path: &Path) -> Result<Vec<OsString>> {
        self.with_rights(path, |_| {
            let directory = self.find(path)?.ok_or(Errno::NOENT)?;
            let mut names = Vec::new();
            for name in self.view.names(&directory, usize::MAX)? {
                if self.view.child(&directory, &name)?.is_some() {
                    names.push(name);
                }
            }
            Ok(names)
        })
    }

    pub(crate) fn open(&self, path: &Path) -> Result<File> {
        self.with_rights(path, |_| match self.find(path)?.ok_or(Errno::NOENT)? {
            node if node.kind.is_file() => self.view.open_node(&node).map(File::from),
            _ => Err(io::Error::other("it is not a regular file")),
        })
    }

    /// The directory of the layer that has an entry.
    pub(super) fn layer_of(&self, path: &Path) -> Result<&Path> {
        self.with_rights(path, |_| {
            Ok(self.view.holder_path(&self.find(path)?.ok_or(Errno::NOENT)?))
        })
    }

    /// The real path of what `path` leads to, if that exists. No symlink leads out of the image.
    pub(crate) fn resolve(&self, path: &Path) -> Result<Option<PathBuf>> {
        self.with_rights(path, |_| {
            let too_many_links = || io::Error::from(Errno::LOOP);
            let trail = walk(&self.view.root(), path, too_many_links, |parent, name| {
                match self.view.child(parent, name)?.ok_or(Errno::NOENT)? {
                    node if node.kind.is_symlink() => self.view.target(&node).map(Step::Symlink),
                    node => Ok(Step::Into(node)),
                }
            });
            match trail {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                trail => Ok(Some(
                    trail?.into_iter().fold("/".into(), |path: PathBuf, (name, _)| path.join(name)),
                )),
            }
        })
    }

    fn find(&self, path: &Path) -> io::Result<Option<Node>> {
        let mut node = self.view.root();
        for part in path.components() {
            match part {
                Component::Normal(name) => match self.view.child(&node, name)? {
                    Some(child) => node = child,
                    None => return Ok(None),
                },
                Component::ParentDir => return Err(io::Error::other("the path has a `..`")),
                _ => {}
            }
        }
        Ok(Some(node))
    }

    fn stat_node(&self, node: &Node, ownership: Ownership) -> io::Result<Stat> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let status = rustix::fs::statat(self.view.holder(node), &node.path, flags)?;
        let Attributes { mode, owner, modified, mut xattrs } = match node.kind {
            FileType::RegularFile | FileType::Directory => {
                Attributes::read(self.view.open_node(node)?)?
            }
            _ => Attributes::of(&status),
        };
        let noted = xattrs.remove(Ownership::NOTE.as_bytes()).and_then(|it| Ownership::noted(&it));
        let owner = noted.unwrap_or_else(|| ownership.from_disk(owner));
        Ok(Stat {
            kind: node.kind,
            mode,
            uid: owner.uid,
            gid: owner.gid,
            size: status.st_size as u64,
            mtime: modified.tv_sec,
            inode: status.st_ino,
            xattrs,
        })
    }

    fn with_rights<T>(&self, path: &Path, work: impl Fn(Ownership) -> io::Result<T>) -> Result<T> {
        let done = match work(self.ownership) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                if self.steward.get().is_none() {
                    _ = self.steward.set(Steward::new().cannot_at("read the image's", path)?);
                }
                self.steward.wait().act(work).cannot_at("read the image's", path)?
            }
            done => done,
        };
        done.cannot_at("read the image's", path)
    }
}
