//! Tells whether git tracks anything in a directory, by the index on disk.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::index;
use super::repository::LARGEST_FILE;
use crate::host_path::Folder;
use crate::policy::guards::{nearest_entry, own_folder};

/// It reads an index once, and only when asked.
#[derive(Default)]
pub(crate) struct Tracked {
    /// For each `.git`, the directories that hold a tracked file. `None` if that cannot be told.
    repositories: Mutex<HashMap<PathBuf, Option<HashSet<PathBuf>>>>,
}

impl Tracked {
    /// `directory` is absolute. If the index is unreadable, the answer is yes.
    pub(crate) fn has_files_in(&self, directory: &Path) -> bool {
        let Some(entry) = nearest_entry(directory) else { return false };
        let top = entry.parent().unwrap_or(&entry);
        let inside = directory.strip_prefix(top).unwrap_or(directory);
        let mut repositories = self.repositories.lock().expect("a worker panicked");
        let known = repositories.entry(entry.clone()).or_insert_with(|| directories(&entry));
        known.as_ref().is_none_or(|directories| directories.contains(inside))
    }
}

fn directories(entry: &Path) -> Option<HashSet<PathBuf>> {
    let mut directories = HashSet::new();
    let Some(own) = own_folder(entry).ok()?.filter(|own| own.real.is_dir()) else {
        return Some(directories);
    };
    let folder = Folder::without_symlinks(&own.real).ok()?;
    // A split index keeps most of its entries in the second kind.
    let is_index = |name: &OsStr| name == "index" || name.as_bytes().starts_with(b"sharedindex.");
    let mut room = LARGEST_FILE;
    for name in folder.names().ok()?.into_iter().filter(|name| is_index(name)) {
        let bytes = read(&folder, name.as_ref(), room).ok()?;
        room -= bytes.len() as u64;
        for parent in index::parents(&bytes)? {
            for above in Path::new(OsStr::from_bytes(&parent)).ancestors() {
                if !directories.insert(above.to_owned()) {
                    break;
                }
            }
        }
    }
    Some(directories)
}

fn read(folder: &Folder, name: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = folder.read(name)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
