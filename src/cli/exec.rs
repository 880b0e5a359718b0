//! `coldroom exec`.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{Global, common, print};
use crate::Result;
use crate::policy::Variables;
use crate::policy::units::{HumanDuration, Size};
use crate::session::Exec;
use crate::session::named::Named;

const SHELL: [&str; 3] = ["/bin/sh", "-c", r#"exec "${SHELL:-/bin/sh}""#];

/// Run a command, or open a shell, beside a running agent or in a started sandbox
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom exec my-box --cwd src --timeout 1m -- make")]
pub(crate) struct Args {
    /// As `coldroom ps` lists it
    name: String,
    /// The folder to start in; a relative one starts at the workspace
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set a variable for this command, or pass on your own
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Run as this user of a sandbox with a writable root
    #[arg(long, value_name = "NAME|UID")]
    user: Option<String>,
    /// Kill this command and its descendants after a time, such as 30s
    #[arg(long, value_name = "TIME")]
    timeout: Option<HumanDuration>,
    /// Pass on only this much of each output stream
    #[arg(long, value_name = "SIZE")]
    max_output: Option<Size>,
    /// Write the outcome as JSON, and add nothing to the command's own output
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The program and its arguments [default: the sandbox's shell]
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let report = global.destination_for(&args.name, args.report.as_deref())?;
    let command = if args.command.is_empty() { SHELL.map(Into::into).into() } else { args.command };
    let mut exec = Exec::new(command).cwd(args.cwd.unwrap_or_default()).foreground();
    if let Some(timeout) = args.timeout {
        exec = exec.timeout(timeout.0);
    }
    if let Some(size) = args.max_output {
        exec = exec.max_output(size.0);
    }
    if let Some(user) = args.user {
        exec = exec.user(user);
    }
    let mut variables = Variables::default();
    args.env.iter().for_each(|entry| variables.add(entry));
    for (name, value) in variables.values(|name| std::env::var_os(name))? {
        match value {
            Some(value) => exec = exec.env(name, value),
            None => print::warning(Variables::unset(&name)),
        }
    }
    let finished = Named::new(&global.store_dir()?, &args.name)?.exec(exec)?;
    match report {
        Some(file) => file.write_json(&finished)?,
        None => {
            finished.warnings().iter().for_each(print::warning);
            common::print_limits(finished.limits_hit());
        }
    }
    Ok(finished.outcome().exit_status())
}
