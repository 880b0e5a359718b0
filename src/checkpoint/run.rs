//! Finds a run with checkpoints, and says how it left the workspace.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::nearby::Nearby;
use super::scan::{Known, scan};
use super::{Changes, Scope, command};
use crate::audit::runs;
use crate::store::history::{Blobs, Edits, Listing, Series, State};
use crate::store::{Store, corrupt};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// How long after its last heartbeat a killed run may still have written.
const LAST_WRITES: Duration = Duration::from_secs(1);

const HOW_TO_GET_ONE: &str =
    "`agent` and `run --checkpoint` take them, `loop` does not, and `gc` removes old ones";

/// How many earlier runs are searched for one that changed something.
const LOOKED_BACK: usize = 20;

/// Which run is meant if none is named.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Latest {
    /// The run, or the undo that has just reverted all of it.
    Step,
    /// The run, whatever undos came after it.
    Run,
}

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
    pub(crate) fn find(
        store: &Store,
        name: Option<&str>,
        here: &Path,
        latest: Latest,
    ) -> Result<Self> {
        match name {
            None | Some("last") => Self::latest(store, here, latest),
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
        let help = match Nearby::around(store, here)?.lines() {
            Some(lines) => format!("these ran nearby:{lines}"),
            None => HOW_TO_GET_ONE.into(),
        };
        Err(Error::new(ErrorKind::NotFound, message).with_help(help))
    }

    fn latest(store: &Store, here: &Path, latest: Latest) -> Result<Self> {
        let last = Self::open(Self::all(store, here)?.pop().expect("there is at least one"))?;
        let is_whole = !last.scope.is_partial && last.series.state()? == State::Finished;
        let mut undone = last.undone()?;
        let meant = match latest {
            Latest::Run => undone.pop(),
            // An undo that left some of its work stands for the run that it undoes.
            Latest::Step if !is_whole => undone.into_iter().next(),
            // An undo was taken back. To repeat it would force again what it forced.
            Latest::Step if undone.len().is_multiple_of(2) => undone.pop(),
            Latest::Step => None,
        };
        Ok(meant.unwrap_or(last))
    }

    /// The run that this one undoes, the run that that one undoes, and so on.
    pub(crate) fn undone(&self) -> Result<Vec<Self>> {
        let mut chain: Vec<Self> = Vec::new();
        for series in self.earlier()? {
            if chain.last().unwrap_or(self).scope.undoes.as_ref() == Some(&series.run) {
                chain.push(Self::open(series)?);
            }
        }
        Ok(chain)
    }

    /// The workspace's runs before this one, newest first.
    fn earlier(&self) -> Result<Vec<Series>> {
        let all = self.series.store().history(&self.scope.workspace).series()?;
        Ok(all.into_iter().rev().skip_while(|it| it.run != self.name()).skip(1).collect())
    }

    /// The last run before this one that changed something, and is no undo.
    pub(crate) fn earlier_with_changes(&self) -> Result<Option<Self>> {
        let blobs = Blobs::open(self.series.store())?;
        let has_changes = |run: &Self| {
            let checkpoints = run.series.checkpoints().ok()?;
            let (first, last) = checkpoints.first().zip(checkpoints.last())?;
            Some(!Changes::between(&blobs, &run.scope, first, last).ok()?.is_empty())
        };
        let runs = self.earlier()?.into_iter().filter_map(|series| Self::open(series).ok());
        let mut runs = runs.filter(|run| run.scope.undoes.is_none()).take(LOOKED_BACK);
        Ok(runs.find(|run| has_changes(run) == Some(true)))
    }

    /// A line for each subdirectory or worktree that has had a run since the workspace's last.
    pub(crate) fn newer_nearby(&self) -> Result<Option<String>> {
        let (store, workspace) = (self.series.store(), &self.scope.workspace);
        let last = store.history(workspace).series()?.pop();
        let time = last.as_ref().unwrap_or(&self.series).taken_at(0)?;
        Ok(Nearby::beneath(store, workspace, time)?.lines())
    }

    /// Such as `coldroom undo RUN`.
    pub(crate) fn command(&self, verb: &str) -> String {
        command(self.series.store(), verb, self.name())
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
        .with_help(format!("`{}` lists them", self.command("report"))))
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
