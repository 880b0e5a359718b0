//! `coldroom freeze`.

use std::path::PathBuf;

use super::{Global, print};
use crate::policy::Policy;
use crate::session::freeze::Paused;
use crate::session::named::Named;
use crate::text::printable;
use crate::{Result, exit_code};

/// Freeze a folder into a candidate, and print its id
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom freeze my-app --exclude '*.o'")]
pub(crate) struct Args {
    /// The workspace
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Freeze the workspace of a started sandbox, which is paused meanwhile
    #[arg(long, value_name = "NAME", conflicts_with = "dir")]
    sandbox: Option<String>,
    /// Leave out what matches; without a slash, at any depth
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Keep a path that would be left out, such as .git
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// Leave out a folder of build output
    #[arg(long, value_name = "PATH")]
    scratch: Vec<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let pause = |name: String| Named::new(&global.store_dir()?, &name)?.pause();
    let paused = args.sandbox.map(pause).transpose()?;
    let mut policy = paused.as_ref().map_or_else(Policy::new, |paused| paused.policy.clone());
    policy.exclude.extend(args.exclude);
    policy.include.extend(args.include);
    policy.scratch.extend(args.scratch);
    let store = global.store()?;
    let selection = policy.selection()?;
    let frozen = match paused {
        Some(mut paused) => {
            let workspace = paused.workspace.clone();
            paused.freeze(&store, &workspace, &selection)?
        }
        None => store.freeze_selected(&args.dir, &selection)?,
    };
    warn_of_skipped(&frozen.skipped);
    print::line(frozen.candidate.id())?;
    // Freeing a large tree entry by entry takes longer than exiting does.
    std::mem::forget(frozen);
    Ok(exit_code::SUCCESS)
}

/// Names the special files that a freeze left out.
fn warn_of_skipped(skipped: &[PathBuf]) {
    skipped_in_words(skipped).iter().for_each(print::warning);
}

pub(super) fn skipped_in_words(skipped: &[PathBuf]) -> Vec<String> {
    const SHOWN: usize = 20;
    let mut warnings = Vec::new();
    for path in skipped.iter().take(SHOWN) {
        warnings.push(format!("skipped {}: it is a socket, FIFO or device", printable(path)));
    }
    if skipped.len() > SHOWN {
        warnings.push(format!("skipped {} more of these", skipped.len() - SHOWN));
    }
    warnings
}
