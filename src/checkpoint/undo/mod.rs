//! Reverts what a run changed, and keeps what was done afterwards.
//!
//! An undo is a run with two checkpoints, both stored before it touches anything.

mod apply;
mod plan;
mod repository;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub(crate) use self::plan::OnConflict;
use self::plan::{Plan, Planner};
use self::repository::Differences;
use super::scan::{Known, scan};
use super::scope::shown;
use super::{Changes, CheckpointedRun, Scope, git};
use crate::audit::Recorder;
use crate::store::Store;
use crate::store::history::{Blobs, Edits, History, Listing, Series, State};
use crate::{Error, Result};

pub(crate) struct Request<'a> {
    pub(crate) store: &'a Store,
    pub(crate) run: &'a CheckpointedRun,
    /// The number of the checkpoint to go back to.
    pub(crate) to: usize,
    /// They start at the workspace. None stand for all.
    pub(crate) paths: &'a [PathBuf],
    pub(crate) on_conflict: OnConflict,
    pub(crate) is_dry_run: bool,
}

pub(crate) struct Outcome {
    /// What the undo did, or would do.
    pub(crate) changes: Changes,
    /// A line for each.
    pub(crate) conflicts: Vec<String>,
    pub(crate) notes: Vec<String>,
    /// The undo's own name as a run, if it touched anything.
    pub(crate) name: Option<String>,
}

/// An undo that was killed, and the edits that tidy up after it.
type Leftovers = (Series, Edits);

