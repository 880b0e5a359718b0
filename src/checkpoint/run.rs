//! Finds a run with checkpoints, and says how it left the workspace.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::Scope;
use super::scan::{Known, scan};
use crate::audit::runs;
use crate::store::history::{Blobs, Edits, Listing, Series, State};
use crate::store::{Store, corrupt};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// How long after its last heartbeat a killed run may still have written.
const LAST_WRITES: Duration = Duration::from_secs(1);

const HOW_TO_GET_ONE: &str = "`agent` and `run --checkpoint` take them, and `gc` removes old ones";

pub(crate) struct CheckpointedRun {
    pub(crate) scope: Scope,
    pub(crate) series: Series,
}

impl CheckpointedRun {
    pub(super) fn open(series: Series) -> Result<Self> {
        let damaged = || corrupt(format!("the checkpoints of {} are damaged", series.run));
        Ok(Self { scope: Scope::decode(&series.scope()?).ok_or_else(damaged)?, series })
    }

    /// The run that a user names, or else the latest of the workspace that holds `here`.
    pub(crate) fn find(store: &Store, name: Option<&str>, here: &Path) -> Result<Self> {
        match name {
            None | Some("last") => Self::latest(store, here),
            Some(name) => Self::named(store, name),
        }
    }

    /// The runs of the workspace that holds `here`, oldest first. There is at least one.
    pub(crate) fn all(store: &Store, here: &Path) -> Result<Vec<Series>> {
        for workspace in here.ancestors() {
            let series = store.history(workspace).series()?;
            if !series.is_empty() {
                return Ok(series);
            }
            // What lies above another repository is another project.
            if workspace.join(".git").symlink_metadata().is_ok() {
                break;
            }
        }
        let message = format!("no run in {} has checkpoints", printable(here));
        Err(Error::new(ErrorKind::NotFound, message).with_help(HOW_TO_GET_ONE))
    }

    /// An undo that left some of its work stands for the run that it undoes.
    fn latest(store: &Store, here: &Path) -> Result<Self> {
        let mut all = Self::all(store, here)?;
        let last = Self::open(all.pop().expect("there is at least one"))?;
        let is_whole = !last.scope.is_partial && last.series.state()? == State::Finished;
        let undone = last.scope.undoes.as_ref().filter(|_| !is_whole);
        match all.into_iter().find(|series| Some(&series.run) == undone) {
            Some(series) => Self::open(series),
            None => Ok(last),
        }
    }

    fn named(store: &Store, name: &str) -> Result<Self> {
        let name = runs::name(&runs::find(store.path(), name)?);
        for history in store.histories()? {
            if let Some(series) = history.series()?.into_iter().find(|series| series.run == name) {
                return Self::open(series);
            }
        }
        let message = format!("the run {name} has no checkpoints");
        Err(Error::new(ErrorKind::NotFound, message).with_help(HOW_TO_GET_ONE))
    }

    pub(crate) fn name(&self) -> &str {
        &self.series.run
    }

    /// All its checkpoints. The last is its end, or the present if it is running.
    pub(crate) fn checkpoints(&self, store: &Store, blobs: &mut Blobs) -> Result<Vec<Listing>> {
        if self.series.state()? == State::Abandoned {
            let _alone = store.history(&self.scope.workspace).lock()?;
            Self::close_if_abandoned(store, blobs, &self.series)?;
        }
        let is_running = self.series.state()? == State::Running;
        let mut checkpoints = self.series.checkpoints()?;
        if is_running {
            checkpoints.push(self.present(store, blobs, &checkpoints)?);
        }
        Ok(checkpoints)
    }

    /// Refuses a number that is not that of one of `count` checkpoints.
    pub(crate) fn check_number(&self, number: usize, count: usize) -> Result<usize> {
        if number < count {
            return Ok(number);
        }
        let run = self.name();
        Err(Error::invalid(format!(
            "{run} has the checkpoints 0 to {}, and no {number}",
            count - 1
        ))
        .with_help(format!("`coldroom report {run}` lists them")))
    }

    fn present(&self, store: &Store, blobs: &mut Blobs, known: &[Listing]) -> Result<Listing> {
        let known: Vec<&Listing> = known.first().into_iter().chain(known.last()).collect();
        scan(store, blobs, &self.scope, Known::During(&known))
    }

    /// Gives a killed run its last checkpoint. The caller has the history's lock.
    pub(super) fn close_if_abandoned(
        store: &Store,
        blobs: &mut Blobs,
        series: &Series,
    ) -> Result<()> {
        if series.state()? != State::Abandoned {
            return Ok(());
        }
        let run = Self::open(series.clone())?;
        // An undo has both its checkpoints from the start, and the next undo tidies up after it.
        if run.scope.undoes.is_some() {
            return Ok(());
        }
        let checkpoints = series.checkpoints()?;
        let last = checkpoints.last().expect("there is at least one");
        let now = run.present(store, blobs, &checkpoints)?;
        let end = series.last_seen_alive()? + LAST_WRITES;
        let end = end.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        series.append(last, &last.with(&changes_until(end, last, &now)))?;
        series.mark_killed()
    }
}

/// What changed between the listings, but for what was written after `end`. A removal leaves no
/// time, and undoing one loses nothing, so all of them count.
fn changes_until(end: i64, last: &Listing, now: &Listing) -> Edits {
    let is_folder = |listing: &Listing, path| listing.get(path).is_some_and(|it| it.is_folder());
    let differences = last.differences(now);
    let mut edits = Edits::new();
    for path in &differences {
        let node = now.get(path);
        let is_new_mode = is_folder(last, path) && is_folder(now, path);
        if is_new_mode || node.is_none_or(|node| node.stamp.changed_at() <= end) {
            // A directory's time moves with every entry that is added later.
            let above = path
                .ancestors()
                .skip(1)
                .filter(|above| node.is_some() && differences.contains(*above));
            edits.extend(above.map(|above| (PathBuf::from(above), now.get(above).cloned())));
            edits.insert(path.clone(), node.cloned());
        }
    }
    edits
}
