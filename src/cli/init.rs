//! `coldroom init`.

use std::path::PathBuf;

use super::{Global, print};
use crate::hoh::init::{Written, init};
use crate::text::printable;
use crate::{Result, exit_code};

/// Write a commented coldroom.toml, and an outline of SPEC.md, for a project
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom init && coldroom loop --dry-run")]
pub(crate) struct Args {
    /// The project
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub(crate) fn run(args: Args, _: &Global) -> Result<u8> {
    let Written { harness, is_installed, checks, spec, warnings } = init(&args.dir)?;
    print::line(if spec { "wrote coldroom.toml and SPEC.md" } else { "wrote coldroom.toml" })?;
    if !is_installed {
        print::warning(format!("no agent CLI is on PATH: install {harness}, or change `harness`"));
    }
    warnings.iter().for_each(|warning| print::warning(printable(warning)));
    if checks == 0 {
        print::warning("no test command was recognised: add one under [[checks]]");
    }
    print::note("next: say what to build in SPEC.md, then try `coldroom loop --dry-run`");
    Ok(exit_code::SUCCESS)
}
