//! The directory that a build copies from, and the Dockerfile.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind as IoErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::ignore::Ignore;
use super::tree::{self, Entry, Kind, Lookup, Owner, Tree};
use crate::error::Context as _;
use crate::host_path::{Folder, LastLink, Writable};
use crate::policy::Policy;
use crate::policy::guarded::GuardedPaths;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const DEFAULT_NAMES: [&str; 2] = ["Dockerfile", "Containerfile"];
const IGNORE_NAMES: [&str; 2] = [".dockerignore", ".containerignore"];
const MAX_TEXT: u64 = 1 << 20;

pub(super) struct Context {
    folder: Folder,
    real_path: PathBuf,
    ignore: Ignore,
    /// The policy's `hide`.
    hidden: GuardedPaths,
    /// It holds the signing key, and may lie in the context.
    store: PathBuf,
}

/// A Dockerfile or an ignore file.
pub(super) struct TextFile {
    pub(super) name: String,
    /// Bytes that are not UTF-8 are U+FFFD here.
    pub(super) text: String,
}

impl Context {
    /// Also gives the Dockerfile, which is `file` or else has a default name.
    pub(super) fn open(
        directory: &Path,
        file: Option<&Path>,
        store: &Store,
        policy: &Policy,
    ) -> Result<(Self, TextFile)> {
        let located = Writable::here().locate("open", directory, LastLink::Follow)?;
        let folder = located.open_folder().cannot_at("open the context", directory)?;
        let file = file.map_or_else(|| default_file(directory), |file| Ok(file.to_owned()))?;
        let writable = Writable::here().and(directory);
        let dockerfile = TextFile::read(&writable, &file)?;

        let own = file.with_added_extension("dockerignore");
        let mut candidates = [own].into_iter().chain(IGNORE_NAMES.map(|name| directory.join(name)));
        let ignore = match candidates.find(|path| path.symlink_metadata().is_ok()) {
            Some(path) => {
                let TextFile { name, text } = TextFile::read(&writable, &path)?;
                Ignore::parse(&name, &text)?
            }
            None => Ignore::default(),
        };
        let mut hiding = Policy::new();
        hiding.hide = policy.hide.clone();
        let hidden = GuardedPaths::of(&[hiding], &located.real)?;
        let store = store.path().canonicalize().cannot_at("find", store.path())?;
        Ok((Self { folder, real_path: located.real, ignore, hidden, store }, dockerfile))
    }

    fn read_entry(&self, path: &Path) -> std::io::Result<Option<Entry>> {
        let handle = File::from(self.folder.at(path, OFlags::PATH | OFlags::NOFOLLOW, 0)?);
        let status = handle.metadata()?;
        let kind = match status.file_type() {
            kind if kind.is_dir() => Kind::Directory,
            kind if kind.is_file() => Kind::File { size: status.len() },
            kind if kind.is_fifo() => Kind::Fifo,
            kind if kind.is_symlink() => {
                let target = rustix::fs::readlinkat(&handle, "", Vec::new())?;
                Kind::Symlink { target: OsStr::from_bytes(target.as_bytes()).into() }
            }
            _ => return Ok(None),
        };
        Ok(Some(Entry {
            kind,
            mode: status.mode() & 0o7777,
            owner: Owner::default(),
            mtime: status.mtime().max(0) as u64,
            // How a checkout happens to share its files must not change the image.
            inode: None,
        }))
    }

    fn holds_an_exception(&self, directory: &Path) -> Result<bool> {
        tree::check_depth(directory)?;
        for name in self.names(directory)? {
            if self.entry(&directory.join(name))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Lookup for Context {
    fn entry(&self, path: &Path) -> Result<Option<Entry>> {
        let real_path = self.real_path.join(path);
        let is_excluded = path != Path::new("") && self.ignore.excludes(path);
        // An engine unpacks its client's context there.
        let is_in_store = self.real_path.starts_with(&self.store);
        if (real_path.starts_with(&self.store) && !is_in_store)
            || self.hidden.covers(&real_path)
            || (is_excluded && !self.ignore.may_include_beneath(path))
        {
            return Ok(None);
        }
        let entry = match self.read_entry(path) {
            Err(error)
                if [IoErrorKind::NotFound, IoErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                None
            }
            entry => entry.cannot_at("read", &real_path)?,
        };
        let Some(entry) = entry else { return Ok(None) };
        let is_shown = !is_excluded || (entry.is_directory() && self.holds_an_exception(path)?);
        Ok(is_shown.then_some(entry))
    }
}

impl Tree for Context {
    fn names(&self, directory: &Path) -> Result<Vec<OsString>> {
        let names = self.folder.folder(directory).and_then(|folder| folder.names());
        let mut names = names.cannot_at("list", self.real_path.join(directory))?;
        names.sort();
        Ok(names)
    }

    fn open(&self, path: &Path) -> Result<File> {
        let file = self.folder.read(path).cannot_at("read", self.real_path.join(path))?;
        if !file.metadata().is_ok_and(|status| status.is_file()) {
            return Err(Error::failed(format!("{} changed while it was read", printable(path))));
        }
        Ok(file)
    }
}

fn default_file(directory: &Path) -> Result<PathBuf> {
    let names = DEFAULT_NAMES.into_iter().chain(["dockerfile"]);
    names.map(|name| directory.join(name)).find(|path| path.symlink_metadata().is_ok()).ok_or_else(
        || {
            let message = format!("{} has no {}", printable(directory), DEFAULT_NAMES.join(" or "));
            Error::new(ErrorKind::NotFound, message).with_help("name the file with `-f FILE`")
        },
    )
}

impl TextFile {
    fn read(writable: &Writable, path: &Path) -> Result<Self> {
        let name = printable(path.strip_prefix(".").unwrap_or(path));
        let mut bytes = Vec::new();
        writable.open(path)?.take(MAX_TEXT + 1).read_to_end(&mut bytes).cannot_at("read", path)?;
        if bytes.len() as u64 > MAX_TEXT {
            return Err(Error::invalid(format!("{name} is larger than the limit of 1 MiB")));
        }
        if bytes.contains(&0) {
            return Err(Error::invalid(format!("{name} has a NUL byte, as UTF-16 text does"))
                .with_help("save it as UTF-8"));
        }
        let text =
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if text.contains('\r') && !text.trim_end().contains('\n') {
            return Ok(Self { name, text: text.replace('\r', "\n") });
        }
        Ok(Self { name, text })
    }
}
