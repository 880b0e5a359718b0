//! Decides, in memory, what a layer's directory must hold for the overlay to show the right tree.
//!
//! Members are applied in order as umoci applies them to one directory. Every symlink is resolved
//! here, so what writes the plan makes each entry by its bare name and cannot be led outside.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use coldroom_jail::Ownership;
use rustix::io::Errno;

use super::view::{Node, Step, View, walk};
use crate::Result;
use crate::error::Context;
use crate::image::attributes::Attributes;
use crate::image::limits::{MAX_DEPTH, MAX_ENTRIES};
use crate::image::tar_reader::{Kind, Member};

const MAX_PATH: usize = 4095;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";
const SETGID: u32 = 0o2000;
pub(super) const ROOT: usize = 0;

/// What a path stands for.
#[derive(Clone)]
pub(super) enum Item {
    /// In a directory of the plan, a whiteout.
    Nothing,
    /// An index into [`Plan::directories`].
    Directory(usize),
    /// An index into [`Plan::members`]. Hard links share one.
    Member(usize),
    /// An entry of the layers below. In a directory of the plan, a hard link to it or a copy.
    Lower(Node),
}

pub(super) struct Directory {
    /// As they are on disk.
    pub(super) attributes: Attributes,
    pub(super) children: BTreeMap<OsString, Item>,
    /// The directory that overlayfs will merge with this one.
    pub(super) below: Option<Node>,
    /// Whether the entries of `below` are deleted.
    pub(super) is_opaque: bool,
    /// Whether a member is it or is in it. The layer's own whiteouts spare such a directory.
    is_fresh: bool,
}

pub(super) struct Plan<'a> {
    pub(super) lower: &'a View,
    pub(super) members: &'a [Member],
    pub(super) ownership: Ownership,
    pub(super) directories: Vec<Directory>,
    /// Whether other layers below could have given another plan.
    pub(super) depends_on_lower: bool,
}

type Trail = Vec<(OsString, Item)>;

