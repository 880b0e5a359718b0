//! `coldroom completions`, and the manual pages that packages ship.

use std::path::PathBuf;

use clap_complete::Shell;

use super::print;
use crate::error::Context;
use crate::{Result, exit_code};

/// Print the completions for a shell, or write the manual pages
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(coldroom completions bash)")]
pub(crate) struct Args {
    #[arg(required_unless_present = "man", ignore_case = true)]
    shell: Option<Shell>,
    /// Write a manual page for each command into this folder
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub(crate) fn run(args: Args, mut cli: clap::Command) -> Result<u8> {
    if let Some(folder) = &args.man {
        std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(cli.clone(), folder))
            .cannot_at("write the manual to", folder)?;
    }
    if let Some(shell) = args.shell {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli, "coldroom", &mut script);
        print::line(String::from_utf8_lossy(&script))?;
    }
    Ok(exit_code::SUCCESS)
}
