//! Follows a path that a user named, and refuses the links that a sandbox could have planted.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::Folder;
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

type IsGuarded = dyn Fn(&Path) -> bool;

/// The directories that a sandbox could have written. A symlink in one of them is followed only if
/// the path ends in that same directory, at a place that the sandbox could reach by itself.
pub(crate) struct Writable {
    /// Real paths of workspaces and writable grants.
    known: Vec<PathBuf>,
    /// Real paths of directories that are a workspace by default, such as the current one.
    likely: Vec<PathBuf>,
    is_guarded: Box<IsGuarded>,
}

/// What to do if a path's last name is a symlink. A trailing slash always follows it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LastLink {
    Follow,
    Keep,
}

/// Where a path leads.
pub(crate) struct Located {
    /// The last directory on the way that exists.
    pub(crate) parent: Folder,
    /// The entry of `parent` that comes next. It may be missing, or be `.`.
    pub(crate) name: OsString,
    /// What the path names beneath `name`, if that is missing.
    pub(crate) rest: PathBuf,
    pub(crate) real: PathBuf,
}

impl Writable {
    /// The current directory, which is the default workspace of every command.
    pub(crate) fn here() -> Self {
        let nothing =
            Self { known: Vec::new(), likely: Vec::new(), is_guarded: Box::new(|_| false) };
        nothing.and_likely(Path::new("."))
    }

    /// Adds a workspace or a writable grant. One that is gone holds no link.
    pub(crate) fn and(mut self, dir: &Path) -> Self {
        self.known.extend(dir.canonicalize().ok().filter(|real| real != Path::new("/")));
        self
    }

    /// Adds a directory that may have been a workspace. One that holds HOME is not taken for one,
    /// since that needs `--force`, and neither is the kernel's own.
    pub(crate) fn and_likely(mut self, dir: &Path) -> Self {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let home = home.unwrap_or_else(|| "/".into());
        if let Ok(real) = dir.canonicalize()
            && !home.starts_with(&real)
            && !is_kernel_path(&real)
        {
            self.likely.push(real);
        }
        self
    }

    /// Says which real paths are hidden or protected, so that no planted link leads to them.
    pub(crate) fn guarding(self, is_guarded: impl Fn(&Path) -> bool + 'static) -> Self {
        Self { is_guarded: Box::new(is_guarded), ..self }
    }

    /// The writable directory that holds a real path.
    pub(super) fn holder(&self, real: &Path) -> Option<&PathBuf> {
        [&self.known, &self.likely]
            .into_iter()
            .find_map(|dirs| dirs.iter().filter(|dir| real.starts_with(dir)).min())
    }

    /// `action` is for errors: "cannot `action` `path`".
    pub(crate) fn locate(&self, action: &str, path: &Path, last: LastLink) -> Result<Located> {
        let (located, links) = walk(path, last).cannot_at(action, path)?;
        for link in links {
            let Some(holder) = self.holder(&link) else { continue };
            let is_open = match located.real.strip_prefix(holder) {
                Ok(inside) => !inside.iter().any(|name| name == ".git"),
                Err(_) => false,
            };
            if !is_open || (self.is_guarded)(&located.real) {
                let link = printable(link);
                let real = printable(&located.real);
                let message = format!("{link} is a link that a sandbox could have made");
                return Err(Error::refused(message)
                    .with_help(format!("if you mean to {action} {real}, name that path")));
            }
        }
        Ok(located)
    }

    /// Opens a file to read. It may be a pipe only where no sandbox could have made it.
    pub(crate) fn open(&self, path: &Path) -> Result<File> {
        let located = self.locate("read", path, LastLink::Follow)?;
        if self.holder(&located.real).is_none() {
            return located.open(OFlags::RDONLY).cannot_at("read", path);
        }
        let file = located.open(OFlags::RDONLY | OFlags::NONBLOCK).cannot_at("read", path)?;
        let kind = file.metadata().cannot_at("read", path)?.file_type();
        if kind.is_file() || kind.is_dir() {
            return Ok(file);
        }
        Err(Error::refused(format!("{} is not a regular file", printable(path)))
            .with_help("a sandbox could have made it: remove it, or name another file"))
    }

