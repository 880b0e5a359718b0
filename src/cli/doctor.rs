//! `coldroom doctor`.

use super::{Global, print};
use crate::sandbox::doctor::{self, Check};
use crate::text::printable;
use crate::{Result, exit_code};

/// Try each layer of the sandbox on this host, and name the fix for any that fails
#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if a layer fails. A limit that is unavailable is no failure.\n\n\
                        Example:\n  coldroom doctor"
)]
pub(crate) struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let findings = doctor::examine(&global.store_dir()?);
    if args.json {
        print::json(&findings)?;
    } else {
        print::line(format!("Linux {}, uid {}\n", findings.kernel, findings.uid))?;
        for Check { name, status, detail, help } in &findings.checks {
            print::line(format!("{name:<12}{:<13}{}", status.to_string(), printable(detail)))?;
            if let Some(help) = help {
                print::line(format!("{:25}help: {help}", ""))?;
            }
        }
        print::line(if findings.ready {
            "\nThis host is ready."
        } else {
            "\nThis host is not ready."
        })?;
    }
    Ok(exit_code::success_if(findings.ready))
}
