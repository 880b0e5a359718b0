//! Reads the changed files, and writes them as the members of a layer.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use coldroom_jail::{Ownership, User};
use rustix::fs::OFlags;
use tar::EntryType;

use super::Hashing;
use super::attributes::Attributes;
use super::changes::Change;
use super::content::Content;
use super::scan::{Entry, Kind, WHITEOUT};
use crate::Result;
use crate::error::Context;
use crate::image::tar_writer::{self, Member};
use crate::store::Folder;

/// A directory in overlayfs's form. Use it within [`Steward::act`](coldroom_jail::Steward::act).
pub(super) struct Source {
    pub(super) top: Folder,
    ownership: Ownership,
    /// A file whose holes come to more than this is written as a sparse member.
    pub(super) most_zeros: u64,
    /// The directory that was last used, and its path.
    last: Option<(PathBuf, Folder)>,
}

impl Source {
    pub(super) fn open(path: &Path, ownership: Ownership) -> Result<Self> {
        Ok(Self { top: Folder::open(path)?, ownership, most_zeros: 0, last: None })
    }

    /// Writes a whole tar. The same files always give the same bytes.
    pub(super) fn write(&mut self, changes: &[Change], out: &mut dyn Write) -> Result<()> {
        let mut first_names: HashMap<u64, &Path> = HashMap::new();
        for change in changes {
            let (path, written) = match change {
                Change::Put(path, entry) => {
                    let is_linked = entry.stamp.has_other_names && entry.directory().is_none();
                    let first = is_linked
                        .then(|| *first_names.entry(entry.stamp.inode).or_insert(path))
                        .filter(|first| first != path);
                    (path, self.put(path, entry, first, out))
                }
                Change::Remove(path) => {
                    let mut name = OsString::from(WHITEOUT);
                    name.push(path.file_name().unwrap_or_default());
                    (path, Member::marker(path.with_file_name(name)).write(out))
                }
                Change::Empty(path) => (path, Member::marker(path.join(".wh..wh..opq")).write(out)),
            };
            written.cannot_at("store", Path::new("/").join(path))?;
        }
        tar_writer::finish(out).cannot("write the layer")
    }

    pub(super) fn fingerprint(&mut self, path: &Path, entry: &Entry) -> Result<Box<[u8; 32]>> {
        let mut hashing = Hashing::new(io::sink());
        self.put(path, entry, None, &mut hashing).cannot_at("read", Path::new("/").join(path))?;
        Ok(Box::new(hashing.hash()))
    }

    /// `first` is another name of the same inode, which the layer has already.
    fn put(
        &mut self,
        path: &Path,
        entry: &Entry,
        first: Option<&Path>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let stamp = entry.stamp;
        let ownership = self.ownership;
        let most_zeros = self.most_zeros;
        let parent = self.parent_of(path)?;
        let mut member = Member {
            mode: stamp.mode,
            owner: ownership.from_disk(User { uid: stamp.uid, gid: stamp.gid }),
            modified: stamp.modified,
            ..Member::marker(path.into())
        };
        let mut content = None;
        match &entry.kind {
            Kind::Symlink => {
                let target = rustix::fs::readlinkat(parent, &entry.name, Vec::new())?;
                member.kind = EntryType::Symlink;
                member.target = OsString::from_vec(target.into_bytes()).into();
            }
            Kind::Fifo => member.kind = EntryType::Fifo,
            Kind::Directory(_) => {
                let directory = open(parent, &entry.name, OFlags::DIRECTORY)?;
                member.kind = EntryType::Directory;
                Attributes::of(&directory, ownership)?.add_to(&mut member, ownership);
            }
            Kind::File => {
                let file = File::from(open(parent, &entry.name, OFlags::RDONLY)?);
                Attributes::of(&file, ownership)?.add_to(&mut member, ownership);
                content = Some(file);
            }
            Kind::Nothing => return Ok(()),
        }
        match (first, content) {
            (Some(first), _) => {
                Member { kind: EntryType::Link, target: first.into(), ..member }.write(out)
            }
            (None, Some(file)) => Content::of(file, stamp.size, most_zeros)?.write(member, out),
            (None, None) => member.write(out),
        }
    }

    /// One name at a time, since the whole path may be longer than the kernel takes.
    fn parent_of(&mut self, path: &Path) -> io::Result<&Folder> {
        let wanted = path.parent().unwrap_or(path);
        let (known, mut folder) = match self.last.take() {
            Some((known, folder)) if wanted.starts_with(&known) => (known, folder),
            _ => (PathBuf::new(), self.top.folder(Path::new(""))?),
        };
        for name in wanted.iter().skip(known.iter().count()) {
            folder = folder.folder(name.as_ref())?;
        }
        Ok(&self.last.insert((wanted.into(), folder)).1)
    }
}

/// It does not wait, even if the entry has just become a FIFO.
fn open(parent: &Folder, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
    parent.at(name.as_ref(), flags | OFlags::NONBLOCK | OFlags::NOCTTY, 0)
}
