//! Takes the checkpoints of a run.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use nix::sys::signal::{SigSet, SigmaskHow};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scan::{Known, scan};
use super::scope::{command, shown};
use super::{Changes, CheckpointedRun, Scope};
use crate::Result;
use crate::error::Context;
use crate::store::history::{Blobs, Content, Listing, Series};
use crate::store::{FileLock, Store};

/// The checkpoints of a run, for `coldroom changes` and `coldroom undo`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointReport {
    /// The run's name.
    run: String,
    /// How many it has, with those before and after it.
    count: usize,
    /// How many paths and repositories it changed. Null if its end has no checkpoint.
    changed: Option<usize>,
    #[serde(skip)]
    outline: String,
    #[serde(skip)]
    show_command: String,
    #[serde(skip)]
    pub(crate) undo_command: String,
}

impl CheckpointReport {
    /// The run's name, which `coldroom changes` and `coldroom undo` take.
    pub fn run(&self) -> &str {
        &self.run
    }

    /// How many checkpoints it has, with those before and after it.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many paths and repositories it changed, if its end has a checkpoint.
    pub fn changed(&self) -> Option<usize> {
        self.changed
    }

    /// What changed, and how to undo it.
    pub(crate) fn summary(&self) -> String {
        let Self { outline, show_command, undo_command, .. } = self;
        let how = format!("to see it:  {show_command} --patch\nto undo it: {undo_command}");
        match self.changed {
            Some(0) if outline.is_empty() => "the run changed nothing".into(),
            Some(0) => {
                format!("the run left nothing to undo, but{outline}\nto see it:  {show_command}")
            }
            Some(_) => format!("the run changed{outline}\n{how}"),
            None => format!("the run may have changed the workspace\n{how}"),
        }
    }
}

pub(crate) struct Tracker {
    store: Store,
    scope: Scope,
    series: Series,
    first: Listing,
    progress: Mutex<Progress>,
}

struct Progress {
    last: Listing,
    /// Why a turn has no checkpoint.
    failure: Option<String>,
    /// `None` once the run has ended.
    heartbeat: Option<Heartbeat>,
}

impl Tracker {
    /// Takes the checkpoint before the run.
    pub(crate) fn begin(store: &Store, scope: Scope, run: &str) -> Result<Self> {
        let mut blobs = Blobs::open(store)?;
        let history = store.history(&scope.workspace);
        let _alone = history.lock()?;
        for series in history.series()? {
            // From here on, changes are this run's. A damaged series must not stop it.
            _ = CheckpointedRun::close_if_abandoned(store, &mut blobs, &series);
        }
        let latest = history.latest();
        let first = scan(store, &mut blobs, &scope, Known::Before(&latest.listing))?;
        let (series, alive) = history.begin(run, &scope.encode(), &latest, &first)?;
        let heartbeat = Some(Heartbeat::start(alive)?);
        let progress = Mutex::new(Progress { last: first.clone(), failure: None, heartbeat });
        Ok(Self { store: store.clone().without_progress(), scope, series, first, progress })
    }

    /// What the first checkpoint lacks.
    pub(crate) fn shortfall(&self) -> Option<String> {
        let unread = self.first.paths_with(&Content::Unread);
        let first = shown(unread.first()?);
        let others = match unread.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Some(format!("cannot read {first}{others}, which `undo` therefore cannot bring back"))
    }

    /// Takes a checkpoint if anything changed since the last one.
    pub(crate) fn after_turn(&self) {
        let mut progress = self.progress();
        let mut take = || -> Result<()> {
            let mut blobs = Blobs::open(&self.store)?;
            let next = self.scan(&mut blobs, &progress.last)?;
            let is_same = Changes::between(&blobs, &self.scope, &progress.last, &next)?.is_empty();
            if !is_same && progress.heartbeat.is_some() {
                self.series.append(&progress.last, &next)?;
                progress.last = next;
            }
            Ok(())
        };
        if let Err(error) = take() {
            progress.failure = Some(format!("a turn has no checkpoint: {error}"));
        }
    }

    /// Takes the checkpoint after the run.
    pub(crate) fn finish(&self, warnings: &mut Vec<String>) -> CheckpointReport {
        let mut progress = self.progress();
        warnings.extend(progress.failure.take());
        let mut report = CheckpointReport {
            run: self.series.run.clone(),
            count: 0,
            changed: None,
            outline: String::new(),
            show_command: command(&self.store, "changes", &self.series.run),
            undo_command: command(&self.store, "undo", &self.series.run),
        };
        match self.take_last(&progress.last) {
            Ok(changes) => {
                report.changed = Some(changes.count());
                report.outline = changes.outline();
            }
            Err(error) => warnings.push(format!("the run's end has no checkpoint: {error}")),
        }
        progress.heartbeat = None;
        CheckpointReport { count: self.series.count(), ..report }
    }

    /// Forgets a run that never began, so that it is not the workspace's latest.
    pub(crate) fn discard(&self) -> Result<()> {
        let _no_gc = self.store.hold()?;
        self.series.discard()
    }

    fn take_last(&self, last: &Listing) -> Result<Changes> {
        let mut blobs = Blobs::open(&self.store)?;
        let end = self.scan(&mut blobs, last)?;
        self.series.append(last, &end)?;
        self.series.mark_finished()?;
        Changes::between(&blobs, &self.scope, &self.first, &end)
    }

    fn scan(&self, blobs: &mut Blobs, last: &Listing) -> Result<Listing> {
        scan(&self.store, blobs, &self.scope, Known::During(&[&self.first, last]))
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Notes that the run is alive, so that after a kill its changes can be told from later ones.
struct Heartbeat {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    const INTERVAL: Duration = Duration::from_millis(200);

    fn start(alive: FileLock) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let beat = move || {
            while stopped.recv_timeout(Self::INTERVAL) == Err(RecvTimeoutError::Timeout) {
                _ = alive.file().set_modified(SystemTime::now());
            }
        };
        // The thread must take none of the signals that are meant for the command.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).cannot("block signals")?;
        let thread = thread::Builder::new().spawn(beat);
        mask.thread_set_mask().cannot("unblock signals")?;
        Ok(Self { stop, thread: Some(thread.cannot("start a thread")?) })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}
