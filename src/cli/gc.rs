//! `coldroom gc`.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanBytes;

use super::{Global, print};
use crate::audit::runs;
use crate::policy::units::HumanDuration;
use crate::store::layout::run::HEAD;
use crate::store::{GcMode, Released, Store};
use crate::{Result, exit_code};

/// Remove old checkpoints, the candidates and layers that nothing refers to, and what killed runs left behind
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  coldroom gc --older-than 7d\n  coldroom gc --keep-runs 90d --all-runs --dry-run"
)]
pub(crate) struct Args {
    /// Also keep the candidates that were frozen, and the build steps that were used, within this time
    #[arg(long, value_name = "TIME")]
    older_than: Option<HumanDuration>,
    /// Keep the runs with checkpoints that ended within this time, and remove the others
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = retention)]
    keep_runs: Duration,
    /// Apply --keep-runs to every run: loops and `qa` too, with their receipts
    #[arg(long)]
    all_runs: bool,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let mode = if args.dry_run { GcMode::DryRun } else { GcMode::Remove };
    let runs = if args.all_runs { other_runs_past(&store, args.keep_runs)? } else { Vec::new() };
    let released = Released { checkpoints_after: Some(args.keep_runs), runs };
    let recent = args.older_than.map(|span| span.0).unwrap_or_default();
    let mut collected = store.gc(recent, &released, mode)?;
    if !args.dry_run {
        collected.leftovers += coldroom_jail::cgroup::sweep();
        // Listing removes the folders of supervisors that were killed.
        crate::session::named::list(store.path())?;
    }
    let images = crate::image::collect(&store, recent, &released.runs, mode)?;
    collected.bytes += images.bytes;
    collected.failures.extend(images.failures);
    collected.failures.iter().for_each(print::warning);
    let status =
        if collected.failures.is_empty() { exit_code::SUCCESS } else { exit_code::FAILURE };
    if args.json {
        let mut document = serde_json::json!(collected);
        document["version"] = 1.into();
        document["dry_run"] = args.dry_run.into();
        document["images"] = images.images.into();
        document["layers"] = images.layers.into();
        return print::json(&document).map(|()| status);
    }
    print::line(format_args!(
        "{}: candidates {}, views {}, leftovers {}, runs {}, \
         intermediate images {}, layers {} ({} in all)\nkept: candidates {}",
        if args.dry_run { "would remove" } else { "removed" },
        collected.removed.len(),
        collected.views,
        collected.leftovers,
        collected.runs.len(),
        images.images.len(),
        images.layers,
        HumanBytes(collected.bytes),
        collected.kept,
    ))?;
    Ok(status)
}

/// Unlike a limit, it may be zero.
fn retention(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => text.parse::<HumanDuration>().map(|span| span.0).map_err(|error| error.to_string()),
    }
}

/// The runs without checkpoints whose last record is at least that old.
fn other_runs_past(store: &Store, retention: Duration) -> Result<Vec<PathBuf>> {
    let mut with_checkpoints = std::collections::HashSet::new();
    for history in store.histories()? {
        with_checkpoints.extend(history.series()?.into_iter().map(|series| series.run));
    }
    let age = |dir: &PathBuf| dir.join(HEAD).metadata().ok()?.modified().ok()?.elapsed().ok();
    let mut dirs = runs::list(store.path())?;
    dirs.retain(|dir| {
        !with_checkpoints.contains(&runs::name(dir)) && age(dir).is_some_and(|age| age >= retention)
    });
    Ok(dirs)
}