impl Request<'_> {
    pub(crate) fn undo(&self) -> Result<Outcome> {
        let Self { store, run, .. } = *self;
        let scope = &run.scope;
        let mut blobs = Blobs::open(store)?;
        let history = store.history(&scope.workspace);
        let _alone = history.lock()?;
        self.refuse_while_running(&history)?;
        CheckpointedRun::close_if_abandoned(store, &mut blobs, &run.series)?;
        let checkpoints = run.series.checkpoints()?;
        let target = &checkpoints[run.check_number(self.to, checkpoints.len())?];
        let end = checkpoints.last().expect("there is at least one");

        let mut is_tidy = false;
        loop {
            let found = scan(store, &mut blobs, scope, Known::During(&[target, end]))?;
            let leftovers = if is_tidy { Vec::new() } else { killed_undos(&history, &found)? };
            let now = leftovers.iter().fold(found.clone(), |now, (_, edits)| now.with(edits));
            let plan = self.plan(&mut blobs, target, end, &now)?;
            let after = now.with(&plan.edits);
            let mut outcome = self.outcome(&blobs, &plan, &now, &after)?;
            let is_stopped = self.on_conflict == OnConflict::Stop && !plan.conflicts.is_empty();
            if self.is_dry_run || is_stopped {
                return Ok(outcome);
            }
            if !leftovers.is_empty() {
                for (series, edits) in &leftovers {
                    apply::apply(&blobs, scope, &found, edits)?;
                    series.mark_killed()?;
                }
                is_tidy = true;
                continue;
            }
            if !plan.edits.is_empty() {
                outcome.name = Some(self.carry_out(&blobs, &history, &plan, &now, &after)?);
            }
            return Ok(outcome);
        }
    }

    fn refuse_while_running(&self, history: &History) -> Result<()> {
        for series in history.series()? {
            if series.state()? == State::Running {
                let message = format!("the run {} is still at work in this workspace", series.run);
                return Err(Error::refused(message).with_help("end it first"));
            }
        }
        Ok(())
    }

    fn plan(
        &self,
        blobs: &mut Blobs,
        target: &Listing,
        end: &Listing,
        now: &Listing,
    ) -> Result<Plan> {
        let scope = &self.run.scope;
        // What a killed run last wrote to a path is unknown if that was written again.
        let takes_all = self.on_conflict == OnConflict::Force
            && !self.paths.is_empty()
            && self.run.series.state()? == State::Killed;
        let end = if takes_all { now } else { end };
        let split = |a: &Listing, b| git::split(scope, &[target, end, now], a.differences(b));
        let (files, by_run) = split(target, end);
        let (_, since) = split(end, now);
        let (_, overall) = split(target, now);
        self.check_paths(&files, &by_run)?;

        let on_conflict = self.on_conflict;
        let mut planner = Planner { target, end, now, on_conflict, plan: Plan::default() };
        files.iter().filter(|path| self.selects(path)).for_each(|path| planner.revert(path));
        for root in by_run.keys().filter(|root| self.selects(root)) {
            let paths = Differences {
                root,
                by_run: within(root, &by_run),
                since: within(root, &since),
                overall: within(root, &overall),
            };
            for file in repository::plan(&mut planner, blobs, scope, &paths)? {
                planner.plan.edits.insert(file.path, Some(blobs.add(&file.bytes, &file.like)?));
            }
        }
        Ok(planner.finish())
    }

    fn selects(&self, path: &Path) -> bool {
        let path = as_named(path);
        self.paths.is_empty() || self.paths.iter().any(|named| path.starts_with(named))
    }

    fn check_paths(
        &self,
        files: &[PathBuf],
        repositories: &BTreeMap<PathBuf, Vec<PathBuf>>,
    ) -> Result<()> {
        for named in self.paths {
            let mut changed = files.iter().chain(repositories.keys());
            if changed.any(|path| as_named(path).starts_with(named)) {
                continue;
            }
            let error =
                Error::invalid(format!("{} did not change {}", self.run.name(), shown(named)));
            return Err(match repositories.keys().find(|root| named.starts_with(as_named(root))) {
                Some(root) => Error::invalid("a repository is undone as a whole, or not at all")
                    .with_help(format!("name {}", shown(as_named(root)))),
                None => error.with_help("`coldroom changes` lists what it changed"),
            });
        }
        Ok(())
    }

    fn outcome(
        &self,
        blobs: &Blobs,
        plan: &Plan,
        now: &Listing,
        after: &Listing,
    ) -> Result<Outcome> {
        let conflicts = plan.conflicts.iter().map(|(path, why)| format!("{}: {why}", shown(path)));
        let mut notes = Vec::from_iter(plan.notes.iter().cloned());
        if self.run.scope.undoes.is_none() && self.run.series.state()? == State::Killed {
            notes.push(
                "the run was killed: what was written later than a second after that stays".into(),
            );
        }
        Ok(Outcome {
            changes: Changes::between(blobs, &self.own_scope(plan), now, after)?,
            conflicts: conflicts.collect(),
            notes,
            name: None,
        })
    }

    fn own_scope(&self, plan: &Plan) -> Scope {
        let has_skipped = self.on_conflict == OnConflict::Skip && !plan.conflicts.is_empty();
        Scope {
            undoes: Some(self.run.name().into()),
            is_partial: self.to > 0 || !self.paths.is_empty() || has_skipped,
            ..self.run.scope.clone()
        }
    }

    /// Gives the undo's name.
    fn carry_out(
        &self,
        blobs: &Blobs,
        history: &History,
        plan: &Plan,
        now: &Listing,
        after: &Listing,
    ) -> Result<String> {
        apply::verify(blobs, &plan.edits).map_err(|error| {
            error.with_help("nothing was touched; name the other paths to undo those")
        })?;
        let recorder = Recorder::new(self.store.path(), "undo", &["undo", self.run.name()]);
        let name = recorder.name()?;
        let scope = self.own_scope(plan);
        let (series, _alive) = history.begin(&name, &scope.encode(), &history.latest(), now)?;
        recorder.keep();
        series.append(now, after)?;
        apply::apply(blobs, &scope, now, &plan.edits).map_err(|error| {
            error.with_help(format!(
                "run the same command to go on, or `coldroom undo {name}` to go back"
            ))
        })?;
        series.mark_finished()?;
        recorder
            .finish(&serde_json::json!({"version": 1, "outcome": {"kind": "exited", "code": 0}}))?;
        Ok(name)
    }
}

/// A user names the repository outside the workspace by the `.git` that leads to it.
fn as_named(path: &Path) -> &Path {
    if path.is_absolute() { Path::new(".git") } else { path }
}

fn within<'a>(root: &Path, paths: &'a BTreeMap<PathBuf, Vec<PathBuf>>) -> Vec<&'a Path> {
    let paths = paths.get(root).into_iter().flatten();
    paths.filter_map(|path| path.strip_prefix(root).ok()).collect()
}

fn killed_undos(history: &History, now: &Listing) -> Result<Vec<Leftovers>> {
    let mut found = Vec::new();
    let mut seen = BTreeSet::new();
    for series in history.series()? {
        let is_undo =
            || CheckpointedRun::open(series.clone()).is_ok_and(|run| run.scope.undoes.is_some());
        if series.state()? == State::Abandoned && is_undo() {
            let mut edits = match &series.checkpoints()?[..] {
                [before, after] => apply::leftovers(before, after, now),
                _ => Edits::new(),
            };
            edits.retain(|path, _| seen.insert(path.clone()));
            found.push((series, edits));
        }
    }
    Ok(found)
}