impl Directory {
    pub(super) fn new(attributes: Attributes, below: Option<Node>) -> Self {
        Self { attributes, children: BTreeMap::new(), below, is_opaque: false, is_fresh: false }
    }
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        lower: &'a View,
        members: &'a [Member],
        ownership: Ownership,
    ) -> Result<Self> {
        let root = Directory::new(Attributes::implied().stored(ownership), Some(lower.root()));
        let mut plan =
            Self { lower, members, ownership, directories: vec![root], depends_on_lower: false };
        for (index, member) in members.iter().enumerate() {
            plan.apply(index).cannot_at("unpack", &member.path)?;
        }
        Ok(plan)
    }

    fn apply(&mut self, index: usize) -> io::Result<()> {
        let members = self.members;
        let Member { path, kind, attributes, .. } = &members[index];
        // The root keeps its own attributes, which a mount takes from its top directory anyway.
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let trail = self.resolve(parent)?;
        let length: usize = trail.iter().map(|(name, _)| name.len() + 1).sum();
        if trail.len() >= MAX_DEPTH || length + name.len() > MAX_PATH {
            let limits = format!("{MAX_DEPTH} levels and {MAX_PATH} bytes");
            return Err(io::Error::other(format!("a path may have at most {limits}")));
        }
        if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT) {
            return self.white_out(&trail, hidden);
        }
        let mut way = self.open(&trail)?;
        let parent = way[way.len() - 1];
        let item = match kind {
            Kind::Directory => {
                let attributes = attributes.stored(self.ownership);
                let directory = match self.directories[parent].children.get(name) {
                    Some(&Item::Directory(existing)) => {
                        self.directories[existing].attributes = attributes;
                        existing
                    }
                    _ => self.add_directory(parent, name, attributes)?,
                };
                way.push(directory);
                Item::Directory(directory)
            }
            Kind::HardLink(target) => self.link_to(target)?,
            _ => Item::Member(index),
        };
        self.directories[parent].children.insert(name.into(), item);
        way.iter().for_each(|&directory| self.directories[directory].is_fresh = true);
        Ok(())
    }

    /// The real path of a directory, which need not exist.
    fn resolve(&mut self, path: &Path) -> io::Result<Trail> {
        let too_many_links = || Errno::LOOP.into();
        walk(&Item::Directory(ROOT), path, too_many_links, |parent, name| {
            Ok(match self.child(parent, name)? {
                Item::Member(index) if let Kind::Symlink(target) = &self.members[index].kind => {
                    Step::Symlink(target.clone())
                }
                Item::Lower(node) if node.kind.is_symlink() => {
                    Step::Symlink(self.lower.target(&node)?)
                }
                item => Step::Into(item),
            })
        })
    }

    fn child(&mut self, parent: &Item, name: &OsStr) -> io::Result<Item> {
        let below = match parent {
            Item::Directory(index) => {
                let directory = &self.directories[*index];
                if let Some(item) = directory.children.get(name) {
                    return Ok(item.clone());
                }
                directory.below.as_ref().filter(|_| !directory.is_opaque)
            }
            Item::Lower(node) => Some(node),
            Item::Nothing | Item::Member(_) => None,
        };
        self.depends_on_lower = true;
        let Some(below) = below else { return Ok(Item::Nothing) };
        Ok(self.lower.child(below, name)?.map_or(Item::Nothing, Item::Lower))
    }

    /// Gives the plan each directory of `trail`, and lists them from the root on.
    fn open(&mut self, trail: &Trail) -> io::Result<Vec<usize>> {
        let mut way = vec![ROOT];
        for (name, item) in trail {
            let parent = way[way.len() - 1];
            way.push(match item {
                Item::Directory(existing) => *existing,
                Item::Lower(node) if node.kind.is_dir() => {
                    let attributes = Attributes::read(self.lower.open_node(node)?)?;
                    self.add_directory(parent, name, attributes)?
                }
                Item::Nothing => self.add_directory(parent, name, self.implied_in(parent))?,
                Item::Lower(_) | Item::Member(_) => return Err(Errno::NOTDIR.into()),
            });
        }
        Ok(way)
    }

    /// What `mkdir` would give a directory there.
    fn implied_in(&self, parent: usize) -> Attributes {
        let parent = &self.directories[parent].attributes;
        let mut attributes = Attributes::implied().stored(self.ownership);
        if parent.mode & SETGID != 0 {
            attributes.mode |= SETGID;
            attributes.owner.gid = parent.owner.gid;
        }
        attributes
    }

    fn add_directory(
        &mut self,
        parent: usize,
        name: &OsStr,
        attributes: Attributes,
    ) -> io::Result<usize> {
        let index = self.directories.len();
        if index > MAX_ENTRIES {
            return Err(io::Error::other(format!("a layer may have {MAX_ENTRIES} directories")));
        }
        let parent = &mut self.directories[parent];
        let below = match &parent.below {
            Some(below) => self.lower.child(below, name)?.filter(|node| node.kind.is_dir()),
            None => None,
        };
        let replaced = parent.children.insert(name.into(), Item::Directory(index));
        let is_opaque = parent.is_opaque || replaced.is_some();
        self.depends_on_lower |= is_opaque;
        self.directories.push(Directory { is_opaque, ..Directory::new(attributes, below) });
        Ok(index)
    }

    fn link_to(&mut self, target: &Path) -> io::Result<Item> {
        let (parent, name) = target.parent().zip(target.file_name()).ok_or(Errno::PERM)?;
        let parent = self.resolve(parent)?.pop().map_or(Item::Directory(ROOT), |(_, last)| last);
        match self.child(&parent, name)? {
            Item::Member(index) => Ok(Item::Member(index)),
            Item::Lower(node) if !node.kind.is_dir() => Ok(Item::Lower(node)),
            _ => {
                Err(io::Error::other("it is a hard link to something that is no file of the image"))
            }
        }
    }

    fn white_out(&mut self, trail: &Trail, hidden: &[u8]) -> io::Result<()> {
        if matches!(hidden, b"" | b"." | b"..") {
            return Err(io::Error::other("the whiteout names nothing"));
        }
        self.depends_on_lower = true;
        match trail.last() {
            None | Some((_, Item::Directory(_))) => {}
            Some((_, Item::Lower(node))) if node.kind.is_dir() => {}
            Some(_) => return Ok(()),
        }
        let parent = self.open(trail)?.pop().unwrap_or(ROOT);
        if hidden == OPAQUE {
            self.make_opaque(parent);
            return Ok(());
        }
        let name = OsStr::from_bytes(hidden);
        match self.directories[parent].children.get(name) {
            Some(&Item::Directory(own)) if self.directories[own].is_fresh => self.make_opaque(own),
            Some(Item::Member(_) | Item::Lower(_)) => {}
            _ => drop(self.directories[parent].children.insert(name.into(), Item::Nothing)),
        }
        Ok(())
    }

    /// Deletes all that is in a directory, at any depth, but what this layer's members put there.
    fn make_opaque(&mut self, index: usize) {
        // Then it holds nothing from below already, and a second mark costs nothing.
        if std::mem::replace(&mut self.directories[index].is_opaque, true) {
            return;
        }
        let mut children = std::mem::take(&mut self.directories[index].children);
        children.retain(|_, item| match *item {
            Item::Directory(inner) => {
                self.make_opaque(inner);
                self.directories[inner].is_fresh
            }
            _ => true,
        });
        self.directories[index].children = children;
    }
}
