//! Finishes a plan: takes layers from below into it, decides its whiteouts, and names it.

use std::io;

use sha2::{Digest, Sha256};

use super::plan::{Directory, Item, Plan, ROOT};
use super::view::Node;
use crate::image::attributes::Attributes;
use crate::image::tar_reader::Kind;

impl Plan<'_> {
    /// Makes the plan stand in for the top `depth` layers below it too.
    pub(super) fn absorb(&mut self, depth: usize) -> io::Result<()> {
        self.depends_on_lower = true;
        // The root of the layers that stay.
        let mut rest = self.lower.root();
        rest.layers.retain(|layer| *layer >= depth);
        self.absorb_into(ROOT, Some(rest), depth)
    }

    fn absorb_into(&mut self, index: usize, rest: Option<Node>, depth: usize) -> io::Result<()> {
        let directory = &mut self.directories[index];
        let merged = std::mem::replace(&mut directory.below, rest.clone());
        let merged = merged.filter(|_| !directory.is_opaque);
        // A file or a whiteout in an absorbed layer may have cut off the directories under it.
        let reaches_rest = merged.iter().flat_map(|node| &node.layers).any(|layer| *layer >= depth);
        directory.is_opaque = !reaches_rest;
        let mut children = std::mem::take(&mut directory.children);
        if let Some(merged) = &merged {
            for name in self.lower.names(merged, depth)? {
                if children.contains_key(&name) {
                    continue;
                }
                let item = match self.lower.child(merged, &name)? {
                    None => Item::Nothing,
                    Some(node) if node.kind.is_dir() => {
                        let attributes = Attributes::read(self.lower.open_node(&node)?)?;
                        self.directories.push(Directory::new(attributes, Some(node)));
                        Item::Directory(self.directories.len() - 1)
                    }
                    Some(node) => Item::Lower(node),
                };
                children.insert(name, item);
            }
        }
        for (name, item) in &children {
            if let Item::Directory(inner) = item {
                let rest = rest.as_ref().map(|rest| self.lower.child(rest, name)).transpose()?;
                self.absorb_into(*inner, rest.flatten().filter(|node| node.kind.is_dir()), depth)?;
            }
        }
        self.directories[index].children = children;
        Ok(())
    }

    /// Leaves a whiteout for exactly the entries below that are deleted, and tells if there is any.
    ///
    /// Overlayfs would list a whiteout that hides nothing, in a directory that no other layer has.
    /// Its own mark for an opaque directory is an xattr, whose name depends on who mounts it.
    pub(super) fn settle(&mut self, index: usize) -> io::Result<bool> {
        let directory = &mut self.directories[index];
        let below = directory.below.clone();
        let mut children = std::mem::take(&mut directory.children);
        if let Some(below) = below.as_ref().filter(|_| directory.is_opaque) {
            for name in self.lower.names(below, usize::MAX)? {
                children.entry(name).or_insert(Item::Nothing);
            }
        }
        let mut has_whiteout = false;
        for (name, mut item) in children {
            // A sandbox brings its own /dev.
            if matches!(item, Item::Member(index) if self.members[index].kind == Kind::Device) {
                self.depends_on_lower = true;
                item = Item::Nothing;
            }
            match (&item, &below) {
                (Item::Directory(inner), _) => has_whiteout |= self.settle(*inner)?,
                (Item::Member(_) | Item::Lower(_), _) => {}
                (Item::Nothing, Some(below)) if self.lower.child(below, &name)?.is_some() => {
                    has_whiteout = true;
                }
                (Item::Nothing, _) => continue,
            }
            self.directories[index].children.insert(name, item);
        }
        Ok(has_whiteout)
    }

    /// Two plans of one tar that give the same text here write the same tree.
    pub(super) fn describe(&self, index: usize, hash: &mut Sha256) {
        let directory = &self.directories[index];
        hash.update(format!("{:?}(", directory.attributes));
        for (name, item) in &directory.children {
            hash.update(format!("{name:?}"));
            match item {
                Item::Nothing => hash.update("-"),
                Item::Directory(inner) => self.describe(*inner, hash),
                Item::Member(member) => hash.update(format!("#{member}")),
                Item::Lower(node) => hash.update(format!("={:?}", self.lower.location(node))),
            }
        }
        hash.update(")");
    }
}
