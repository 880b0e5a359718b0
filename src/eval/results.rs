//! The results folder. docs/eval.md describes its layout.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record::{Cell, CellFailure, CellResult, MatrixFile};
use super::summary::MatrixSummary;
use crate::error::Context;
use crate::host_path::{DraftFile, LastLink, Writable};
use crate::policy::Version;
use crate::store::{lock_if_idle, names_in, remove_tree};
use crate::text::printable;
use crate::{Error, Result};

const MATRIX: &str = "matrix.json";
const RESULT: &str = "result.json";
const FAILURE: &str = "failure.json";

/// What a results folder may hold when a matrix takes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OpenMode {
    /// Nothing.
    New,
    /// Results of the same inputs.
    Resume,
}

pub(crate) struct Results {
    dir: PathBuf,
    cells: Vec<Cell>,
    _lock: Option<File>,
}

impl Results {
    /// Takes a folder for these cells.
    pub(super) fn create(dir: &Path, cells: Vec<Cell>, mode: OpenMode) -> Result<Self> {
        let shown = printable(dir);
        let dir = &Writable::here().locate("write", dir, LastLink::Follow)?.real;
        if mode == OpenMode::Resume {
            Self::open(dir)?;
        } else if !names_in(dir)?.is_empty() {
            return Err(Error::refused(format!("{shown} is not empty"))
                .with_help("pass `--resume` to go on with its matrix, or name a new `--out`"));
        }
        fs::create_dir_all(dir).cannot_at("create", dir)?;
        let lock = lock_if_idle(dir)?
            .ok_or_else(|| Error::refused(format!("another eval is writing {shown}")))?;
        let dir = dir.canonicalize().cannot_at("find", dir)?;
        let results = Self { dir, cells: cells.clone(), _lock: Some(lock) };
        results.pending()?;
        write_json(&results.dir.join(MATRIX), &MatrixFile { version: Version, cells })?;
        Ok(results)
    }

    /// Opens a folder to read. Its matrix may still be running.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let matrix: MatrixFile = read_json(&dir.join(MATRIX))?.ok_or_else(|| {
            Error::invalid(format!("{} is no results folder: it has no {MATRIX}", printable(dir)))
        })?;
        let dir = dir.canonicalize().cannot_at("find", dir)?;
        Ok(Self { dir, cells: matrix.cells, _lock: None })
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cells that have no result yet.
    pub(crate) fn pending(&self) -> Result<Vec<&Cell>> {
        let mut pending = Vec::new();
        for cell in &self.cells {
            if self.finished(cell)?.is_none() {
                pending.push(cell);
            }
        }
        Ok(pending)
    }

    /// Where a cell's records go, from the folder.
    pub(super) fn cell_folder(cell: &Cell) -> String {
        format!("cells/{}", cell.id())
    }

    /// Where a cell works. What a run of other inputs left is not found there.
    pub(super) fn work(&self, cell: &Cell) -> PathBuf {
        let digest = crate::audit::digest(cell.id() + &cell.inputs);
        self.dir.join("work").join(&digest[digest.len() - 16..])
    }

    fn file(&self, cell: &Cell, name: &str) -> PathBuf {
        self.dir.join(Self::cell_folder(cell)).join(name)
    }

    fn finished(&self, cell: &Cell) -> Result<Option<CellResult>> {
        match read_json::<CellResult>(&self.file(cell, RESULT))? {
            Some(found) if found.cell != *cell => Err(Error::refused(format!(
                "the result of {} is of another task, configuration or budget",
                cell.id()
            ))
            .with_help("set them back, or name a new `--out`")),
            found => Ok(found),
        }
    }

    pub(super) fn keep(&self, finished: &CellResult) -> Result<()> {
        write_json(&self.file(&finished.cell, RESULT), finished)?;
        remove_tree(self.file(&finished.cell, FAILURE))?;
        remove_tree(self.work(&finished.cell))
    }

    pub(super) fn keep_failure(&self, failed: &CellFailure) -> Result<()> {
        write_json(&self.file(&failed.cell, FAILURE), failed)
    }

    /// Sums up the cells so far. A candidate whose reward reaches `pass_at` counts as correct.
    pub(crate) fn summarise(&self, pass_at: f64) -> Result<MatrixSummary> {
        let mut results = Vec::new();
        let mut failures = Vec::new();
        let mut pending = Vec::new();
        for cell in &self.cells {
            match (self.finished(cell)?, read_json(&self.file(cell, FAILURE))?) {
                (Some(finished), _) => results.push(finished),
                (None, Some(failed)) => failures.push(failed),
                (None, None) => pending.push(cell.id()),
            }
        }
        Ok(MatrixSummary::new(self.dir.clone(), results, failures, pending, pass_at))
    }

    /// Writes the summary into the folder, in each of its forms.
    pub(crate) fn publish(&self, summary: &MatrixSummary) -> Result<()> {
        write_json(&self.dir.join("summary.json"), summary)?;
        write(&self.dir.join("results.csv"), summary.csv()?.as_bytes())?;
        write(&self.dir.join("index.html"), summary.page()?.as_bytes())
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(None);
    }
    let file = io::BufReader::new(Writable::here().open(path)?);
    serde_json::from_reader(file).cannot_at("read", path)
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, (serde_json::to_string_pretty(value).cannot("write JSON")? + "\n").as_bytes())
}

/// A kill leaves the old file or the new one.
pub(super) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let writable = Writable::here();
    let folder = writable.locate("write", path.parent().unwrap_or(path), LastLink::Follow)?.real;
    fs::create_dir_all(&folder).cannot_at("write", path)?;
    let folder = writable.open_folder(&folder)?;
    let write = || {
        let mut draft = DraftFile::new(&folder, 0o666)?;
        draft.file.write_all(bytes)?;
        draft.file.sync_data()?;
        draft.replace(path.file_name().unwrap_or_default())
    };
    write().cannot_at("write", path)
}
