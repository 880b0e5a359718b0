//! Only what exists can be mounted over, so a git folder gets harmless files while a command runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;

use super::locks::{self, TreeLock};
use crate::Result;
use crate::error::Context;
use crate::policy::guards::placeholder;

/// So many git folders stay open and locked. One [`TreeLock`] stands for all the others.
const MOST_OPEN: usize = 32;

type Names = BTreeSet<&'static str>;

/// Runs share the files. The last to end removes them, together with those that a killed run left.
#[derive(Default)]
pub(super) struct Placeholders {
    open: Vec<GitFolder>,
    closed: Vec<(PathBuf, Names)>,
    tree_lock: Option<TreeLock>,
}

impl Placeholders {
    pub(super) fn make(wanted: &BTreeMap<PathBuf, Names>) -> Result<Self> {
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_by_key(|(path, _)| path.iter().count());
        let (shallow, deep) = wanted.split_at(wanted.len().min(MOST_OPEN));
        let mut made = Self::default();
        for &(path, names) in shallow {
            made.open.push(GitFolder::open(path, names)?);
        }
        made.open.iter().try_for_each(GitFolder::add_all)?;
        if let Some(top) = common_ancestor(deep.iter().map(|(path, _)| path.as_path())) {
            made.tree_lock = Some(TreeLock::new(top).cannot_at("lock", top)?);
        }
        for &(path, names) in deep {
            made.closed.push((path.clone(), names.clone()));
            GitFolder::open(path, names)?.add_all()?;
        }
        Ok(made)
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        self.tree_lock = None;
        let reopened = self.closed.iter().flat_map(|(path, names)| GitFolder::open(path, names));
        self.open.drain(..).chain(reopened).for_each(GitFolder::remove_unless_shared);
    }
}

fn common_ancestor<'a>(paths: impl Iterator<Item = &'a Path>) -> Option<&'a Path> {
    paths.reduce(|top, path| top.ancestors().find(|above| path.starts_with(above)).unwrap_or(top))
}

struct GitFolder {
    path: PathBuf,
    folder: File,
    names: Names,
}

impl GitFolder {
    fn open(path: &Path, names: &Names) -> Result<Self> {
        let folder = open(CWD, path, OFlags::DIRECTORY).cannot_at("protect", path)?;
        Ok(Self { path: path.to_owned(), folder, names: names.clone() })
    }

    /// Also takes the folder's shared lock, until this is dropped.
    fn add_all(&self) -> Result<()> {
        locks::share(&self.folder).cannot_at("lock", &self.path)?;
        for name in &self.names {
            let added = self.add(name.as_ref(), placeholder(name));
            added.cannot_at("protect", self.path.join(name))?;
        }
        Ok(())
    }

    fn remove_unless_shared(self) {
        // In this order: a run that locks the tree later then waits for the folder's lock.
        if self.folder.try_lock().is_ok() && !TreeLock::is_held_over(&self.path) {
            for name in &self.names {
                _ = self.remove(name);
            }
        }
    }

    /// Makes a file, or with no content a folder, unless something has its name.
    fn add(&self, name: &Path, content: Option<&[u8]>) -> io::Result<()> {
        match open(&self.folder, name, OFlags::PATH) {
            Err(Errno::NOENT) => {}
            found => return Ok(found.map(drop)?),
        }
        let above = Path::new(".").join(name.parent().unwrap_or(name));
        self.add(&above, None)?;
        let folder = open(&self.folder, &above, OFlags::DIRECTORY)?;
        let like = folder.metadata()?;
        let name = Path::new(name.file_name().unwrap_or_default());
        let mode =
            Mode::from_raw_mode(like.mode() & if content.is_some() { 0o664 } else { 0o2775 });
        let adopt = |made: &File| {
            // Only root can give a file away, and only root needs to.
            _ = fchown(made, Some(like.uid()), Some(like.gid()));
            _ = rustix::fs::fchmod(made, mode);
        };
        let made = match content {
            None => rustix::fs::mkdirat(&folder, name, mode)
                .and_then(|()| open(&folder, name, OFlags::DIRECTORY))
                .map(|made| adopt(&made)),
            Some(content) => {
                // Git stops at an empty `commondir`, so the file gets its name once it is whole.
                let draft = format!("coldroom-{}.tmp", rustix::thread::gettid().as_raw_pid());
                let remove = || _ = rustix::fs::unlinkat(&folder, &draft, AtFlags::empty());
                remove();
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(rustix::fs::openat(&folder, &draft, flags, mode)?);
                adopt(&file);
                file.write_all(content).inspect_err(|_| remove())?;
                let named = match rustix::fs::renameat_with(
                    &folder,
                    &draft,
                    &folder,
                    name,
                    RenameFlags::NOREPLACE,
                ) {
                    // NFS has no such rename, and FAT has no links.
                    Err(Errno::INVAL) => {
                        rustix::fs::linkat(&folder, &draft, &folder, name, AtFlags::empty())
                    }
                    named => named,
                };
                remove();
                named
            }
        };
        match made {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let Some(content) = placeholder(name) else { return Ok(()) };
        let (above, name) = name.rsplit_once('/').unwrap_or((".", name));
        let folder = open(&self.folder, above.as_ref(), OFlags::DIRECTORY)?;
        let mut held = Vec::new();
        open(&folder, name.as_ref(), OFlags::NONBLOCK)?.take(16).read_to_end(&mut held)?;
        if held == content {
            rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
        }
        Ok(())
    }
}

impl Drop for GitFolder {
    fn drop(&mut self) {
        // A child that another thread has just forked may still hold the descriptor.
        _ = self.folder.unlock();
    }
}

fn open(from: impl AsFd, path: &Path, flags: OFlags) -> Result<File, Errno> {
    let flags = flags | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}
