//! Finds the files with which a Developer could take over another role's CLI.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::store::Candidate;
use crate::{Error, Result};

/// Each one costs a mount.
const MOST: usize = 2000;

/// The outermost paths beneath `root` that have one of these names. No link is followed.
pub(super) fn in_folder(root: &Path, names: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut folders = if names.is_empty() { Vec::new() } else { vec![PathBuf::new()] };
    while let Some(folder) = folders.pop() {
        let listing = fs::read_dir(root.join(&folder));
        let Ok(entries) = listing.and_then(Iterator::collect::<io::Result<Vec<_>>>) else {
            // A CLI can open a name in a folder that cannot be listed.
            found.push(folder);
            continue;
        };
        for entry in entries {
            let name = entry.file_name();
            if is_among(&name, names) {
                found.push(folder.join(name));
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(folder.join(name));
            }
        }
    }
    bounded(found, names)
}

/// The same for trees that are laid over each other.
pub(super) fn in_candidates<'a>(
    trees: impl Iterator<Item = &'a Candidate>,
    names: &[&str],
) -> Result<Vec<PathBuf>> {
    let paths = trees.flat_map(Candidate::walk).map(|entry| &entry.path);
    let is_outermost = |path: &&PathBuf| {
        path.iter().position(|name| is_among(name, names)) == path.iter().count().checked_sub(1)
    };
    let found: BTreeSet<_> = paths.filter(is_outermost).cloned().collect();
    bounded(Vec::from_iter(found), names)
}

/// Letter case counts, so that a page such as docs/agents.md stays in view.
fn is_among(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|sought| name == *sought)
}

fn bounded(found: Vec<PathBuf>, names: &[&str]) -> Result<Vec<PathBuf>> {
    if found.len() <= MOST {
        return Ok(found);
    }
    Err(Error::refused(format!(
        "the project has more than {MOST} files and folders to hide from the agent CLI, named {}",
        names.join(", ")
    )))
}
