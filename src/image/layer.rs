//! Applies layers to a root folder, without privileges.
//!
//! The kernel resolves each member's folder as if the root were `/`, and the member is then made
//! by its bare name in that folder. So no name or link can lead outside.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use tar::EntryType;

use crate::error::Context;
use crate::store::tarball::{self, Member};
use crate::store::{Folder, write_sparse};
use crate::text::printable;
use crate::{Error, Result};

const MAX_ENTRIES: usize = 2_000_000;
const MAX_DEPTH: usize = 256;
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// A member's mode and time.
#[derive(Clone, Copy)]
struct Attributes {
    mode: u32,
    time: i64,
}

/// For a folder that a layer uses without listing it.
const IMPLIED: Attributes = Attributes { mode: 0o755, time: 0 };

pub(super) struct Unpacker {
    root: Folder,
    /// By inode. They are applied last, so that a read-only folder can still be filled.
    folders: HashMap<u64, Attributes>,
    /// What the current layer has made, by folder and name: its whiteouts spare these.
    fresh: HashSet<(u64, OsString)>,
    entries: usize,
    bytes: u64,
    buffer: Vec<u8>,
}

impl Unpacker {
    pub(super) fn new(root: &Path) -> Result<Self> {
        let folders = HashMap::new();
        let fresh = HashSet::new();
        let buffer = vec![0; 128 << 10];
        Ok(Self { root: Folder::open(root)?, folders, fresh, entries: 0, bytes: 0, buffer })
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn begin_layer(&mut self) {
        self.fresh.clear();
    }

    pub(super) fn add(&mut self, path: &Path, member: &mut Member<impl Read>) -> Result<()> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES || path.iter().count() > MAX_DEPTH {
            let limits = format!("{MAX_ENTRIES} entries and {MAX_DEPTH} levels");
            return Err(Error::invalid(format!("an image may have at most {limits}")));
        }
        // The root itself keeps its own mode.
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let applied = match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(b"" | b"." | b"..") => {
                return Err(Error::refused(format!(
                    "the whiteout {} names nothing",
                    printable(path)
                )));
            }
            Some(hidden) => self.white_out(parent, hidden),
            None => self.create(parent, name, member),
        };
        applied.cannot_at("unpack", path)
    }

    /// Gives the folders their modes and times, and returns the bytes of all files.
    pub(super) fn finish(self) -> Result<u64> {
        let root = self.root.at(Path::new(""), OFlags::DIRECTORY, 0);
        root.and_then(|root| self.settle(&root, 0)).cannot("finish the image").map(|()| self.bytes)
    }

    fn settle(&self, folder: &OwnedFd, depth: usize) -> io::Result<()> {
        for name in names(folder, depth)? {
            if let Some(inner) = subfolder(folder, &name)? {
                self.settle(&inner, depth + 1)?;
            }
        }
        self.folders.get(&inode(folder)?).unwrap_or(&IMPLIED).apply(folder)
    }

    /// Opens a folder, and makes it and those above it if need be.
    fn folder(&mut self, path: &Path) -> io::Result<OwnedFd> {
        match (self.root.as_root(path, OFlags::DIRECTORY), path.parent().zip(path.file_name())) {
            (Err(Errno::NOENT), Some((parent, name))) => {
                let parent = self.folder(parent)?;
                self.entries += 1;
                self.fresh.insert((inode(&parent)?, name.into()));
                self.make_folder(&parent, name, IMPLIED).map_err(|error| match error.kind() {
                    io::ErrorKind::AlreadyExists => {
                        io::Error::other("a link above it leads to nothing in the image")
                    }
                    _ => error,
                })
            }
            (opened, _) => Ok(opened?),
        }
    }

    fn make_folder(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        own: Attributes,
    ) -> io::Result<OwnedFd> {
        sys::mkdirat(parent, name, Mode::RWXU)?;
        let folder = subfolder(parent, name)?.ok_or(Errno::NOENT)?;
        self.folders.insert(inode(&folder)?, own);
        Ok(folder)
    }

    fn create(
        &mut self,
        parent: &Path,
        name: &OsStr,
        member: &mut Member<impl Read>,
    ) -> io::Result<()> {
        let kind = member.header().entry_type();
        let own = Attributes::of(member)?;
        let parent = self.folder(parent)?;
        self.fresh.insert((inode(&parent)?, name.into()));
        if kind.is_dir()
            && let Some(existing) = subfolder(&parent, name)?
        {
            self.folders.insert(inode(&existing)?, own);
            return Ok(());
        }
        // Never written through: the old entry may be a link, or share its inode.
        Folder::remove_in(&parent, name)?;
        let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match kind {
            EntryType::Directory => self.make_folder(&parent, name, own).map(drop),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let file = File::from(sys::openat(&parent, name, flags, Mode::RUSR | Mode::WUSR)?);
                self.fill(&file, member)?;
                own.apply(&file.into())
            }
            EntryType::Symlink => {
                sys::symlinkat(tarball::target(member).map_err(io::Error::other)?, &parent, name)?;
                Ok(sys::utimensat(&parent, name, &own.times(), AtFlags::SYMLINK_NOFOLLOW)?)
            }
            EntryType::Link => {
                let first = member.link_name_bytes().unwrap_or_default();
                let first = tarball::relative(&first).map_err(io::Error::other)?;
                let (folder, old) = first.parent().zip(first.file_name()).ok_or(Errno::INVAL)?;
                let folder = self.root.as_root(folder, OFlags::DIRECTORY)?;
                Ok(sys::linkat(folder, old, &parent, name, AtFlags::empty())?)
            }
            EntryType::Fifo => {
                sys::mknodat(&parent, name, FileType::Fifo, Mode::RUSR, 0)?;
                own.apply(&sys::openat(&parent, name, flags | OFlags::NONBLOCK, Mode::empty())?)
            }
            // A sandbox brings its own /dev, and overlayfs would take device 0:0 for a whiteout.
            EntryType::Char | EntryType::Block => Ok(()),
            other => Err(io::Error::other(format!("its tar type {other:?} is not supported"))),
        }
    }

    fn fill(&mut self, file: &File, member: &mut Member<impl Read>) -> io::Result<()> {
        let mut extensions = member.pax_extensions()?.into_iter().flatten().flatten();
        if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
            return Err(io::Error::other("pax sparse files are not supported"));
        }
        let mut length = 0;
        loop {
            let count = member.read(&mut self.buffer)?;
            if count == 0 {
                self.bytes += length;
                return file.set_len(length);
            }
            write_sparse(file, &self.buffer[..count], length)?;
            length += count as u64;
        }
    }

    fn white_out(&mut self, parent: &Path, hidden: &[u8]) -> io::Result<()> {
        let parent = match self.root.as_root(parent, OFlags::DIRECTORY) {
            Err(Errno::NOENT | Errno::NOTDIR) if hidden != OPAQUE => return Ok(()),
            Err(Errno::NOENT) => self.folder(parent)?,
            opened => opened?,
        };
        if hidden == OPAQUE {
            return names(&parent, 0)?.iter().try_for_each(|name| self.hide(&parent, name, 1));
        }
        self.hide(&parent, OsStr::from_bytes(hidden), 1)
    }

    /// Removes what lower layers left at `name` and beneath it.
    fn hide(&self, parent: &OwnedFd, name: &OsStr, depth: usize) -> io::Result<()> {
        let mut flags = AtFlags::empty();
        if let Some(folder) = subfolder(parent, name)? {
            names(&folder, depth)?
                .iter()
                .try_for_each(|name| self.hide(&folder, name, depth + 1))?;
            flags = AtFlags::REMOVEDIR;
        }
        if self.fresh.contains(&(inode(parent)?, name.into())) {
            return Ok(());
        }
        match sys::unlinkat(parent, name, flags) {
            Ok(()) | Err(Errno::NOENT | Errno::NOTEMPTY) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Attributes {
    fn of(member: &Member<impl Read>) -> io::Result<Self> {
        let header = member.header();
        // Setuid and setgid would lend the rights of the store's owner, who may be root.
        Ok(Self { mode: header.mode()? & 0o1777, time: header.mtime().unwrap_or(0) as i64 })
    }

    fn times(&self) -> Timestamps {
        let time = Timespec { tv_sec: self.time, tv_nsec: 0 };
        Timestamps { last_access: time, last_modification: time }
    }

    fn apply(&self, file: &OwnedFd) -> io::Result<()> {
        sys::futimens(file, &self.times())?;
        Ok(sys::fchmod(file, Mode::from_raw_mode(self.mode))?)
    }
}

fn inode(file: &OwnedFd) -> io::Result<u64> {
    Ok(sys::fstat(file)?.st_ino)
}

/// The entry `name`, if it is a folder and not a link to one.
fn subfolder(parent: &OwnedFd, name: &OsStr) -> io::Result<Option<OwnedFd>> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match sys::openat(parent, name, flags, Mode::empty()) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        opened => Ok(Some(opened?)),
    }
}

/// `depth` bounds the caller's recursion: through links, short paths can build a deep tree.
fn names(folder: &OwnedFd, depth: usize) -> io::Result<Vec<OsString>> {
    if depth > MAX_DEPTH {
        return Err(io::Error::other(format!("it has more than {MAX_DEPTH} levels")));
    }
    let name = |entry: sys::DirEntry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned();
    let names = sys::Dir::read_from(folder)?.map(|entry| entry.map(name));
    let mut names: Vec<OsString> = names.collect::<Result<_, _>>()?;
    names.retain(|name| name != "." && name != "..");
    Ok(names)
}
