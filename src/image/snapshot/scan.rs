//! Lists a directory in overlayfs's form, which a sandbox may have written.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, Stat};
use rustix::io::Errno;

use crate::error::Context;
use crate::image::limits::{MAX_DEPTH, MAX_ENTRIES};
use crate::image::tar_writer::Time;
use crate::store::Folder;
use crate::text::printable;
use crate::{Error, Result};

const OPAQUE: &str = "user.overlay.opaque";
/// In a tar, a name that starts with this removes a file.
pub(super) const WHITEOUT: &str = ".wh.";

#[derive(Debug, Default)]
pub(super) struct Directory {
    /// Whether it hides what lower layers have at its path.
    pub(super) is_opaque: bool,
    /// Sorted by name.
    pub(super) entries: Vec<Entry>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) name: OsString,
    pub(super) kind: Kind,
    pub(super) stamp: Stamp,
    /// A hash of all that a layer would hold of it, if it can change and keep its stamp.
    pub(super) fingerprint: Option<Box<[u8; 32]>>,
}

#[derive(Debug)]
pub(super) enum Kind {
    File,
    Symlink,
    Fifo,
    Directory(Box<Directory>),
    /// A whiteout. Also a socket or a device, which hides a lower file and is not kept itself.
    Nothing,
}

/// What `stat` says, with ids as the [`Steward`](coldroom_jail::Steward) sees them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    pub(super) inode: u64,
    pub(super) size: u64,
    pub(super) mode: u32,
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) has_other_names: bool,
    pub(super) modified: Time,
    pub(super) changed: Time,
}

impl Stamp {
    fn of(stat: &Stat) -> Self {
        Self {
            inode: stat.st_ino,
            size: stat.st_size as u64,
            mode: stat.st_mode & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            has_other_names: stat.st_nlink > 1,
            modified: Time { seconds: stat.st_mtime, nanoseconds: stat.st_mtime_nsec as u32 },
            changed: Time { seconds: stat.st_ctime, nanoseconds: stat.st_ctime_nsec as u32 },
        }
    }
}

impl Entry {
    pub(super) fn directory(&self) -> Option<&Directory> {
        match &self.kind {
            Kind::Directory(directory) => Some(directory),
            _ => None,
        }
    }

    pub(super) fn exists(&self) -> bool {
        !matches!(self.kind, Kind::Nothing)
    }
}

impl Directory {
    /// Lists all that is beneath `top`. It follows no link.
    pub(super) fn scan(top: &Folder) -> Result<Self> {
        let buffer = Box::new_uninit_slice(32 << 10);
        let mut scan = Scan { path: "/".into(), left: MAX_ENTRIES, buffer };
        scan.directory(top, ".".as_ref(), 0)
    }

    /// Leaves out `names` of the directory `parent`, which is in this one.
    pub(super) fn forget(&mut self, parent: &str, names: &[&str]) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.name == parent)
            && let Kind::Directory(parent) = &mut entry.kind
        {
            parent.entries.retain(|entry| !names.iter().any(|name| entry.name == *name));
        }
    }

    /// The latest change to any inode beneath it.
    pub(super) fn last_change(&self) -> Time {
        let latest = |entry: &Entry| {
            entry.stamp.changed.max(entry.directory().map(Self::last_change).unwrap_or_default())
        };
        self.entries.iter().map(latest).max().unwrap_or_default()
    }
}

struct Scan {
    /// Of the directory at hand, as the machine sees it.
    path: PathBuf,
    /// How many more entries there may be.
    left: usize,
    buffer: Box<[MaybeUninit<u8>]>,
}

impl Scan {
    fn directory(&mut self, parent: impl AsFd, name: &OsStr, depth: usize) -> Result<Directory> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let here =
            rustix::fs::openat(parent, name, flags, Mode::empty()).cannot_at("list", &self.path)?;
        let is_opaque = is_opaque(&here).cannot_at("read", &self.path)?;
        let mut entries = self.entries(&here)?;
        if depth == MAX_DEPTH && !entries.is_empty() {
            return Err(too_much(&self.path, &format!("{MAX_DEPTH} levels")));
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        entries.shrink_to_fit();
        for entry in &mut entries {
            if let Kind::Directory(directory) = &mut entry.kind {
                self.path.push(&entry.name);
                **directory = self.directory(here.as_fd(), &entry.name, depth + 1)?;
                self.path.pop();
            }
        }
        Ok(Directory { is_opaque, entries })
    }

    /// Its directories are still empty.
    fn entries(&mut self, here: &OwnedFd) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut listing = RawDir::new(here, &mut self.buffer);
        while let Some(listed) = listing.next() {
            let listed = listed.cannot_at("list", &self.path)?;
            let name = OsStr::from_bytes(listed.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            if self.left == 0 {
                return Err(too_much(&self.path, &format!("{MAX_ENTRIES} entries")));
            }
            self.left -= 1;
            if name.as_bytes().starts_with(WHITEOUT.as_bytes()) {
                return Err(reserved(&self.path.join(name)));
            }
            let stat = match rustix::fs::statat(here, listed.file_name(), AtFlags::SYMLINK_NOFOLLOW)
            {
                Ok(stat) => stat,
                failed => failed.cannot_at("read", self.path.join(name))?,
            };
            let kind = match FileType::from_raw_mode(stat.st_mode) {
                FileType::RegularFile => Kind::File,
                FileType::Symlink => Kind::Symlink,
                FileType::Fifo => Kind::Fifo,
                FileType::Directory => Kind::Directory(Box::default()),
                _ => Kind::Nothing,
            };
            let stamp = Stamp::of(&stat);
            entries.push(Entry { name: name.into(), kind, stamp, fingerprint: None });
        }
        Ok(entries)
    }
}

fn is_opaque(directory: &OwnedFd) -> rustix::io::Result<bool> {
    let mut value = [0; 1];
    match rustix::fs::fgetxattr(directory, OPAQUE, &mut value[..]) {
        Ok(_) => Ok(value == *b"y"),
        Err(Errno::NODATA | Errno::NOTSUP | Errno::RANGE) => Ok(false),
        Err(errno) => Err(errno),
    }
}

fn too_much(path: &Path, limit: &str) -> Error {
    let start: PathBuf = path.iter().take(8).collect();
    Error::refused(format!("a layer has at most {limit}, and {} passes that", printable(&start)))
        .with_help("remove what the image does not need")
}

fn reserved(path: &Path) -> Error {
    let path = printable(path);
    Error::refused(format!("an image cannot hold {path}: there `{WHITEOUT}` marks a removed file"))
        .with_help("rename or remove it")
}
