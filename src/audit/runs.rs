//! The folders in a store's `runs`, named like `20260131-093000-qa-4f2a`.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{Time, journal};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const FOLDER: &str = "runs";

/// Makes a run's folder. Gives its name and its path.
pub(super) fn create(store: &Path, kind: &str) -> Result<(String, PathBuf)> {
    let runs = store.join(FOLDER);
    DirBuilder::new().recursive(true).mode(0o700).create(&runs).cannot_at("make", &runs)?;
    loop {
        let now = Time::now();
        let time = now.to_string()[..19].replace(['-', ':'], "").replace('T', "-");
        // The fraction of the second keeps the names apart, and runs of one kind in order.
        let nanos = now.0.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        let name = format!("{time}-{kind}-{:04x}", nanos >> 14);
        let dir = runs.join(&name);
        match fs::create_dir(&dir) {
            Err(error) if error.kind() == AlreadyExists => {}
            made => return made.cannot_at("make", &dir).map(|()| (name, dir)),
        }
    }
}

/// The name of the run in `dir`.
pub(crate) fn name(dir: &Path) -> String {
    printable(dir.file_name().unwrap_or_default())
}

/// What started the run in `dir`, such as `qa` or `loop`.
pub(crate) fn kind(dir: &Path) -> String {
    name(dir).split('-').nth(2).unwrap_or_default().into()
}

/// The folders of a store's runs, oldest first.
pub(crate) fn list(store: &Path) -> Result<Vec<PathBuf>> {
    let runs = store.join(FOLDER);
    let entries = match fs::read_dir(&runs) {
        Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
        entries => entries.cannot_at("list", &runs)?,
    };
    let mut dirs: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    dirs.retain(|dir| dir.join(journal::HEAD).exists());
    dirs.sort_by_cached_key(|dir| {
        let name = name(dir);
        let parts: Vec<_> = name.split('-').map(String::from).collect();
        (parts.first().cloned(), parts.get(1).cloned(), parts.last().cloned())
    });
    Ok(dirs)
}

/// The folder of the run that a user names: `last`, a folder, a name, or a part of only one name.
pub(crate) fn find(store: &Path, run: &str) -> Result<PathBuf> {
    if run.contains('/') || Path::new(run).join(journal::FILE).exists() {
        return Path::new(run).canonicalize().cannot_at("find the run", run);
    }
    let (mut runs, wanted) = (list(store)?, run.trim().to_lowercase());
    match wanted.as_str() {
        "last" => runs = runs.pop().into_iter().collect(),
        part => runs.retain(|dir| name(dir).contains(part)),
    }
    let error = match runs.as_slice() {
        [dir] => return Ok(dir.clone()),
        [] => Error::new(ErrorKind::NotFound, format!("no run is named `{run}`")),
        many => Error::invalid(format!("`{run}` is in the names of {} runs", many.len())),
    };
    Err(error.with_help("`coldroom audit` lists the runs"))
}
