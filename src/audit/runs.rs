//! The folders in a store's `runs`, named like `20260131-093000-qa-4f2a`.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::Time;
use crate::error::Context;
use crate::store::layout;
use crate::store::layout::run::{HEAD, JOURNAL};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// Makes a run's folder. Gives its name and its path.
pub(super) fn create(store: &Path, kind: &str) -> Result<(String, PathBuf)> {
    let runs = layout::runs(store);
    DirBuilder::new().recursive(true).mode(0o700).create(&runs).cannot_at("make", &runs)?;
    let now = Time::now();
    let time = now.to_string()[..19].replace(['-', ':'], "").replace('T', "-");
    let mut suffix =
        now.0.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().subsec_nanos() >> 14;
    loop {
        let name = format!("{time}-{kind}-{suffix:04x}");
        let dir = runs.join(&name);
        match fs::create_dir(&dir) {
            Err(error) if error.kind() == AlreadyExists => suffix += 1,
            made => {
                made.cannot_at("make", &dir)?;
                let order = layout::run_order(store);
                append_to_order(&order, &name).cannot_at("write", &order)?;
                return Ok((name, dir));
            }
        }
    }
}

/// In one write, which the kernel keeps whole. The newline comes first, to end a line that a full
/// disk cut short.
fn append_to_order(order: &Path, name: &str) -> std::io::Result<()> {
    let mut file = File::options().append(true).create(true).open(order)?;
    file.write_all(format!("\n{name}").as_bytes())
}

/// The name of the run in `dir`.
pub(crate) fn name(dir: &Path) -> String {
    printable(dir.file_name().unwrap_or_default())
}

/// What started the run in `dir`, such as `qa` or `loop`.
pub(crate) fn kind(dir: &Path) -> String {
    name(dir).split('-').nth(2).unwrap_or_default().into()
}

/// The folders of a store's runs, oldest first. Those that 0.1.0 made come before the others, by name.
pub(crate) fn list(store: &Path) -> Result<Vec<PathBuf>> {
    let runs = layout::runs(store);
    let entries = match fs::read_dir(&runs) {
        Err(error) if error.kind() == NotFound => return Ok(Vec::new()),
        entries => entries.cannot_at("list", &runs)?,
    };
    let mut dirs: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    dirs.retain(|dir| dir.join(HEAD).exists());
    let order = match fs::read(layout::run_order(store)) {
        Err(error) if error.kind() == NotFound => Vec::new(),
        order => order.cannot_at("read", layout::run_order(store))?,
    };
    let order = String::from_utf8_lossy(&order);
    let indices: HashMap<&str, usize> = order.lines().zip(0..).collect();
    dirs.sort_by_cached_key(|dir| {
        let name = name(dir);
        let parts: Vec<_> = name.split('-').map(String::from).collect();
        let index = indices.get(name.as_str()).copied();
        (index, parts.first().cloned(), parts.get(1).cloned(), parts.last().cloned())
    });
    Ok(dirs)
}

/// The folder of the run that a user names: `last`, a folder, a name, or a part of only one name.
pub(crate) fn find(store: &Path, run: &str) -> Result<PathBuf> {
    if run.contains('/') || Path::new(run).join(JOURNAL).exists() {
        return Path::new(run).canonicalize().cannot_at("find the run", run);
    }
    let mut runs = list(store)?;
    let wanted = run.trim().to_lowercase();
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
