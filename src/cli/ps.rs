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
    // The column is there only if some sandbox has joined a network.
    let networks = sandboxes.iter().filter_map(|about| about.network.as_ref());
    let longest = networks.map(|name| name.len().max("NETWORK".len())).max();
    let network_cell = |text: &str| longest.map_or(String::new(), |n| format!("{text:n$}  "));
    print::line(format_args!(
        "{:width$}  ROLE       AGENT         PID  STARTED               {}WORKSPACE",
        "NAME",
        network_cell("NETWORK")
    ))?;
    for About { name, role, agent, pid, started, network, workspace, no_project, .. } in sandboxes {
        let network = network_cell(&network.map_or("-".into(), printable));
        let started = humantime::format_rfc3339_seconds(started.0);
        let agent = agent.map_or("-".into(), printable);
        let workspace = if no_project { "-".into() } else { printable(workspace) };
        print::line(format_args!(
            "{name:width$}  {role:9}  {agent:8}  {pid:>7}  {started}  {network}{workspace}"
        ))?;
    }
    Ok(exit_code::SUCCESS)
}
