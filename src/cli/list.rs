//! `coldroom list`.

use std::cmp::Reverse;

use indicatif::HumanBytes;
use serde::Serialize;

use super::{Global, print};
use crate::audit::Time;
use crate::exit_code;
use crate::store::{CandidateId, layout};
use crate::text::printable;
use crate::{ErrorKind, Result};

/// List the candidates in the store, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom list --json")]
pub(crate) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    id: CandidateId,
    frozen: String,
    files: usize,
    bytes: u64,
    /// How many runs keep it from `gc`.
    runs: usize,
    workspace: Option<String>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let store = global.store()?;
    let pins = store.pins()?;
    let mut rows = Vec::new();
    for id in store.ids()? {
        let candidate = match store.candidate(id.hex()) {
            Ok(candidate) => candidate,
            // A gc took it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => {
                print::warning(error);
                continue;
            }
        };
        // A Tester's package cache is frozen like a candidate, but is nobody's project.
        if candidate.origin().is_some_and(|origin| origin.starts_with(layout::caches(store.path())))
        {
            continue;
        }
        let time = candidate.frozen_at()?;
        let row = Row {
            id,
            frozen: humantime::format_rfc3339_seconds(Time(time).clamped().0).to_string(),
            files: candidate.walk().filter(|entry| entry.kind.is_file()).count(),
            bytes: candidate.size(),
            runs: pins.get(&id).map_or(0, Vec::len),
            workspace: candidate.origin().map(printable),
        };
        rows.push((time, row));
    }
    rows.sort_by_key(|(time, _)| Reverse(*time));
    let rows: Vec<Row> = rows.into_iter().map(|(_, row)| row).collect();
    if args.json {
        return print::json(&serde_json::json!({"version": 1, "candidates": rows})).map(|()| 0);
    }
    print::line("CANDIDATE     FROZEN                  FILES         SIZE  RUNS  WORKSPACE")?;
    for Row { id, frozen, files, bytes, runs, workspace } in rows {
        let id = id.short();
        let size = HumanBytes(bytes).to_string();
        let workspace = workspace.as_deref().unwrap_or("(imported)");
        print::line(format_args!(
            "{id}  {frozen}  {files:>7}  {size:>11}  {runs:>4}  {workspace}"
        ))?;
    }
    Ok(exit_code::SUCCESS)
}
