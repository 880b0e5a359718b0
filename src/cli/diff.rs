//! `coldroom diff`.

use super::{Global, print};
use crate::{Result, exit_code, store};

/// List the paths that differ between two candidates; exit 1 if any do
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom diff c3d32741 \"$(coldroom freeze)\"")]
pub(crate) struct Args {
    /// The earlier candidate's id, or the start of it
    old: String,
    /// The later candidate's
    new: String,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let old = store.candidate(&args.old)?;
    let new = store.candidate(&args.new)?;
    let changes = store::diff(&old, &new);
    if args.json {
        let old = old.id();
        let new = new.id();
        print::json(
            &serde_json::json!({"version": 1, "old": old, "new": new, "changes": changes}),
        )?;
    } else {
        changes.iter().try_for_each(print::line)?;
    }
    Ok(exit_code::success_if(changes.is_empty()))
}
