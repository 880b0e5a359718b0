//! Frozen candidates and checkpoints, by content. [`layout`] says where each thing is on disk.
//!
//! Two rules keep a shared store valid. Everything is made in `tmp/` and renamed into place, the
//! data before the record that refers to it. And whoever uses a thing holds an `flock` on it,
//! which the kernel drops even after a kill.

#[cfg(feature = "cli")]
mod archive;
mod candidate;
mod diff;
mod files;
mod freeze;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gc;
pub(crate) mod history;
mod id;
pub(crate) mod layout;
mod manifest;
mod pack;
mod placeholders;
mod progress;
mod restore;
pub(crate) mod stamps;
#[cfg(feature = "images")]
pub(crate) mod tarball;
#[cfg(test)]
mod tests;
mod tree;
mod variant;
mod view;
mod walk;
mod write;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use candidate::Candidate;
pub use diff::{Change, ChangeKind, diff};
pub(crate) use files::{FileLock, TempDir, lock_if_idle, names_in, write_sparse};
pub use freeze::Frozen;
pub(crate) use gc::{GcMode, Released};
pub use id::CandidateId;
pub(crate) use manifest::join;
pub(crate) use progress::Progress;
pub(crate) use tree::{Entry, Kind};
pub(crate) use variant::Edit;
pub(crate) use view::{Rehash, View};

use crate::error::Context;
pub(crate) use crate::host_path::{Folder, remove_tree};
use crate::text::printable;
use crate::{Error, ErrorKind, Result, parallel};

pub(crate) const VERSION: u32 = 1;
const FORMAT: &str = "coldroom-store";

/// A private folder of candidates and runs, which any number of processes may share.
#[derive(Debug, Clone)]
pub struct Store {
    path: PathBuf,
    progress: bool,
}

impl Store {
    /// Opens the store in `dir`, and makes it if `dir` is missing or empty.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        let marker = fs::read(layout::marker(dir)).unwrap_or_default();
        if marker.is_empty() {
            create(dir)?;
        } else {
            versioned(&marker, FORMAT, dir)?;
        }
        let path = dir.canonicalize().cannot_at("open the store", dir)?;
        let status = fs::metadata(&path).cannot_at("open the store", dir)?;
        if status.uid() != rustix::process::geteuid().as_raw() {
            let message = format!("the store {} belongs to another user", printable(dir));
            return Err(Error::refused(message).with_help("name one of your own with `--store`"));
        }
        if status.mode() & 0o077 != 0 {
            fs::set_permissions(&path, fs::Permissions::from_mode(0o700))
                .cannot_at("keep other users out of", dir)?;
        }
        Ok(Self { path, progress: false })
    }

    /// `$COLDROOM_STORE`, else `$XDG_STATE_HOME/coldroom`, else `~/.local/state/coldroom`.
    pub fn default_dir() -> Result<PathBuf> {
        let set = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let state = || {
            let named = set("XDG_STATE_HOME").filter(|path| path.is_absolute());
            named.or_else(|| Some(std::env::home_dir()?.join(".local/state")))
        };
        set("COLDROOM_STORE").or_else(|| Some(state()?.join("coldroom"))).ok_or_else(|| {
            Error::invalid("there is no home folder to keep the store in")
                .with_help("set COLDROOM_STORE, or pass `--store DIR`")
        })
    }

    /// The store's folder: absolute, and free of links.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Shows a bar for slow steps, if stderr is a terminal.
    pub(crate) fn with_progress(self) -> Self {
        Self { progress: true, ..self }
    }

    /// For steps that run while a command has the terminal.
    pub(crate) fn without_progress(self) -> Self {
        Self { progress: false, ..self }
    }

    pub(crate) fn progress(&self, step: &'static str, bytes: u64) -> Progress {
        let progress = Progress::hidden(step, bytes);
        if self.progress { progress.shown_on_terminal() } else { progress }
    }

    /// An empty folder on the store's disk. If its owner is killed, `gc` removes it.
    pub(crate) fn temp_dir(&self) -> Result<TempDir> {
        let _no_gc = self.hold()?;
        TempDir::new(&layout::tmp(&self.path))
    }

    /// Makes a directory of [`layout::caches`], which `gc` keeps for as long as `workspace` exists.
    pub(crate) fn create_for_workspace(&self, dir: &Path, workspace: &Path) -> Result<()> {
        fs::create_dir_all(dir).cannot_at("create", dir)?;
        // It may exist already.
        _ = std::os::unix::fs::symlink(workspace, dir.join(layout::WORKSPACE_LINK));
        Ok(())
    }

    /// Keeps `gc` waiting, so that packs stay where they are and nothing new looks abandoned.
    pub(crate) fn hold(&self) -> Result<FileLock> {
        self.lock(File::lock_shared)
    }

    fn lock(&self, how: fn(&File) -> std::io::Result<()>) -> Result<FileLock> {
        FileLock::new(&layout::marker(&self.path), how)
    }
}

fn create(dir: &Path) -> Result<()> {
    let mut private = DirBuilder::new();
    private.recursive(true).mode(0o700).create(dir).cannot_at("create the store", dir)?;
    // `gc` deletes from the store, so a mistyped path must not turn the user's files into one.
    // The marker comes first and is filled last, so a half-made store is not taken for them.
    let marker = layout::marker(dir);
    let early = layout::early_directories(dir);
    let is_foreign = |name: &String| !early.contains(&dir.join(name));
    if names_in(dir)?.iter().any(is_foreign) && !marker.exists() {
        let message = format!("{} is neither a Coldroom store nor empty", printable(dir));
        return Err(Error::refused(message).with_help("name a new folder with `--store`"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(&marker);
    let mut file = file.cannot_at("create", &marker)?;
    for path in layout::initial_directories(dir) {
        private.create(&path).cannot_at("create", &path)?;
    }
    std::io::Write::write_all(&mut file, header(FORMAT).as_bytes()).cannot_at("write", &marker)
}

/// The first line of each of the store's formats.
fn header(format: &str) -> String {
    format!("{format} {VERSION}\n")
}

/// What follows the [`header`] of the file at `path`.
fn versioned<'a>(bytes: &'a [u8], format: &str, path: &Path) -> Result<&'a [u8]> {
    let split = || {
        let (line, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
        let version = str::from_utf8(line).ok()?.strip_prefix(format)?.trim().parse::<u32>();
        Some((version.ok()?, rest))
    };
    let (version, rest) = split().ok_or_else(|| {
        corrupt(format!("{} does not start with a `{format}` line", printable(path)))
    })?;
    check_version(version, path).map(|()| rest)
}

/// Refuses a file in the store, or from one, that another release wrote in another format.
pub(crate) fn check_version(version: u32, path: &Path) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    let path = printable(path);
    let message = format!("{path} has format version {version}, and this Coldroom reads {VERSION}");
    Err(Error::unsupported(message).with_help("upgrade Coldroom"))
}

pub(crate) fn corrupt(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Corrupt, message)
}
