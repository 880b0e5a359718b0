//! Reverts what a run changed, and keeps what was done afterwards.
//!
//! An undo is a run with two checkpoints, both stored before it touches anything.

mod apply;
mod plan;
mod repository;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

pub(crate) use self::plan::OnConflict;
use self::plan::{Plan, Planner};
use self::repository::Differences;
use super::scan::{Known, scan};
use super::scope::shown;
use super::{Changes, CheckpointedRun, Lasting, Scope, command, git, shell_word};
use crate::audit::Recorder;
use crate::store::Store;
use crate::store::history::{Blobs, Edits, History, Listing, Series, State, same};
use crate::{Error, Result};

pub(crate) struct Request<'a> {
    pub(crate) store: &'a Store,
    pub(crate) run: &'a CheckpointedRun,
    /// The number of the checkpoint to go back to.
    pub(crate) to: usize,
    /// They start at the workspace. None stand for all.
    pub(crate) paths: &'a [PathBuf],
    /// The directory of the workspace that the user is in.
    pub(crate) here: &'a Path,
    pub(crate) on_conflict: OnConflict,
    pub(crate) is_dry_run: bool,
}

pub(crate) struct Outcome {
    /// What the undo did, or would do.
    pub(crate) changes: Changes,
    /// A line for each.
    pub(crate) conflicts: Vec<String>,
    pub(crate) notes: Vec<String>,
    /// Whether it leaves some of the run's changes, as it was asked to.
    pub(crate) is_partial: bool,
    /// The undo's own name as a run, if it touched anything.
    pub(crate) name: Option<String>,
}

struct KilledUndo {
    series: Series,
    undoes: String,
    before: Listing,
    after: Listing,
}

