//! A candidate with some files changed, for a few commands. The store keeps no record of it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::Candidate;
use super::tree::{self, Entry, Kind};

/// What becomes of one path.
pub(crate) enum Edit {
    /// A file keeps its exec bit.
    Write(Vec<u8>),
    /// It is as in this stored candidate, or is removed if that lacks it.
    AsIn(Candidate),
}

impl Candidate {
    /// This stored candidate with `edits` made. A folder that still holds something stays.
    pub(crate) fn variant(&self, edits: impl IntoIterator<Item = (PathBuf, Edit)>) -> Self {
        let mut untouched: HashMap<&Path, &Entry> =
            self.walk().map(|entry| (&*entry.path, entry)).collect();
        let mut sources = HashMap::from([(self.id(), self.clone())]);
        let mut written = HashMap::new();
        let mut edited = Vec::new();
        for (path, edit) in edits {
            let old_kind = untouched.remove(&*path).map(|entry| entry.kind);
            match edit {
                Edit::Write(bytes) => {
                    let kind = old_kind.filter(|kind| kind.is_file()).unwrap_or(Kind::File);
                    let mut entry = Entry::new(path, kind);
                    entry.size = bytes.len() as u64;
                    entry.digest = Sha256::digest(&bytes).into();
                    written.insert(entry.digest, bytes);
                    edited.push(entry);
                }
                Edit::AsIn(other) => {
                    edited.extend(other.entry(&path).cloned());
                    sources.insert(other.id(), other);
                }
            }
        }
        let entries = join(edited.iter().chain(untouched.into_values()));
        self.unrecorded(entries, sources.into_values().collect(), written.into())
    }

    /// A tree with nothing in it, from the same workspace.
    pub(crate) fn emptied(&self) -> Self {
        self.unrecorded(Vec::new(), Vec::new(), Default::default())
    }
}

/// Makes a tree of entries, with the folders that they need. Of two that cannot both be, the
/// earlier one stays.
fn join<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Entry> {
    let mut tree: HashMap<&Path, Entry> = HashMap::new();
    for entry in entries {
        let folders = || entry.path.ancestors().skip(1).filter(|up| *up != Path::new(""));
        let nearest = folders().find_map(|up| tree.get(up));
        if nearest.is_some_and(|above| above.kind != Kind::Folder) {
            continue;
        }
        let missing: Vec<&Path> = folders().take_while(|up| !tree.contains_key(up)).collect();
        for folder in missing {
            tree.insert(folder, Entry::new(folder.to_owned(), Kind::Folder));
        }
        tree.entry(&entry.path).or_insert_with(|| entry.clone());
    }
    let mut entries: Vec<Entry> = tree.into_values().collect();
    entries.sort_by(|a, b| tree::order(&a.path, &b.path));
    entries
}
