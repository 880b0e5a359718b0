//! The checkpoints of each workspace: a series of listings for each run, and the files' bytes.

mod blobs;
mod encoding;
mod listing;
mod retention;
mod series;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub(crate) use self::blobs::Blobs;
pub(crate) use self::listing::{Content, Directory, Edits, Listing, Node, same};
pub(crate) use self::series::{Series, State};
pub(crate) use super::pack::Writer;
use super::{FileLock, Store, layout, names_in};
use crate::Result;
use crate::error::Context;

/// The runs of one workspace that have checkpoints.
pub(crate) struct History {
    store: Store,
    dir: PathBuf,
}

impl Store {
    /// `workspace` is a real path.
    pub(crate) fn history(&self, workspace: &Path) -> History {
        History { store: self.clone(), dir: layout::history_of(&self.path, workspace) }
    }

    pub(crate) fn histories(&self) -> Result<Vec<History>> {
        let top = layout::histories(&self.path);
        let history = |name| History { store: self.clone(), dir: top.join(name) };
        Ok(names_in(&top)?.into_iter().map(history).collect())
    }
}

impl History {
    /// Oldest first.
    pub(crate) fn series(&self) -> Result<Vec<Series>> {
        let names = names_in(&self.dir)?;
        Ok(names.iter().filter_map(|name| Series::at(&self.store, &self.dir, name)).collect())
    }

    /// Keeps other runs from starting, and other undos from working. The caller holds [`Blobs`].
    pub(crate) fn lock(&self) -> Result<FileLock> {
        fs::create_dir_all(&self.dir).cannot_at("create", &self.dir)?;
        FileLock::new(&self.dir, File::lock)
    }
}
