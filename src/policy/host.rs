//! What resolving needs to know of the caller, and how host paths really resolve.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

/// As many as the kernel follows.
pub(crate) const MOST_LINKS: usize = 40;

pub(crate) struct Host {
    pub(crate) env: BTreeMap<OsString, OsString>,
    /// The caller's real HOME, if it has one.
    pub(crate) home: Option<PathBuf>,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
}

impl Host {
    pub(crate) fn current() -> Self {
        Self {
            env: env::vars_os().collect(),
            home: env::home_dir().and_then(|home| home.canonicalize().ok()),
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
        }
    }

    pub(crate) fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// Whether `path` is HOME or a folder above it.
    pub(crate) fn home_is_in(&self, path: &Path) -> bool {
        self.home.as_deref().unwrap_or(Path::new("/")).starts_with(path)
    }
}

/// A path followed to its end.
#[derive(Debug)]
pub(crate) struct ResolvedPath {
    pub(crate) real: PathBuf,
    /// The real path of each link on the way, with its text.
    pub(crate) links: Vec<(PathBuf, PathBuf)>,
    pub(crate) exists: bool,
}

/// What is at a path, as far as resolving it is concerned.
pub(crate) enum Entry {
    Missing,
    Symlink(PathBuf),
    Other,
}

impl Entry {
    pub(crate) fn on_host(path: &Path) -> io::Result<Self> {
        match fs::read_link(path) {
            Ok(to) => Ok(Self::Symlink(to)),
            Err(error) => match error.kind() {
                io::ErrorKind::InvalidInput => Ok(Self::Other),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(Self::Missing),
                _ => Err(error),
            },
        }
    }
}

type Lookup<'a> = &'a dyn Fn(&Path) -> io::Result<Entry>;

impl ResolvedPath {
    /// Follows a host path as far as it exists, and takes the rest as it is written.
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        Self::through(&std::path::absolute(path)?, &Entry::on_host)
    }

    /// Follows a host path that must exist.
    pub(crate) fn existing(path: &Path) -> io::Result<Self> {
        let resolved = Self::of(path)?;
        if resolved.exists { Ok(resolved) } else { Err(rustix::io::Errno::NOENT.into()) }
    }

    /// Follows an absolute path in the tree that `lookup` describes.
    pub(crate) fn through(path: &Path, lookup: Lookup) -> io::Result<Self> {
        let mut resolved = Self { real: "/".into(), links: Vec::new(), exists: true };
        resolved.follow(path, lookup)?;
        Ok(resolved)
    }

    fn follow(&mut self, path: &Path, lookup: Lookup) -> io::Result<()> {
        for part in path.components() {
            match part {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => _ = self.real.pop(),
                Component::Normal(name) => self.enter(name, lookup)?,
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Ok(())
    }

    fn enter(&mut self, name: &OsStr, lookup: Lookup) -> io::Result<()> {
        self.real.push(name);
        match lookup(&self.real)? {
            Entry::Symlink(_) if self.links.len() == MOST_LINKS => {
                return Err(rustix::io::Errno::LOOP.into());
            }
            Entry::Symlink(to) => {
                self.links.push((self.real.clone(), to.clone()));
                self.real.pop();
                self.follow(&to, lookup)?;
            }
            Entry::Missing => self.exists = false,
            Entry::Other => {}
        }
        Ok(())
    }
}

/// Whether one path is, or lies in, the other.
pub(crate) fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// Where `path` ends up if `from` moves to `to`. A path outside `from` stays as it is.
pub(crate) fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) => to.iter().chain(rest).collect(),
        Err(_) => path.to_owned(),
    }
}
