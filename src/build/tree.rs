//! Files to copy from or onto, as a context and an image both have them.
//!
//! Every path here is relative to a tree's root. A tree follows no symlink: [`resolve`] does, as if
//! that root were `/`, so nothing can lead out of it.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::pattern;
use crate::image::limits::{MAX_DEPTH, MAX_ENTRIES};
pub(super) use crate::image::tar_reader::clean;
use crate::image::{Step, walk};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Kind {
    Directory,
    File {
        size: u64,
    },
    Symlink {
        target: PathBuf,
    },
    /// Another name for a file at that path.
    HardLink {
        first: PathBuf,
    },
    Fifo,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Owner {
    pub(super) uid: u32,
    pub(super) gid: u32,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub(super) kind: Kind,
    pub(super) mode: u32,
    pub(super) owner: Owner,
    pub(super) mtime: u64,
    /// What the names of one file have in common, where hard links are kept.
    pub(super) inode: Option<u64>,
}

impl Entry {
    /// Something that the build itself makes.
    pub(super) fn new(kind: Kind, mode: u32, owner: Owner) -> Self {
        let mtime = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { kind, mode, owner, mtime, inode: None }
    }

    pub(super) fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }
}

pub(super) trait Lookup {
    /// What is at `path`, which has no symlink before its last name. Devices and sockets count as
    /// absent.
    fn entry(&self, path: &Path) -> Result<Option<Entry>>;
}

pub(super) trait Tree: Lookup {
    /// The sorted names in a directory. Some may have no entry.
    fn names(&self, directory: &Path) -> Result<Vec<OsString>>;

    /// Opens a regular file.
    fn open(&self, path: &Path) -> Result<File>;
}

/// Where `path` leads from `directory`, which has no symlink. That place need not exist.
pub(super) fn resolve(tree: &dyn Lookup, directory: &Path, path: &Path) -> Result<PathBuf> {
    let whole = directory.join(path);
    let too_many_links =
        || Error::invalid(format!("{} leads through too many symlinks", printable(&whole)));
    let mut trail = walk(&PathBuf::new(), &whole, too_many_links, |parent, name| {
        let path = parent.join(name);
        check_depth(&path)?;
        Ok(match tree.entry(&path)? {
            Some(Entry { kind: Kind::Symlink { target }, .. }) => Step::Symlink(target),
            _ => Step::Into(path),
        })
    })?;
    Ok(trail.pop().map(|(_, last)| last).unwrap_or_default())
}

/// The paths that a pattern matches, in order. The last name of each may be a symlink.
pub(super) fn glob(tree: &dyn Tree, pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut matches = vec![PathBuf::new()];
    let mut seen = 0;
    for part in pattern {
        let regex = pattern::of_name(&part.to_string_lossy())?;
        for path in std::mem::take(&mut matches) {
            let directory = match resolve(tree, Path::new(""), &path) {
                // A loop of symlinks is no directory.
                Err(error) if error.kind() == ErrorKind::Invalid => continue,
                resolved => resolved?,
            };
            if !tree.entry(&directory)?.is_some_and(|entry| entry.is_directory()) {
                continue;
            }
            for name in tree.names(&directory)? {
                seen += 1;
                check_count(seen)?;
                let path = directory.join(&name);
                if regex.is_match(&name.to_string_lossy()) && tree.entry(&path)?.is_some() {
                    matches.push(path);
                }
            }
        }
    }
    Ok(matches)
}

pub(super) fn check_depth(path: &Path) -> Result<()> {
    if path.iter().count() > MAX_DEPTH {
        return Err(Error::invalid(format!("a path may have at most {MAX_DEPTH} levels")));
    }
    Ok(())
}

pub(super) fn check_count(entries: usize) -> Result<()> {
    if entries > MAX_ENTRIES {
        return Err(Error::invalid(format!("a step may take at most {MAX_ENTRIES} files")));
    }
    Ok(())
}
