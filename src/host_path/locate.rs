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
use super::symlinks::{self, Rest, Step, Tree};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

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
    let ends_in_slash = written.ends_with(b"/") || written.ends_with(b"/.");
    let start = if path.is_absolute() { "/".into() } else { std::env::current_dir()? };
    let mut cursor = Cursor {
        here: handle(CWD, if path.is_absolute() { "/" } else { "." })?,
        above: Vec::new(),
        last: if ends_in_slash { LastLink::Follow } else { last },
        name: ".".into(),
        rest: PathBuf::new(),
    };
    let resolution = symlinks::resolve(&mut cursor, start, path)?;
    let Cursor { here, name, rest, .. } = cursor;
    let links = resolution.links.into_iter().map(|(link, _)| link).collect();
    Ok((Located { parent: here.into(), name, rest, real: resolution.real }, links))
}

/// The host's tree, walked one descriptor at a time.
struct Cursor {
    here: OwnedFd,
    /// `..` goes back along these, since a running sandbox may move the directory that we are in.
    above: Vec<OwnedFd>,
    last: LastLink,
    /// The entry of `here` at which the walk stopped, and what the path names beneath it.
    name: OsString,
    rest: PathBuf,
}

impl Tree for Cursor {
    fn enter(&mut self, path: &Path, rest: &Rest) -> io::Result<Step> {
        let name = path.file_name().unwrap_or_default();
        let entry = match handle(&self.here, name) {
            Err(Errno::NOENT) if !rest.goes_up() => {
                self.name = name.into();
                self.rest = rest.names().collect();
                return Ok(Step::Stop);
            }
            entry => entry?,
        };
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&entry)?.st_mode);
        // Only the kernel can follow /proc/self/fd/N.
        let follows_last = self.last == LastLink::Follow && !path.starts_with("/proc");
        match kind {
            FileType::Symlink if follows_last || !rest.is_empty() => {
                let target = rustix::fs::readlinkat(&entry, "", Vec::new())?;
                Ok(Step::Follow(OsString::from_vec(target.into_bytes()).into()))
            }
            _ if rest.is_empty() => {
                self.name = name.into();
                Ok(Step::Stop)
            }
            FileType::Directory => {
                self.above.push(std::mem::replace(&mut self.here, entry));
                Ok(Step::Continue)
            }
            _ => Err(Errno::NOTDIR.into()),
        }
    }

    fn go_up(&mut self) -> io::Result<()> {
        self.here = match self.above.pop() {
            Some(parent) => parent,
            None => handle(&self.here, "..")?,
        };
        Ok(())
    }

    fn go_to_root(&mut self) -> io::Result<()> {
        self.here = handle(CWD, "/")?;
        self.above.clear();
        Ok(())
    }
}

fn handle(dir: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    rustix::fs::openat(dir, name, HANDLE, Mode::empty())
}