struct States<'a> {
    /// What undoing the undo goes back to.
    before: &'a Listing,
    now: &'a Listing,
    after: &'a Listing,
}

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
        let end = &self.end_after_undos(&history, &checkpoints)?;
        self.check_paths(&checkpoints, end)?;

        let killed = killed_undos(&history)?;
        let mut is_tidy = killed.is_empty();
        loop {
            let found = scan(store, &mut blobs, scope, Known::During(&[target, end]))?;
            let mut leftovers = Edits::new();
            for undo in killed.iter().filter(|_| !is_tidy) {
                leftovers.extend(apply::leftovers(&undo.before, &undo.after, &found));
            }
            let now = found.with(&leftovers);
            // Half an undo may be no sound repository, so the plan starts from the whole of it.
            let related =
                killed.iter().filter(|it| [&it.undoes, &it.series.run].contains(&&run.series.run));
            let whole =
                related.fold(now.clone(), |state, it| replay(&it.before, &it.after, &state));
            let mut plan = self.plan(&mut blobs, target, end, &whole)?;
            let after = whole.with(&plan.edits);
            plan.edits = edits_between(&now, &after);
            plan.notes.extend(self.out_of_reach(target, end, &now));
            let mut outcome = self.outcome(&blobs, &plan, &now, &after)?;
            let is_stopped = self.on_conflict == OnConflict::Stop && !plan.conflicts.is_empty();
            if self.is_dry_run || is_stopped {
                return Ok(outcome);
            }
            is_tidy = true;
            if !leftovers.is_empty() {
                apply::apply(&blobs, scope, &found, &leftovers)?;
                continue;
            }
            // To undo this undo is to undo the attempts that it completes, too.
            let attempts = killed.iter().rev().filter(|undo| undo.undoes == run.name());
            let before =
                attempts.fold(now.clone(), |state, it| replay(&it.after, &it.before, &state));
            if !before.differences(&after).is_empty() || !plan.edits.is_empty() {
                let states = States { before: &before, now: &now, after: &after };
                outcome.name = Some(self.carry_out(&blobs, &history, &plan, &states)?);
            }
            killed.iter().try_for_each(|undo| undo.series.mark_killed())?;
            return Ok(outcome);
        }
    }

    /// What the run did to paths that checkpoints leave out, and that is still so.
    fn out_of_reach(&self, target: &Listing, end: &Listing, now: &Listing) -> Vec<String> {
        let [by_run, still] = [end, now].map(|it| Lasting::between(&self.run.scope, target, it));
        let still: HashSet<&Path> = still.iter().map(Lasting::path).collect();
        let left = by_run.iter().filter(|it| still.contains(it.path()) && self.selects(it.path()));
        left.map(Lasting::to_string).collect()
    }

    /// The run's end, with each path that an undo has set to another of its checkpoints as it is there.
    fn end_after_undos(&self, history: &History, checkpoints: &[Listing]) -> Result<Listing> {
        let last = checkpoints.last().expect("there is at least one");
        let mut end = last.clone();
        let mut family = vec![self.run.name().to_owned()];
        for series in history.series()?.into_iter().skip_while(|it| it.run != self.run.name()) {
            let undoes = CheckpointedRun::open(series.clone()).ok().and_then(|it| it.scope.undoes);
            if undoes.is_some_and(|undone| family.contains(&undone))
                && series.state()? == State::Finished
                && let [before, after] = &series.checkpoints()?[..]
            {
                let edit = |path: PathBuf| {
                    let is_known =
                        checkpoints.iter().any(|it| same(it.get(&path), after.get(&path)));
                    let node = if is_known { after.get(&path) } else { last.get(&path) };
                    (path, node.cloned())
                };
                end = end.with(&before.differences(after).into_iter().map(edit).collect());
                family.push(series.run);
            }
        }
        Ok(end)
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
        let end = if self.takes_all()? { now } else { end };
        let split = |a: &Listing, b| git::split(scope, &[target, end, now], a.differences(b));
        let (files, by_run) = split(target, end);
        let (_, since) = split(end, now);
        let (_, overall) = split(target, now);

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

    /// Whether the named paths are reverted whoever changed them. It cannot be known if a killed run
    /// wrote to a path that was written again later.
    fn takes_all(&self) -> Result<bool> {
        let is_asked = self.on_conflict == OnConflict::Force && !self.paths.is_empty();
        Ok(is_asked && self.run.series.state()? == State::Killed)
    }

    fn selects(&self, path: &Path) -> bool {
        let path = as_named(path);
        self.paths.is_empty() || self.paths.iter().any(|named| path.starts_with(named))
    }

    /// Refuses a path that no undo of this run could revert.
    fn check_paths(&self, checkpoints: &[Listing], end: &Listing) -> Result<()> {
        if self.paths.is_empty() || self.takes_all()? {
            return Ok(());
        }
        let [first, last] = [&checkpoints[0], &checkpoints[checkpoints.len() - 1]];
        let listings = [first, &checkpoints[self.to], last, end];
        let changed = listings.iter().flat_map(|listing| listing.differences(last)).collect();
        let (files, repositories) = git::split(&self.run.scope, &listings, changed);
        let lasting = Lasting::between(&self.run.scope, first, last);
        let is_changed = |named: &Path| {
            let changed = files.iter().chain(repositories.keys()).map(|path| as_named(path));
            changed.chain(lasting.iter().map(Lasting::path)).any(|path| path.starts_with(named))
        };
        if let Some(named) = self.paths.iter().find(|named| !is_changed(named)) {
            let from_top = named.strip_prefix(self.here).ok();
            let help = match from_top.filter(|it| !it.as_os_str().is_empty() && is_changed(it)) {
                Some(meant) => {
                    let up: PathBuf = self.here.iter().map(|_| "..").collect();
                    format!("a path starts where you are, so name {}", shell_word(up.join(meant)))
                }
                None => format!("`{}` lists what it changed", self.run.command("changes")),
            };
            let error =
                Error::invalid(format!("{} did not change {}", self.run.name(), shown(named)));
            return Err(match repositories.keys().find(|root| named.starts_with(as_named(root))) {
                Some(root) => Error::invalid("a repository is undone as a whole, or not at all")
                    .with_help(format!("name {}", shown(as_named(root)))),
                None => error.with_help(help),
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
        let scope = self.own_scope(plan);
        Ok(Outcome {
            changes: Changes::between(blobs, &scope, now, after)?,
            is_partial: scope.is_partial,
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
        states: &States,
    ) -> Result<String> {
        let States { before, now, after } = *states;
        apply::verify(blobs, &plan.edits).map_err(|error| {
            error.with_help("nothing was touched; name the other paths to undo those")
        })?;
        let recorder = Recorder::new(self.store.path(), "undo", &["undo", self.run.name()]);
        let name = recorder.name()?;
        let scope = self.own_scope(plan);
        let (series, _alive) = history.begin(&name, &scope.encode(), &history.latest(), before)?;
        recorder.keep();
        series.append(before, after)?;
        apply::apply(blobs, &scope, now, &plan.edits).map_err(|error| {
            let back = command(self.store, "undo", &name);
            error.with_help(format!("run the same command to go on, or `{back}` to go back"))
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

/// `state`, with each path that is as in `from` made as in `to`.
fn replay(from: &Listing, to: &Listing, state: &Listing) -> Listing {
    let on_conflict = OnConflict::Skip;
    let mut planner =
        Planner { target: to, end: from, now: state, on_conflict, plan: Plan::default() };
    from.differences(to).iter().for_each(|path| planner.revert(path));
    state.with(&planner.finish().edits)
}

fn edits_between(now: &Listing, after: &Listing) -> Edits {
    let mut edits = Edits::new();
    for path in now.differences(after) {
        if !after.directories.contains_key(&path) {
            // What is left out of a listing goes with its directory.
            edits.extend(now.children(&path).into_iter().map(|child| (child, None)));
        }
        let node = after.get(&path).cloned();
        edits.insert(path, node);
    }
    edits
}

/// Those that no later undo has dealt with, oldest first.
fn killed_undos(history: &History) -> Result<Vec<KilledUndo>> {
    let mut found = Vec::new();
    for series in history.series()? {
        if series.state()? == State::Abandoned
            && let Ok(run) = CheckpointedRun::open(series.clone())
            && let Some(undoes) = run.scope.undoes
        {
            // With one checkpoint only, it had not begun.
            let mut checkpoints = series.checkpoints()?;
            let after = checkpoints.pop().expect("there is at least one");
            let before = checkpoints.pop().unwrap_or_else(|| after.clone());
            found.push(KilledUndo { series, undoes, before, after });
        }
    }
    Ok(found)
}
