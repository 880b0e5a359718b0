//! The search for one glob of `hide` or `protect`.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::policy::patterns::Glob;
use crate::{Error, Result};

/// Each match is a mount, and the kernel allows a namespace 100,000 of those.
const MOST_MATCHES: usize = 20_000;

pub(super) struct Search {
    /// For messages: `hide *.pem`.
    pub(super) name: String,
    pub(super) glob: Glob,
    pub(super) roots: Vec<SearchRoot>,
    matches: Mutex<Vec<PathBuf>>,
}

/// A host directory to search.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SearchRoot {
    pub(super) directory: PathBuf,
    /// The path that it stands for, from the glob's start.
    pub(super) prefix: PathBuf,
}

impl Search {
    pub(super) fn new(name: String, glob: Glob, roots: Vec<SearchRoot>) -> Self {
        Self { name, glob, roots, matches: Mutex::default() }
    }

    /// Keeps `path`, which starts where the glob does, if it matches.
    pub(super) fn offer(&self, path: &Path) -> Result<bool> {
        if !self.glob.patterns.matches(path) {
            return Ok(false);
        }
        let mut matches = self.matches.lock().expect("nothing panics with the lock");
        matches.push(self.glob.start.join(path));
        if matches.len() > MOST_MATCHES {
            let message = format!("cannot {}: it has more than {MOST_MATCHES} matches", self.name);
            return Err(Error::refused(message).with_help("name the folders that hold them"));
        }
        Ok(true)
    }

    pub(super) fn matches(&self) -> Vec<PathBuf> {
        let mut matches = self.matches.lock().expect("nothing panics with the lock").clone();
        matches.sort();
        matches.dedup();
        matches
    }
}
