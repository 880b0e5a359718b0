//! A run with checkpoints, as text or as one self-contained page.

use serde_json::json;

use super::changes::{self, LINES};
use super::{page, timeline};
use crate::Result;
use crate::audit::Time;
use crate::checkpoint::{Changes, CheckpointedRun, RunsOnHost};
use crate::store::history::{Blobs, State};
use crate::store::{Store, layout};
use crate::text::printable;

/// Each checkpoint, with what changed since the one before it.
pub(crate) fn text(store: &Store, run: &CheckpointedRun) -> Result<String> {
    let mut blobs = Blobs::open(store)?;
    let checkpoints = run.checkpoints(store, &mut blobs)?;
    let workspace = printable(&run.scope.workspace);
    let mut text = format!("{} in {workspace}\n{}", run.name(), title(run, 0, checkpoints.len())?);
    for (number, pair) in (1..).zip(checkpoints.windows(2)) {
        let changes = Changes::between(&blobs, &run.scope, &pair[0], &pair[1])?;
        text += &format!("\n{}{}", title(run, number, checkpoints.len())?, changes.outline());
        let on_host = RunsOnHost::among(&changes, &blobs, &run.scope, [&pair[0], &pair[1]]);
        for warning in on_host.warnings() {
            text += &format!("\n  warning: {warning}");
        }
    }
    Ok(text)
}

pub(crate) fn render(store: &Store, run: &CheckpointedRun) -> Result<String> {
    let mut blobs = Blobs::open(store)?;
    let checkpoints = run.checkpoints(store, &mut blobs)?;
    let count = checkpoints.len();
    let mut room = LINES;
    let mut between = |old: usize, new: usize| {
        let changes = Changes::between(&blobs, &run.scope, &checkpoints[old], &checkpoints[new])?;
        let listings = [&checkpoints[old], &checkpoints[new]];
        let on_host = RunsOnHost::among(&changes, &blobs, &run.scope, listings);
        changes::of_run(&changes, &on_host, &blobs, &mut room)
    };
    let whole = between(0, count - 1)?;
    let mut steps = Vec::new();
    for number in (1..count).filter(|_| count > 2) {
        let changes = between(number - 1, number)?;
        steps.push(
            json!({"number": number, "title": title(run, number, count)?, "changes": changes}),
        );
    }
    let context = json!({
        "run": run.name(),
        "workspace": printable(&run.scope.workspace),
        "started": Time(run.series.taken_at(0)?).to_string(),
        "undo": run.command("undo"),
        "audit": run.command("audit"),
        "timeline": timeline::page::section(&layout::runs(store.path()).join(run.name())),
        "whole": whole,
        "steps": steps,
    });
    page::fill("checkpoints.html", context)
}

fn title(run: &CheckpointedRun, number: usize, count: usize) -> Result<String> {
    let when = match run.series.state()? {
        _ if number == 0 => "before the run",
        _ if number + 1 < count => "after a turn",
        State::Running => return Ok("now, while it runs".into()),
        State::Abandoned | State::Killed => {
            return Ok(format!("checkpoint {number}, when it was killed"));
        }
        State::Finished => "at the end",
    };
    let time = Time(run.series.taken_at(number)?).to_string();
    Ok(format!("checkpoint {number}, {when} ({} UTC)", &time[11..19]))
}
