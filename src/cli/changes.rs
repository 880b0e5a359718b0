//! `coldroom changes`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use super::{Global, print};
use crate::checkpoint::{Changes, CheckpointedRun, Pair};
use crate::error::Context;
use crate::report::patch;
use crate::store::Store;
use crate::store::history::{Blobs, State};
use crate::text::printable_lines;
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
    /// Start at this checkpoint, which `report` lists; 0 is before the run
    #[arg(long, value_name = "N", default_value_t = 0)]
    from: usize,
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
    run: Option<String>,
    /// The project [default: .]
    #[arg(short, long, value_name = "DIR", conflicts_with = "run")]
    workspace: Option<PathBuf>,
}

impl Which {
    pub(super) fn here(&self) -> Result<PathBuf> {
        let named = self.workspace.as_deref().unwrap_or(".".as_ref());
        named.canonicalize().cannot_at("find the workspace", named)
    }

    pub(super) fn find(&self, store: &Store) -> Result<CheckpointedRun> {
        CheckpointedRun::find(store, self.run.as_deref(), &self.here()?)
    }
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    if args.runs {
        return list_runs(&store, &args.which).map(|()| exit_code::SUCCESS);
    }
    let run = args.which.find(&store)?;
    let mut blobs = Blobs::open(&store)?;
    let checkpoints = run.checkpoints(&store, &mut blobs)?;
    let count = checkpoints.len();
    let old = run.check_number(args.from, count)?;
    let new = run.check_number(args.to.unwrap_or(count - 1), count)?;
    let changes = Changes::between(&blobs, &run.scope, &checkpoints[old], &checkpoints[new])?;
    if args.json {
        print::json(&serde_json::json!({
            "version": 1,
            "run": run.name(),
            "old": old,
            "new": new,
            "changes": changes.paths.iter().map(Pair::change).collect::<Vec<_>>(),
            "repositories": changes.repositories,
        }))?;
    } else if args.patch {
        print_patch(&changes, &blobs)?;
    } else {
        print_list(&changes)?;
    }
    Ok(exit_code::SUCCESS)
}

pub(super) fn print_list(changes: &Changes) -> Result<()> {
    changes.paths.iter().map(Pair::change).try_for_each(print::line)?;
    changes.repositories.iter().try_for_each(print::line)
}

fn print_patch(changes: &Changes, blobs: &Blobs) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    for pair in &changes.paths {
        let text = patch::of(pair, blobs)?;
        match text.strip_suffix('\n') {
            Some(text) if is_terminal => print::line(printable_lines(text))?,
            Some(text) => print::line(text)?,
            None => {}
        }
    }
    changes.repositories.iter().for_each(print::note);
    Ok(())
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
