//! An image's whole tree in one directory, for programs on the host. No sandbox uses it.
//!
//! A hard link to a layer's file would raise the link count that machines see. So each layer keeps one
//! copy of such a file, and the trees of all its images link to that.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use coldroom_jail::User;
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Mode, OFlags, Timespec};
use rustix::process::{getegid, geteuid};
use sha2::{Digest, Sha256};

use super::attributes::{Attributes, Xattrs};
use super::tree::Stat;
use super::{Image, Tree, sparse};
use crate::error::Context;
use crate::store::layout::image::ROOT;
use crate::store::layout::layer::COPIES;
use crate::store::{Folder, Store};
use crate::{Error, Result};

impl Image {
    /// A directory with all of its files, which stays for as long as the image. For an image of
    /// several layers, the first call makes it.
    pub(crate) fn whole_tree(&self, store: &Store) -> Result<PathBuf> {
        if let [only] = &self.layers[..] {
            return Ok(only.clone());
        }
        let whole = self.folder.join(ROOT);
        if whole.exists() {
            return Ok(whole);
        }
        let temp = store.temp_dir()?;
        let scratch = Folder::open(temp.path())?;
        let mut writer = Writer { tree: self.tree()?, scratch: &scratch, copies: HashMap::new() };
        writer.add(&scratch, ROOT.as_ref(), Path::new(""))?;
        match fs::rename(temp.path().join(ROOT), &whole) {
            // Another process was quicker.
            Err(_) if whole.exists() => Ok(whole),
            moved => moved.cannot_at("create", &whole).map(|()| whole),
        }
    }
}

struct Writer<'a> {
    tree: Tree,
    scratch: &'a Folder,
    /// For each inode of the layers, so that its names stay one file.
    copies: HashMap<u64, PathBuf>,
}

impl Writer<'_> {
    /// Makes the image's `path` as `name` in `parent`.
    fn add(&mut self, parent: &Folder, name: &OsStr, path: &Path) -> Result<()> {
        let stat = self.tree.stat(path)?;
        let stat = stat.ok_or_else(|| Error::failed("the image changed meanwhile"))?;
        let made = match stat.kind {
            FileType::Directory => {
                sys::mkdirat(parent, name, Mode::RWXU).cannot_at("copy", path)?;
                let folder = parent.folder(name.as_ref()).cannot_at("copy", path)?;
                for name in self.tree.names(path)? {
                    self.add(&folder, &name, &path.join(&name))?;
                }
                Ok(())
            }
            FileType::Symlink => sys::symlinkat(self.tree.read_link(path)?, parent, name),
            FileType::Fifo => sys::mknodat(parent, name, FileType::Fifo, Mode::RUSR, 0),
            _ => {
                let copy = self.copy_of(path, &stat)?;
                return sys::linkat(CWD, copy, parent, name, AtFlags::empty())
                    .cannot_at("copy", path);
            }
        };
        made.cannot_at("copy", path)?;
        plain(&stat).apply(parent.as_fd(), name, stat.kind).cannot_at("copy", path)
    }

    fn copy_of(&mut self, path: &Path, stat: &Stat) -> Result<&Path> {
        let place = match self.copies.entry(stat.inode) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(place) => place,
        };
        let folder = self.tree.layer_of(path)?.with_file_name(COPIES);
        let name = hex::encode(&Sha256::digest(path.as_os_str().as_bytes())[..16]);
        let copy = folder.join(&name);
        if !copy.exists() {
            let from = self.tree.open(path)?;
            let make = || {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                sparse::copy(&from, &self.scratch.at(name.as_ref(), flags, 0o600)?.into())?;
                plain(stat).apply(self.scratch.as_fd(), name.as_ref(), stat.kind)?;
                fs::create_dir_all(&folder)?;
                // Not a rename, which could take the file from under another process's link.
                match sys::linkat(self.scratch, &name, CWD, &copy, AtFlags::empty()) {
                    Err(rustix::io::Errno::EXIST) => io::Result::Ok(()),
                    linked => Ok(linked?),
                }
            };
            make().cannot_at("copy", path)?;
        }
        Ok(place.insert(copy))
    }
}

/// As release 0.1.0 unpacked everything: the caller's, with no set-id bit and no xattr.
fn plain(stat: &Stat) -> Attributes {
    Attributes {
        mode: stat.mode & 0o1777,
        owner: User { uid: geteuid().as_raw(), gid: getegid().as_raw() },
        modified: Timespec { tv_sec: stat.mtime, tv_nsec: 0 },
        xattrs: Xattrs::new(),
    }
}
