//! `coldroom undo`.

use std::path::{Component, Path, PathBuf};

use super::changes::{Which, print_list};
use super::{Global, print};
use crate::checkpoint::undo::{OnConflict, Outcome, Request};
use crate::checkpoint::{CheckpointedRun, Latest, RunsOnHost, command, shell_word};
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result, exit_code};

/// Revert what a run changed, and keep what you did afterwards; exit 1 on a conflict
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  coldroom undo\n  coldroom undo --to 3 --dry-run\n  \
                        coldroom undo -- src/main.rs")]
pub(crate) struct Args {
    #[command(flatten)]
    which: Which,
    /// Go back to this checkpoint, which `report` lists [default: 0, before the run]
    #[arg(long, value_name = "N")]
    to: Option<usize>,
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
    let run = find(&args, &store)?;
    let here = args.which.here()?;
    let paths = args.paths.iter().map(|path| in_workspace(path, &here, &run.scope.workspace));
    let paths: Vec<PathBuf> = paths.collect::<Result<_>>()?;
    let on_conflict = match (args.force, args.skip_conflicts) {
        (true, _) => OnConflict::Force,
        (_, true) => OnConflict::Skip,
        _ => OnConflict::Stop,
    };
    let request = Request {
        store: &store,
        run: &run,
        to: args.to.unwrap_or(0),
        paths: &paths,
        here: here.strip_prefix(&run.scope.workspace).unwrap_or("".as_ref()),
        on_conflict,
        is_dry_run: args.dry_run,
    };
    let outcome = request.undo()?;

    let word = match on_conflict {
        OnConflict::Stop => "conflict",
        OnConflict::Force => "forced",
        OnConflict::Skip => "skipped",
    };
    outcome.conflicts.iter().for_each(|line| print::note(format_args!("{word:<8}  {line}")));
    if on_conflict == OnConflict::Stop && !outcome.conflicts.is_empty() {
        let mut help = "`--skip-conflicts` leaves those paths as they are, and `--force` reverts \
                        them too"
            .to_owned();
        if run.scope.undoes.is_some() {
            help +=
                &format!("; this would take back an undo, so add it to `{}`", run.command("undo"));
        }
        print::error(
            &Error::refused("nothing was undone, since that would lose later work").with_help(help),
        );
        return Ok(exit_code::NEGATIVE);
    }
    print_list(&outcome.changes, &RunsOnHost::default())?;
    outcome.notes.iter().for_each(|note| print::note(format_args!("coldroom: {note}")));
    print::note(format_args!("coldroom: {}", conclusion(&request, &outcome)?));
    match &outcome.name {
        Some(name) => {
            print::note(format_args!("to take that back: {}", command(&store, "undo", name)));
        }
        None if outcome.changes.is_empty() && !outcome.is_partial => {
            args.which.point_to_earlier(&run, "undo")?;
        }
        None => {}
    }
    Ok(exit_code::SUCCESS)
}

fn find(args: &Args, store: &Store) -> Result<CheckpointedRun> {
    let is_plain =
        args.to.is_none() && args.paths.is_empty() && !args.force && !args.skip_conflicts;
    let found = args.which.find(store, if is_plain { Latest::Step } else { Latest::Run });
    let is_path = |word: &&String| word.contains(['/', '.']) || Path::new(word).exists();
    if let (Err(_), Some(word)) = (&found, args.which.run.as_ref().filter(is_path)) {
        let message = format!("no run with checkpoints is named `{}`", printable(word));
        let help = format!("a path goes after `--`: coldroom undo -- {}", shell_word(word));
        return Err(Error::invalid(message).with_help(help));
    }
    let run = found?;
    match args.which.rivals(&run)? {
        Some(lines) => Err(Error::invalid("there are newer runs in a subdirectory or a worktree")
            .with_help(format!("say which to undo:{lines}\n  {}, the latest here", run.name()))),
        None => Ok(run),
    }
}

fn conclusion(request: &Request, outcome: &Outcome) -> Result<String> {
    let name = request.run.name();
    let is_done = outcome.name.is_some();
    if !is_done && outcome.changes.is_empty() {
        return Ok(format!("{name} has nothing to undo"));
    }
    let part = if outcome.is_partial { "a part of " } else { "" };
    let undone = request.run.undone()?;
    Ok(match (&request.run.scope.undoes, is_done) {
        (None, false) => format!("that is what undoing {part}{name} would do"),
        (None, true) if request.to > 0 => {
            format!("undid a part of {name}, to its checkpoint {}", request.to)
        }
        (None, true) => format!("undid {part}{name}"),
        (Some(_), false) => format!("that is what taking back {part}the undo {name} would do"),
        (Some(direct), true) => {
            let run = undone.last().map_or(direct.as_str(), CheckpointedRun::name);
            let is_redone = undone.is_empty() || !undone.len().is_multiple_of(2);
            let state = if is_redone { "back" } else { "reverted again" };
            format!("took back {part}the undo {name}: those changes of {run} are {state}")
        }
    })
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
