//! `coldroom checkout`.

use std::path::PathBuf;

use super::Global;
use crate::{Result, exit_code};

/// Write a candidate's files into a new folder
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom checkout c3d32741 ../accepted")]
pub(crate) struct Args {
    /// The candidate's id, or the start of it
    id: String,
    /// A folder that is missing or empty
    dir: PathBuf,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    global.store()?.candidate(&args.id)?.checkout(&args.dir)?;
    Ok(exit_code::SUCCESS)
}
