//! `coldroom doctor`.

use std::path::{Path, PathBuf};

use super::{Global, print};
use crate::sandbox::apparmor::Profile;
use crate::sandbox::doctor::{self, Check};
use crate::text::printable;
use crate::{Result, exit_code};

/// Try each layer of the sandbox on this host, and name the fix for any that fails
#[derive(clap::Args)]
#[command(
    after_help = "Exits with 1 if a layer fails. A check that is unavailable is no failure.\n\n\
                        Example:\n  coldroom doctor"
)]
pub(crate) struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Only print an AppArmor profile that lets Coldroom, or a PROGRAM that embeds it, use user namespaces
    #[arg(long, value_name = "PROGRAM", conflicts_with = "json")]
    apparmor: Option<Option<PathBuf>>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    if let Some(program) = &args.apparmor {
        print_profile(program.as_deref())?;
        return Ok(0);
    }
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
        if findings.wants_apparmor_profile() {
            print::line("")?;
            print_profile(None)?;
        }
        print::line(if findings.ready {
            "\nThis host is ready."
        } else {
            "\nThis host is not ready."
        })?;
    }
    Ok(exit_code::success_if(findings.ready))
}

fn print_profile(program: Option<&Path>) -> Result<()> {
    let profile = Profile::new(program)?;
    profile.warning.iter().for_each(print::warning);
    print::line(profile.text.trim_end())
}
