//! Finds the files with which a Developer could take over another role's CLI.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Each one costs a mount.
const MOST: usize = 2000;

/// The paths beneath `root`, from there, that have one of these names. No link is followed.
pub(super) fn find(root: &Path, names: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut folders = Vec::from_iter((!names.is_empty()).then(PathBuf::new));
    while let Some(folder) = folders.pop() {
        let entries =
            fs::read_dir(root.join(&folder)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let Ok(entries) = entries else {
            // A CLI can open a name in a folder that cannot be listed.
            found.push(folder);
            continue;
        };
        for entry in entries {
            let name = entry.file_name();
            // Letter case counts, so that a page such as docs/agents.md stays in view.
            if names.iter().any(|sought| name == *sought) {
                found.push(folder.join(name));
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(folder.join(name));
            }
        }
        if found.len() > MOST {
            let names = names.join(", ");
            return Err(Error::refused(format!(
                "the project has more than {MOST} files and folders named {names}, each of which \
                 must be hidden from the agent CLI"
            )));
        }
    }
    Ok(found)
}
