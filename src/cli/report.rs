//! `coldroom report`.

use std::path::{Path, PathBuf};

use super::r#loop::outcome;
use super::{Global, print};
use crate::audit::{PublicKey, runs, verify};
use crate::checkpoint::{CheckpointedRun, Latest};
use crate::hoh::Run;
use crate::host_path::{Destination, Writable};
use crate::report::{checkpoints, page, timeline};
use crate::store::Store;
use crate::{ErrorKind, Result, exit_code};

/// Show a run of loops or one with checkpoints, or write any run as one self-contained page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom report --html run.html")]
pub(crate) struct Args {
    /// The run's name, part of it, or its folder [default: this workspace's latest, else the latest]
    run: Option<String>,
    /// Write claims, issues, tokens, diffs, screenshots, violations and the timeline to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let loops = Run::find(store.path(), args.run.as_deref());
    let mut changed = with_checkpoints(&store, args.run.as_deref(), loops.as_ref().ok())?;
    if let Some(newest) = newest_if_meant(&store, args.run.as_deref()) {
        // Only a page can show a run with no checkpoints. As in 0.1.0, a run of loops comes first.
        let wants_newest = args.run.is_some() && args.html.is_some() && loops.is_err();
        let find = || CheckpointedRun::find(&store, Some(&newest), Path::new("."), Latest::Run);
        if wants_newest && find().is_err() {
            changed = None;
        }
        let taken = changed.as_ref().map(CheckpointedRun::name);
        let taken = taken.or(loops.as_ref().ok().map(|run| run.name.as_str()));
        if let Some(taken) = taken.filter(|&taken| taken != newest) {
            print::note(format!("this is the run {taken}; the store's newest is {newest}"));
        }
    }
    if let Some(path) = &args.html
        && changed.is_none()
        && loops.is_err()
        && let Ok(dir) = super::audit::find(store.path(), args.run.as_deref().unwrap_or("last"))
        && runs::kind(&dir) != "loop"
    {
        write(path, ".", &timeline::page::render(store.path(), &dir)?)?;
        return Ok(exit_code::SUCCESS);
    }
    match changed {
        Some(run) => show_changes(&store, &run, args.html.as_deref())?,
        None if loops.is_err() && args.run.is_none() && !store.histories()?.is_empty() => {
            // Its error names the runs nearby.
            CheckpointedRun::all(&store, &std::env::current_dir().unwrap_or_default())?;
            loops?;
        }
        None => show_loops(&store, &loops?, args.html.as_deref())?,
    }
    Ok(exit_code::SUCCESS)
}

/// The name of the store's newest run, unless the user has named a run.
fn newest_if_meant(store: &Store, name: Option<&str>) -> Option<String> {
    if name.is_some_and(|name| name != "last") {
        return None;
    }
    runs::find(store.path(), "last").ok().map(|dir| runs::name(&dir))
}

/// The run with checkpoints that is meant, if it is not `loops`.
fn with_checkpoints(
    store: &Store,
    name: Option<&str>,
    loops: Option<&Run>,
) -> Result<Option<CheckpointedRun>> {
    let here = std::env::current_dir().unwrap_or_default();
    if name.is_some_and(|name| name != "last") && loops.is_some() {
        return Ok(None);
    }
    let run = match CheckpointedRun::find(store, name, &here, Latest::Run) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Invalid) => None,
        found => Some(found?),
    };
    let Some(loops) = loops.filter(|loops| here.starts_with(&loops.state.start.workspace)) else {
        return Ok(run);
    };
    let order: Vec<String> = runs::list(store.path())?.iter().map(|dir| runs::name(dir)).collect();
    let place = |name: &str| order.iter().position(|other| other == name);
    Ok(run.filter(|run| place(run.name()) > place(&loops.name)))
}

fn show_changes(store: &Store, run: &CheckpointedRun, html: Option<&Path>) -> Result<()> {
    match html {
        Some(path) => write(path, &run.scope.workspace, &checkpoints::render(store, run)?),
        None => print::line(checkpoints::text(store, run)?),
    }
}

fn show_loops(store: &Store, run: &Run, html: Option<&Path>) -> Result<()> {
    let seal = PublicKey::of(store.path()).and_then(|key| verify::run(&run.dir, &key)).map(drop);
    if let Err(error) = &seal {
        print::warning(format!("the run's records could not be verified: {error}"));
    }
    match html {
        Some(path) => write(path, &run.state.start.workspace, &page::render(store, run, &seal)?),
        None => print::line(outcome(run)),
    }
}

fn write(path: &Path, workspace: impl AsRef<Path>, page: &str) -> Result<()> {
    Destination::choose(path, &Writable::here().and(workspace.as_ref()))?.write(page.as_bytes())
}