    pub(crate) fn open_folder(&self, path: &Path) -> Result<Folder> {
        let located = self.locate("open", path, LastLink::Follow)?;
        located.open_folder().cannot_at("open", path)
    }
}

impl Located {
    /// What is there, if anything.
    pub(crate) fn kind(&self) -> io::Result<Option<FileType>> {
        match rustix::fs::statat(&self.parent, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            status => Ok(Some(FileType::from_raw_mode(status?.st_mode))),
        }
    }

    /// Fails unless the directory that is to hold the path exists.
    pub(crate) fn require_parent(&self) -> io::Result<()> {
        if self.rest == Path::new("") { Ok(()) } else { Err(Errno::NOENT.into()) }
    }

    pub(crate) fn open_folder(&self) -> io::Result<Folder> {
        self.require_parent()?;
        self.parent.folder(self.name.as_ref())
    }

    pub(super) fn open(&self, mut flags: OFlags) -> io::Result<File> {
        self.require_parent()?;
        // Only the kernel can follow /proc/self/fd/N.
        if !self.real.starts_with("/proc") {
            flags |= OFlags::NOFOLLOW;
        }
        flags |= OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.parent, &self.name, flags, Mode::empty())?.into())
    }
}

/// Whether a real path is a device or one of a process's descriptors.
pub(super) fn is_kernel_path(real: &Path) -> bool {
    real.starts_with("/proc") || real.starts_with("/dev") && !real.starts_with("/dev/shm")
}

/// Also gives the real path of each link that was followed.
fn walk(path: &Path, last: LastLink) -> io::Result<(Located, Vec<PathBuf>)> {
    let written = path.as_os_str().as_bytes();
    if written.is_empty() {
        return Err(Errno::NOENT.into());
    }
    let follows_last =
        last == LastLink::Follow || written.ends_with(b"/") || written.ends_with(b"/.");
    let mut real = if path.is_absolute() { "/".into() } else { std::env::current_dir()? };
    let mut here = handle(CWD, if path.is_absolute() { "/" } else { "." })?;
    // `..` goes back along these, since a running sandbox may move the directory that we are in.
    let mut above: Vec<OwnedFd> = Vec::new();
    let mut pending: Vec<OsString> = names(path).collect();
    let mut links = Vec::new();
    while let Some(name) = pending.pop() {
        if name == ".." {
            here = match above.pop() {
                Some(parent) => parent,
                None => handle(&here, "..")?,
            };
            real.pop();
            continue;
        }
        real.push(&name);
        let is_last = pending.is_empty();
        let entry = match handle(&here, &name) {
            Err(Errno::NOENT) if !pending.iter().any(|name| name == "..") => {
                let rest: PathBuf = pending.iter().rev().collect();
                real.extend(&rest);
                return Ok((Located { parent: here.into(), name, rest, real }, links));
            }
            entry => entry?,
        };
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&entry)?.st_mode);
        let is_descriptor = real.starts_with("/proc");
        if is_last && (kind != FileType::Symlink || !follows_last || is_descriptor) {
            return Ok((Located { parent: here.into(), name, rest: PathBuf::new(), real }, links));
        }
        match kind {
            FileType::Directory => above.push(std::mem::replace(&mut here, entry)),
            FileType::Symlink if links.len() == MOST_LINKS => return Err(Errno::LOOP.into()),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(&entry, "", Vec::new())?;
                let target = PathBuf::from(OsString::from_vec(target.into_bytes()));
                links.push(real.clone());
                real.pop();
                if target.is_absolute() {
                    here = handle(CWD, "/")?;
                    real = "/".into();
                    above.clear();
                }
                pending.extend(names(&target));
            }
            _ => return Err(Errno::NOTDIR.into()),
        }
    }
    Ok((Located { parent: here.into(), name: ".".into(), rest: PathBuf::new(), real }, links))
}

/// A path's names, last first.
fn names(path: &Path) -> impl Iterator<Item = OsString> {
    path.iter().rev().filter(|name| *name != "/" && *name != ".").map(OsString::from)
}

fn handle(dir: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(dir, name, HANDLE, Mode::empty())
}
