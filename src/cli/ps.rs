//! `coldroom ps`.

use super::{Global, print};
use crate::session::named::{self, About};
use crate::text::printable;
use crate::{Result, exit_code};

/// List the running agents and the started sandboxes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom ps --json")]
pub(crate) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let sandboxes = named::list(&global.store_dir()?)?;
    if args.json {
        return print::json(&serde_json::json!({"version": 1, "sandboxes": sandboxes})).map(|()| 0);
    }
    let width = sandboxes.iter().map(|about| about.name.len()).max().unwrap_or_default().max(4);
    print::line(format_args!(
        "{:width$}  ROLE       AGENT         PID  STARTED               WORKSPACE",
        "NAME"
    ))?;
    for About { name, role, agent, pid, started, workspace, .. } in sandboxes {
        let started = humantime::format_rfc3339_seconds(started.0);
        let agent = agent.map_or("-".into(), printable);
        let workspace = printable(workspace);
        print::line(format_args!(
            "{name:width$}  {role:9}  {agent:8}  {pid:>7}  {started}  {workspace}"
        ))?;
    }
    Ok(exit_code::SUCCESS)
}
