//! Makes the tree that a plan describes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags};

use super::plan::{Item, Plan, ROOT};
use super::stage::file_name;
use super::view::Node;
use crate::Result;
use crate::error::Context;
use crate::image::attributes::Attributes;
use crate::image::sparse;
use crate::image::tar_reader::Kind;
use crate::store::Folder;

/// A larger file would be copied at each flattening of a long chain, while its machine waits.
const LARGEST_COPIED: i64 = 64 << 20;

/// How the files of lower layers come into a new one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LowerFiles {
    Linked,
    /// A link would show in the link count of both images, and `gzip` refuses a file with two.
    Copied,
}

struct Writer<'a> {
    plan: &'a Plan<'a>,
    lower_files: LowerFiles,
    staged: &'a Folder,
    root: Folder,
    /// Where each member went first, for its hard links.
    placed: HashMap<usize, PathBuf>,
    /// Likewise, for each lower file that was copied.
    copied: HashMap<PathBuf, PathBuf>,
    entries: u64,
}

/// Makes the directory `name` in `parent` from the files in `staged`, and counts its entries.
pub(super) fn write(
    plan: &Plan,
    lower_files: LowerFiles,
    staged: &Folder,
    parent: &Folder,
    name: &str,
) -> Result<u64> {
    let root = make_directory(parent, name.as_ref()).cannot("create a layer")?;
    let top = root.folder(Path::new("")).cannot("create a layer")?;
    let mut writer = Writer {
        plan,
        lower_files,
        staged,
        root,
        placed: HashMap::new(),
        copied: HashMap::new(),
        entries: 0,
    };
    writer.fill(&top, Path::new(""), ROOT)?;
    let attributes = &plan.directories[ROOT].attributes;
    attributes
        .apply(parent.as_fd(), name.as_ref(), FileType::Directory)
        .cannot("create a layer")?;
    Ok(writer.entries)
}

/// Overlayfs refuses to hold one, so a store inside a container may be unable to.
pub(super) fn can_hold_whiteout(folder: &Folder) -> bool {
    use rustix::io::Errno;
    !matches!(make_whiteout(folder, "whiteout".as_ref()), Err(Errno::PERM | Errno::NOTSUP))
}

impl Writer<'_> {
    fn fill(&mut self, folder: &Folder, path: &Path, index: usize) -> Result<()> {
        let plan = self.plan;
        for (name, item) in &plan.directories[index].children {
            self.entries += 1;
            let path = path.join(name);
            let made = match item {
                Item::Nothing => make_whiteout(folder, name).map_err(Into::into),
                Item::Member(member) => self.place(folder, name, &path, *member),
                Item::Lower(node) => self.take_over(folder, name, &path, node),
                Item::Directory(inner) => {
                    let made = make_directory(folder, name).cannot_at("unpack", &path)?;
                    self.fill(&made, &path, *inner)?;
                    // Last, since each new entry changes its time.
                    let attributes = &plan.directories[*inner].attributes;
                    attributes.apply(folder.as_fd(), name, FileType::Directory)
                }
            };
            made.cannot_at("unpack", &path)?;
        }
        Ok(())
    }

    fn take_over(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        path: &Path,
        node: &Node,
    ) -> io::Result<()> {
        if let Some(first) = self.copied.get(&node.path) {
            return link(&self.root, first, folder, name);
        }
        let lower = &self.plan.lower;
        if self.lower_files == LowerFiles::Copied && node.kind.is_file() {
            let from = File::from(lower.open_node(node)?);
            let status = sys::fstat(&from)?;
            // One that has other names must stay the same file as those.
            if status.st_nlink == 1 && status.st_size <= LARGEST_COPIED {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                sparse::copy(&from, &folder.at(name.as_ref(), flags, 0o600)?.into())?;
                self.copied.insert(node.path.clone(), path.into());
                return Attributes::read(&from)?.apply(folder.as_fd(), name, node.kind);
            }
        }
        link(lower.holder(node), &node.path, folder, name)
    }

    fn place(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        path: &Path,
        index: usize,
    ) -> io::Result<()> {
        if let Some(first) = self.placed.get(&index) {
            return link(&self.root, first, folder, name);
        }
        self.placed.insert(index, path.into());
        let member = &self.plan.members[index];
        let kind = match &member.kind {
            Kind::Symlink(target) => {
                sys::symlinkat(target, folder, name)?;
                FileType::Symlink
            }
            Kind::Fifo => {
                sys::mknodat(folder, name, FileType::Fifo, Mode::RUSR, 0)?;
                FileType::Fifo
            }
            _ => {
                sys::renameat(self.staged, file_name(index), folder, name)?;
                FileType::RegularFile
            }
        };
        member.attributes.stored(self.plan.ownership).apply(folder.as_fd(), name, kind)
    }
}

fn make_directory(parent: &Folder, name: &OsStr) -> io::Result<Folder> {
    sys::mkdirat(parent, name, Mode::RWXU)?;
    parent.folder(name.as_ref())
}

fn make_whiteout(parent: &Folder, name: &OsStr) -> rustix::io::Result<()> {
    sys::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)
}

fn link(from: &Folder, path: &Path, parent: &Folder, name: &OsStr) -> io::Result<()> {
    Ok(sys::linkat(from, path, parent, name, AtFlags::empty())?)
}
