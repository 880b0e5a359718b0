//! What resolving needs to know of the caller, and how host paths really resolve.

pub(crate) mod libraries;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::host_path::symlinks::{self, Resolution, Rest, Step, Tree};

const XDG: [(&str, &str); 3] = [
    (".local/share", "XDG_DATA_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".cache", "XDG_CACHE_HOME"),
];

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

    /// A tool's default directory, which starts at HOME unless an XDG variable has moved it.
    pub(crate) fn in_home(&self, path: &Path) -> Option<PathBuf> {
        for (usual, variable) in XDG {
            if let Ok(rest) = path.strip_prefix(usual)
                && let Some(moved) = self.var(variable)
            {
                return Some(Path::new(moved).join(rest));
            }
        }
        Some(self.home.as_ref()?.join(path))
    }

    pub(crate) fn profiles(&self) -> Option<PathBuf> {
        self.in_home(".config/coldroom/profiles".as_ref()).filter(|folder| folder.is_absolute())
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
        let mut tree = ByName { lookup, exists: true };
        let Resolution { real, links } = symlinks::resolve(&mut tree, "/".into(), path)?;
        Ok(Self { real, links, exists: tree.exists })
    }
}

/// A tree that is looked up by name, and in which a path may go on past what exists.
struct ByName<'a> {
    lookup: Lookup<'a>,
    exists: bool,
}

impl Tree for ByName<'_> {
    fn enter(&mut self, path: &Path, _: &Rest) -> io::Result<Step> {
        match (self.lookup)(path)? {
            Entry::Symlink(target) => return Ok(Step::Follow(target)),
            Entry::Missing => self.exists = false,
            Entry::Other => {}
        }
        Ok(Step::Continue)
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
