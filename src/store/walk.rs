//! Lists a tree on disk, without opening any file in it.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{AtFlags, FileType, OFlags, RawDir};
use rustix::io::Errno;

use super::Folder;
use super::manifest::join;
use super::parallel;
use super::stamps::Stamp;
use super::tree::{Budget, Entry, Kind, bytes};
use crate::error::Context;
use crate::host_path::Rights;
use crate::policy::selection::{Position, Selection, Selector};
use crate::text::printable;
use crate::{Error, Result};

/// A tree's entries in order. Its files have no digests yet.
#[derive(Default)]
pub(super) struct Walk {
    pub(super) entries: Vec<Entry>,
    /// One for each entry.
    pub(super) stamps: Vec<Stamp>,
    /// Sockets, FIFOs and devices.
    pub(super) skipped: Vec<PathBuf>,
}

/// One folder's own entries.
#[derive(Default)]
struct Listing {
    found: Vec<(Entry, Stamp)>,
    folders: Vec<(PathBuf, Position)>,
    skipped: Vec<PathBuf>,
    /// Whether the folder is left out unless something in it is taken.
    is_tentative: bool,
}

/// `shown` is the real path of `root`.
pub(super) fn walk(root: &Folder, shown: &Path, selection: &Selection) -> Result<Walk> {
    let walker = Walker { root, shown, selection: selection.at(shown), budget: Mutex::default() };
    let rights = Rights::default();
    let mut walk = Walk::default();
    let mut levels = Vec::new();
    let mut count = 0;
    // Level by level, so that each thread has one folder open however deep the tree is.
    let mut folders = vec![(PathBuf::new(), Position::default())];
    while !folders.is_empty() {
        let buffer = || Box::<[u8]>::new_uninit_slice(32 << 10);
        let (mut listings, _) = parallel::map(&folders, buffer, |buffer, (path, scope)| {
            rights.retry(|_| walker.list(path, scope.clone(), buffer))
        })?;
        folders.clear();
        for listing in &mut listings {
            count += listing.found.len();
            folders.append(&mut listing.folders);
            walk.skipped.append(&mut listing.skipped);
        }
        levels.push(listings.into_iter());
    }
    walk.entries.reserve_exact(count);
    walk.stamps.reserve_exact(count);
    flatten(&mut levels, &mut walk);
    walk.skipped.sort();
    Ok(walk)
}

/// A depth-first visit meets each level's folders in the order in which they were listed.
fn flatten(levels: &mut [std::vec::IntoIter<Listing>], walk: &mut Walk) {
    let Some((level, deeper)) = levels.split_first_mut() else { return };
    let listing = level.next().unwrap_or_default();
    let before = walk.entries.len();
    for (entry, stamp) in listing.found {
        let kind = entry.kind;
        walk.entries.push(entry);
        walk.stamps.push(stamp);
        if kind == Kind::Folder {
            flatten(deeper, walk);
        }
    }
    if listing.is_tentative && walk.entries.len() == before {
        // That is the folder's own entry.
        walk.entries.pop();
        walk.stamps.pop();
    }
}

struct Walker<'a> {
    root: &'a Folder,
    shown: &'a Path,
    selection: Selector<'a>,
    budget: Mutex<Budget>,
}

impl Walker<'_> {
    fn list(
        &self,
        path: &Path,
        mut scope: Position,
        buffer: &mut [MaybeUninit<u8>],
    ) -> Result<Listing> {
        let shown = self.shown.join(path);
        let folder = unchanged(self.root.at(path, OFlags::DIRECTORY, 0), "list", &shown)?;
        let mut names = RawDir::new(&folder, buffer);
        let mut all = Vec::new();
        while let Some(name) = names.next() {
            let name = unchanged(name.map_err(Into::into), "list", &shown)?;
            let raw = name.file_name();
            let name = OsStr::from_bytes(name.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let status = match rustix::fs::statat(&folder, raw, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                Ok(status) => status,
                Err(error) => return Err(error).cannot_at("examine", shown.join(name)),
            };
            let mut entry = Entry::new(join(path, name), Kind::of_file(status.st_mode));
            let mut stamp = Some(Stamp::default());
            match FileType::from_raw_mode(status.st_mode) {
                FileType::Directory => entry.kind = Kind::Folder,
                FileType::RegularFile => {
                    entry.size = status.st_size as u64;
                    stamp = Some(Stamp::of(&status));
                    self.selection.notice(&mut scope, &entry.path);
                }
                FileType::Symlink => {
                    let target = rustix::fs::readlinkat(&folder, raw, Vec::new());
                    let target = unchanged(target.map_err(Into::into), "read", &shown.join(name))?;
                    entry.kind = Kind::Link;
                    entry.target = OsStr::from_bytes(target.to_bytes()).into();
                }
                _ => stamp = None,
            }
            all.push((entry, stamp));
        }
        all.sort_unstable_by(|(a, _), (b, _)| bytes(&a.path).cmp(bytes(&b.path)));
        self.select(all, &scope)
    }

    /// An entry without a stamp is a special file.
    fn select(&self, all: Vec<(Entry, Option<Stamp>)>, scope: &Position) -> Result<Listing> {
        let mut listing = Listing { found: Vec::with_capacity(all.len()), ..Listing::default() };
        listing.is_tentative = scope.is_tentative();
        for (entry, stamp) in all {
            let is_folder = entry.kind == Kind::Folder;
            let Some(inner) = self.selection.admit(scope, &entry.path, is_folder) else { continue };
            if is_folder {
                listing.folders.push((entry.path.clone(), inner));
            }
            match stamp {
                Some(stamp) => listing.found.push((entry, stamp)),
                None => listing.skipped.push(entry.path),
            }
        }
        let mut budget = self.budget.lock().expect("a worker panicked");
        listing.found.iter().try_for_each(|(entry, _)| budget.spend(entry))?;
        Ok(listing)
    }
}

/// Tells an entry that is no longer what it was listed as from one that cannot be read.
pub(super) fn unchanged<T>(result: std::io::Result<T>, action: &str, path: &Path) -> Result<T> {
    match result.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NXIO) => {
            Err(changing(path))
        }
        Some(Errno::ACCESS) => (result.cannot_at(action, path))
            .map_err(|error| error.with_help("make it readable, or leave it out with `--exclude`")),
        _ => result.cannot_at(action, path),
    }
}

pub(super) fn changing(path: &Path) -> Error {
    Error::failed(format!("{} changed while it was being frozen", printable(path)))
        .with_help("stop what writes to it, or leave it out with `--exclude`")
}
