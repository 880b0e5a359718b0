//! `coldroom status`.

use serde::Serialize;

use super::r#loop::{outcome, progress};
use super::{Global, print};
use crate::audit::journal::State;
use crate::audit::verify;
use crate::hoh::Run;
use crate::hoh::live::LiveStatus;
use crate::hoh::summary::RunSummary;
use crate::text::printable;
use crate::{Result, exit_code};

/// Show what a run of loops is doing, and how it stands
#[derive(clap::Args)]
#[command(after_help = "Example:\n  watch coldroom status")]
pub(crate) struct Args {
    /// The run's name, part of it, or its folder [default: this workspace's latest, else the latest]
    run: Option<String>,
    /// Print JSON: that of `loop --json`, with `state` and `live`
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Status<'a> {
    #[serde(flatten)]
    summary: RunSummary<'a>,
    state: State,
    live: Option<LiveStatus>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let run = Run::find(&global.store_dir()?, args.run.as_deref())?;
    let state = verify::state(&run.dir)?;
    let live = LiveStatus::read(&run.dir).filter(|_| state == State::Running);
    if args.json {
        return print::json(&Status { summary: run.summary(), state, live }).map(|()| 0);
    }
    print::line(format!("{} in {}: {state}", run.name, printable(&run.state.start.workspace)))?;
    if let Some(live) = live {
        print::line(progress(&live, run.state.settings.last_loop()))?;
    }
    print::line(outcome(&run))?;
    if state == State::Interrupted {
        print::note("`coldroom loop --resume` in the project goes on with it");
    }
    Ok(exit_code::SUCCESS)
}
