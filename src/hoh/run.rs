//! A run in a store.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::record::Event;
use super::rules::decision;
use super::state::{Loop, State};
use crate::audit::journal::{self, Entry};
use crate::audit::runs;
use crate::store::layout::run::JOURNAL;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// Part of the name of each run of loops.
pub(super) const KIND: &str = "loop";

#[derive(Debug)]
pub(crate) struct Run {
    pub name: String,
    pub dir: PathBuf,
    pub state: State,
}

impl Run {
    /// The run with this name, part of a name, or folder. Without one: the latest run of the
    /// workspace that the current folder is in, or else the store's latest.
    pub(crate) fn find(store: &Path, run: Option<&str>) -> Result<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        let mut dir = match run {
            None => latest(store, |workspace| here.starts_with(workspace))?,
            Some("last") => None,
            Some(run) => Some(runs::find(store, run)?),
        };
        if dir.is_none() {
            dir = latest(store, |_| true)?;
        }
        let dir = dir.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, "the store has no run of loops")
                .with_help("`coldroom loop` starts one")
        })?;
        Self::load(&dir)
    }

    /// Folds the journal in `dir`, which may still be growing. Its signature is not checked.
    pub(crate) fn load(dir: &Path) -> Result<Self> {
        let kind = runs::kind(dir);
        if matches!(&*kind, "qa" | "run") {
            let name = runs::name(dir);
            return Err(Error::invalid(format!("{name} is a run of `{kind}`, and has no loops"))
                .with_help(format!("`coldroom audit {name}` shows it")));
        }
        Self::fold(dir, journal::read(dir)?.0)
    }

    pub(super) fn fold(dir: &Path, entries: Vec<Entry<Event>>) -> Result<Self> {
        let mut entries = entries.into_iter();
        let Some(Entry { record: Event::Started(start), time, .. }) = entries.next() else {
            return Err(Error::invalid(format!("the run {} never started", printable(dir))));
        };
        let mut state = State::new(start, time.0);
        for Entry { record, time, after_ms, .. } in entries {
            match after_ms {
                Some(after) => state.apply_after(record, time.0, Duration::from_millis(after)),
                None => state.apply(record, time.0),
            }
        }
        Ok(Self { name: runs::name(dir), dir: dir.into(), state })
    }

    /// The loop with the best candidate.
    pub(crate) fn best(&self) -> Option<&Loop> {
        decision::best(&self.state)
    }
}

/// The folder of the latest run whose workspace is `wanted`.
pub(super) fn latest(store: &Path, wanted: impl Fn(&Path) -> bool) -> Result<Option<PathBuf>> {
    let mut dirs = runs::list(store)?.into_iter().rev().filter(|dir| runs::kind(dir) == KIND);
    Ok(dirs.find(|dir| workspace_of(dir).is_some_and(|workspace| wanted(&workspace))))
}

/// By the first record alone, so that a damaged run is still found, and its damage reported.
fn workspace_of(dir: &Path) -> Option<PathBuf> {
    let file = std::io::BufReader::new(std::fs::File::open(dir.join(JOURNAL)).ok()?);
    let first = serde_json::Deserializer::from_reader(file).into_iter::<serde_json::Value>().next();
    Some(first?.ok()?["record"]["workspace"].as_str()?.into())
}
