//! Reaches the paths of a listing on disk, through no symlink.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::Scope;
use crate::Result;
use crate::error::Context;
use crate::host_path::Folder;

pub(super) struct Roots {
    workspace: Folder,
    repository: Option<(PathBuf, Folder)>,
}

impl Roots {
    pub(super) fn open(scope: &Scope) -> Result<Self> {
        let workspace = Folder::without_symlinks(&scope.workspace)
            .cannot_at("open the workspace", &scope.workspace)
            .map_err(|error| error.with_help("it must be a directory at that very path"))?;
        let open = |path: &PathBuf| Some((path.clone(), Folder::without_symlinks(path).ok()?));
        Ok(Self { workspace, repository: scope.repository.as_ref().and_then(open) })
    }

    pub(super) fn paths(&self) -> Vec<PathBuf> {
        let repository = self.repository.iter().map(|(path, _)| path.clone());
        [PathBuf::new()].into_iter().chain(repository).collect()
    }

    fn locate<'a>(&self, path: &'a Path) -> io::Result<(&Folder, &'a Path)> {
        if path.is_relative() {
            return Ok((&self.workspace, path));
        }
        let found = self.repository.as_ref();
        let found = found.and_then(|(top, folder)| Some((folder, path.strip_prefix(top).ok()?)));
        found.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub(super) fn at(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let (root, rest) = self.locate(path)?;
        root.at(rest, flags, 0)
    }

    /// An `O_PATH` descriptor of a directory, which needs no right on the directory itself.
    pub(super) fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        match self.locate(path)? {
            (root, rest) if rest.as_os_str().is_empty() => root.as_fd().try_clone_to_owned(),
            (root, rest) => root.at(rest, OFlags::PATH | OFlags::DIRECTORY, 0),
        }
    }

    /// The directory that holds `path`, and the name in it.
    pub(super) fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (root, rest) = self.locate(path)?;
        root.parent(rest)
    }
}
