//! `coldroom undo`.

use std::path::{Component, Path, PathBuf};

use super::changes::{Which, print_list};
use super::{Global, print};
use crate::checkpoint::undo::{OnConflict, Request};
use crate::text::printable;
use crate::{Error, Result, exit_code};

/// Revert what a run changed, and keep what you did afterwards; exit 1 on a conflict
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  coldroom undo\n  coldroom undo --to 3 --dry-run\n  \
                        coldroom undo -- src/main.rs")]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Go back to this checkpoint, which `report` lists; 0 is before the run
    #[arg(long, value_name = "N", default_value_t = 0)]
    to: usize,
    /// Say what would change, and touch nothing
    #[arg(long)]
    dry_run: bool,
    /// Also revert the paths that have changed since the run
    #[arg(long)]
    force: bool,
    /// Leave the paths that have changed since the run, and revert the others
    #[arg(long, conflicts_with = "force")]
    skip_conflicts: bool,
    /// Revert only these files and directories
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let run = args.which.find(&store)?;
    let here = args.which.here()?;
    let paths = args.paths.iter().map(|path| in_workspace(path, &here, &run.scope.workspace));
    let paths: Vec<PathBuf> = paths.collect::<Result<_>>()?;
    let on_conflict = match (args.force, args.skip_conflicts) {
        (true, _) => OnConflict::Force,
        (_, true) => OnConflict::Skip,
        _ => OnConflict::Stop,
    };
    let is_dry_run = args.dry_run;
    let request =
        Request { store: &store, run: &run, to: args.to, paths: &paths, on_conflict, is_dry_run };
    let outcome = request.undo()?;

    let word = match on_conflict {
        OnConflict::Stop => "conflict",
        OnConflict::Force => "forced",
        OnConflict::Skip => "skipped",
    };
    outcome.conflicts.iter().for_each(|line| print::note(format_args!("{word:<8}  {line}")));
    if on_conflict == OnConflict::Stop && !outcome.conflicts.is_empty() {
        print::error(
            &Error::refused("nothing was undone, since that would lose later work").with_help(
                "`--skip-conflicts` leaves those paths as they are, and `--force` reverts them too",
            ),
        );
        return Ok(exit_code::NEGATIVE);
    }
    print_list(&outcome.changes)?;
    outcome.notes.iter().for_each(|note| print::note(format_args!("coldroom: {note}")));
    let undone = run.name();
    print::note(match outcome.name {
        Some(name) => format!("coldroom: undid {undone}\nto take that back: coldroom undo {name}"),
        None if outcome.changes.is_empty() => format!("coldroom: {undone} has nothing to undo"),
        None => format!("coldroom: that is what undoing {undone} would do"),
    });
    Ok(exit_code::SUCCESS)
}

/// By its words alone, since the run may have removed the path or put a symlink on the way. Seen
/// from outside the workspace, a path starts at the workspace.
fn in_workspace(path: &Path, here: &Path, workspace: &Path) -> Result<PathBuf> {
    let start = if here.starts_with(workspace) { here } else { workspace };
    let mut whole = PathBuf::new();
    for part in start.join(path).components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    // The workspace itself may have been reached through a symlink.
    let is_workspace = |above: &&Path| above.canonicalize().is_ok_and(|real| real == workspace);
    let top = whole.ancestors().filter(is_workspace).last().unwrap_or(workspace);
    whole.strip_prefix(top).map(Path::to_owned).map_err(|_| {
        Error::invalid(format!(
            "{} is not in the workspace {}",
            printable(path),
            printable(workspace)
        ))
    })
}
