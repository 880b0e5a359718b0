//! `coldroom changes`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::{Global, print};
use crate::checkpoint::{Changes, CheckpointedRun, Lasting, Latest, Pair, RunsOnHost};
use crate::error::Context;
use crate::report::patch;
use crate::store::history::{Blobs, State};
use crate::store::{ChangeKind, Store};
use crate::text::{printable, printable_lines};
use crate::{Result, exit_code};

/// List what a run with checkpoints changed, or print it as a patch
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  coldroom changes --patch\n  coldroom changes --from 2 --to 3")]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Print a patch that `git apply` takes
    #[arg(long, conflicts_with = "json")]
    patch: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Start at this checkpoint, which `report` lists [default: 0, before the run]
    #[arg(long, value_name = "N")]
    from: Option<usize>,
    /// End at this checkpoint [default: the last]
    #[arg(long, value_name = "N")]
    to: Option<usize>,
    /// List the workspace's runs that have checkpoints
    #[arg(long, conflicts_with_all = ["run", "patch", "json", "from", "to"])]
    runs: bool,
}

// What `changes` and `undo` share.
#[derive(clap::Args)]
pub(super) struct Which {
    /// The run's name, or a part of it [default: this workspace's latest]
    pub(super) run: Option<String>,
    /// The project [default: .]
    #[arg(short, long, value_name = "DIR", conflicts_with = "run")]
    workspace: Option<PathBuf>,
}

impl Which {
    pub(super) fn here(&self) -> Result<PathBuf> {
        let named = self.workspace.as_deref().unwrap_or(".".as_ref());
        named.canonicalize().cannot_at("find the workspace", named)
    }

    pub(super) fn find(&self, store: &Store, latest: Latest) -> Result<CheckpointedRun> {
        let mut name = self.run.clone();
        if let Some(sandbox) = &name
            && let Some(run) = super::audit::run_of_sandbox(store.path(), sandbox)?
        {
            name = Some(crate::audit::runs::name(&run));
        }
        CheckpointedRun::find(store, name.as_deref(), &self.here()?, latest)
    }

    /// The newer runs that the user may have meant, having named neither a run nor a workspace.
    pub(super) fn rivals(&self, run: &CheckpointedRun) -> Result<Option<String>> {
        if self.run.is_some() || self.workspace.is_some() { Ok(None) } else { run.newer_nearby() }
    }

    /// For when the latest run turns out to have changed nothing.
    pub(super) fn point_to_earlier(&self, run: &CheckpointedRun, verb: &str) -> Result<()> {
        if self.run.is_none()
            && let Some(earlier) = run.earlier_with_changes()?
        {
            print::note(format_args!("an earlier run made changes: {}", earlier.command(verb)));
        }
        Ok(())
    }
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    if args.runs {
        return list_runs(&store, &args.which).map(|()| exit_code::SUCCESS);
    }
    let has_numbers = args.from.is_some() || args.to.is_some();
    let run = args.which.find(&store, if has_numbers { Latest::Run } else { Latest::Step })?;
    if let Some(lines) = args.which.rivals(&run)? {
        print::note(format_args!("coldroom: this is {}, and these are newer:{lines}", run.name()));
    }
    if let Some(undone) = run.undone()?.pop() {
        let (name, show) = (run.name(), undone.command("changes"));
        print::note(format_args!("coldroom: {name} is an undo; for the run itself: {show}"));
    }
    let mut blobs = Blobs::open(&store)?;
    let checkpoints = run.checkpoints(&store, &mut blobs)?;
    let count = checkpoints.len();
    let old = run.check_number(args.from.unwrap_or(0), count)?;
    let new = run.check_number(args.to.unwrap_or(count - 1), count)?;
    let changes = Changes::between(&blobs, &run.scope, &checkpoints[old], &checkpoints[new])?;
    let listings = [&checkpoints[old], &checkpoints[new]];
    let on_host = RunsOnHost::among(&changes, &blobs, &run.scope, listings);
    if args.json {
        print::json(&serde_json::json!({
            "version": 1,
            "run": run.name(),
            "old": old,
            "new": new,
            "changes": changes.paths.iter().map(Pair::change).collect::<Vec<_>>(),
            "repositories": changes.repositories,
            "runs_on_host": on_host.json(),
            "not_undone": changes.lasting.iter().map(Lasting::json).collect::<Vec<_>>(),
        }))?;
    } else if args.patch {
        print_patch(&changes, &blobs)?;
        on_host.warnings().iter().for_each(print::warning);
    } else {
        print_list(&changes, &on_host)?;
        changes.lasting.iter().map(Lasting::in_full).try_for_each(print::line)?;
    }
    if changes.is_empty() && changes.lasting.is_empty() && !has_numbers && !args.json {
        print::note(format_args!("coldroom: {} changed nothing", run.name()));
        args.which.point_to_earlier(&run, "changes")?;
    }
    Ok(exit_code::SUCCESS)
}

pub(super) fn print_list(changes: &Changes, on_host: &RunsOnHost) -> Result<()> {
    for pair in &changes.paths {
        match on_host.mark(&pair.path) {
            Some(mark) => print::line(format_args!("{}  ({mark})", pair.change()))?,
            None => print::line(pair.change())?,
        }
    }
    changes.repositories.iter().try_for_each(print::line)
}

fn print_patch(changes: &Changes, blobs: &Blobs) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let mut left_out: Option<&Path> = None;
    for (index, pair) in changes.paths.iter().enumerate() {
        // A file that stays is in the way of a directory, and a directory that stays of a file.
        let is_blocked = left_out.is_some_and(|above| pair.path.starts_with(above))
            || pair.kind() == ChangeKind::Replaced
                && keeps_a_file(&pair.path, &changes.paths[index + 1..], blobs)?;
        let Some(text) = patch::of(pair, blobs)?.filter(|_| !is_blocked) else {
            let why = match is_blocked {
                true => "a file that is left out is in its way",
                false => "it is not text, or is too large",
            };
            print::warning(format_args!("the patch leaves out {}: {why}", printable(&pair.path)));
            if !is_blocked {
                left_out = Some(&pair.path);
            }
            continue;
        };
        match text.strip_suffix('\n') {
            Some(text) if is_terminal => print::line(printable_lines(text))?,
            Some(text) => print::line(text)?,
            None => {}
        }
    }
    changes.repositories.iter().for_each(print::note);
    changes.lasting.iter().map(Lasting::in_full).for_each(print::note);
    Ok(())
}

/// Whether the patch fails to remove something in `directory`, whose paths are the first of `pairs`.
fn keeps_a_file(directory: &Path, pairs: &[Pair], blobs: &Blobs) -> Result<bool> {
    for pair in pairs.iter().take_while(|pair| pair.path.starts_with(directory)) {
        if pair.old.is_some() && patch::of(pair, blobs)?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn list_runs(store: &Store, which: &Which) -> Result<()> {
    for series in CheckpointedRun::all(store, &which.here()?)? {
        let state = match series.state()? {
            State::Running => "running",
            State::Abandoned | State::Killed => "killed",
            State::Finished => "finished",
        };
        print::line(format_args!(
            "{:<28}  {state:<8}  checkpoints {}",
            series.run,
            series.count()
        ))?;
    }
    Ok(())
}
