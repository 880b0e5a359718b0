//! `coldroom stop`.

use std::path::PathBuf;

use super::{Global, audit, print};
use crate::policy::unused;
use crate::session::named::Named;
use crate::{Result, exit_code};

/// End a running agent or a started sandbox; a Tester's gives its verdict and its receipt
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom stop my-tester --receipt receipt.json")]
pub(crate) struct Args {
    /// As `coldroom ps` lists it
    name: String,
    /// Write the protections that were in force and the violations as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a Tester's signed receipt here too
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let report = global.destination_for(&args.name, args.report.as_deref())?;
    let receipt = global.destination_for(&args.name, args.receipt.as_deref())?;
    let mut stopped = Named::new(&global.store_dir()?, &args.name)?.stop()?;
    if receipt.is_some() && stopped.receipt.is_none() {
        stopped.warn(unused::warning("receipt", "only a tester's sandbox gives a receipt"));
    }
    stopped.warnings.iter().for_each(print::warning);
    audit::summarise(&stopped.denied, None);
    if let Some(verdict) = &stopped.verdict {
        print::note(verdict);
    }
    if let Some(file) = report {
        file.write_json(&stopped.report)?;
    }
    if let Some((file, receipt)) = receipt.zip(stopped.receipt) {
        file.write(receipt.as_bytes())?;
    }
    // The stop itself succeeded. A verdict other than a pass is a negative answer.
    Ok(exit_code::success_if(stopped.status == exit_code::SUCCESS))
}
