//! `coldroom gc`.

use indicatif::HumanBytes;

use super::{Global, print};
use crate::policy::units::HumanDuration;
use crate::store::GcMode;
use crate::{Result, exit_code};

/// Remove the candidates that no run refers to, and what killed runs left behind
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom gc --older-than 7d")]
pub(crate) struct Args {
    /// Also keep the candidates that were frozen within this time
    #[arg(long, value_name = "TIME")]
    older_than: Option<HumanDuration>,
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
    let mut collected = store.gc(args.older_than.map(|span| span.0).unwrap_or_default(), mode)?;
    if !args.dry_run {
        collected.leftovers += coldroom_jail::cgroup::sweep();
        // Listing removes the folders of supervisors that were killed.
        crate::session::named::list(store.path())?;
    }
    collected.failures.iter().for_each(print::warning);
    let status =
        if collected.failures.is_empty() { exit_code::SUCCESS } else { exit_code::FAILURE };
    if args.json {
        let mut document = serde_json::json!(collected);
        document["version"] = 1.into();
        document["dry_run"] = args.dry_run.into();
        return print::json(&document).map(|()| status);
    }
    print::line(format_args!(
        "{}: candidates {} ({}), views {}, leftovers {}\nkept: candidates {}",
        if args.dry_run { "would remove" } else { "removed" },
        collected.removed.len(),
        HumanBytes(collected.bytes),
        collected.views,
        collected.leftovers,
        collected.kept,
    ))?;
    Ok(status)
}
