//! `coldroom loop`.

mod narrator;

use std::collections::BTreeSet;
use std::path::PathBuf;

pub(super) use narrator::{Narrator, outcome, progress};
use serde_json::{Value, json};

use super::options::HostOptions;
use super::{Global, print};
use crate::eval::{HiddenGrader, Score, Table};
use crate::harness::trust::Consent;
use crate::hoh::preview::{self, Preview};
use crate::hoh::record::Stop;
use crate::hoh::settings::ContinueFrom;
use crate::hoh::{Config, LoopDriver, Run};
use crate::text::{printable, printable_lines};
use crate::{Result, exit_code};

/// Run Planner, Developer and Tester in loops, as coldroom.toml says
///
/// Exits 0 if the last candidate is accepted, and 1 if it is not.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  coldroom loop --dry-run
  coldroom loop --loops 10
  coldroom loop --resume --loops 20 --note 'Leave the parser alone.'")]
pub(crate) struct Args {
    /// The configuration
    #[arg(short, long, value_name = "FILE", default_value = "coldroom.toml")]
    config: PathBuf,
    /// How many loops the run has in all, in place of the file's `loops`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    loops: Option<u32>,
    /// Go on with a run [default: the workspace's latest]
    #[arg(long, value_name = "RUN")]
    resume: Option<Option<String>>,
    /// Tell the next Planner something
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Start each loop from the best candidate so far, not from the latest
    #[arg(long)]
    from_best: bool,
    /// Show each role's policy and prompt, and call no agent
    #[arg(long)]
    dry_run: bool,
    /// Approve what the file asks for beyond its project
    #[arg(long)]
    trust: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    host: HostOptions,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let mut config = Config::read(&args.config)?.with_policy(&args.host.policy());
    super::common::announce_workspace(&args.config, &config.workspace);
    let store = global.store()?;
    let resume = args.resume.as_ref().map(Option::as_deref);
    let resumed =
        resume.map(|name| LoopDriver::resumable(store.path(), &config, name)).transpose()?;
    config.settings.override_loops(args.loops, resumed.as_ref().map(|run| &run.state.settings));
    if args.from_best {
        config.settings.continue_from = ContinueFrom::Best;
    }
    config.warnings().iter().for_each(print::warning);
    let consent = if args.trust { Consent::Given } else { Consent::Ask };
    if args.dry_run {
        config.require_trust_in_images(&store, consent)?;
        let preview = preview::dry_run(&store, &config, resumed.map(|run| run.state), args.note)?;
        if args.json {
            print::json(&preview)?;
        } else {
            show(&preview)?;
        }
        return Ok(exit_code::SUCCESS);
    }

    config.require_trust(&store, consent)?;
    let hidden = HiddenGrader::of(&store, &mut config, consent)?;
    let driver = match &resumed {
        Some(run) => LoopDriver::resume(&store, &config, run.dir.to_str(), args.note)?,
        None => {
            let unfinished = LoopDriver::unfinished(store.path(), &config);
            let driver = LoopDriver::start(&store, &config, args.note)?;
            if let Some(name) = unfinished {
                print::warning(format!(
                    "this is a new run; `--resume {name}` goes on with the last"
                ));
            }
            driver
        }
    };
    print::note(format!(
        "run {}: if it is interrupted, `--resume` goes on with it",
        driver.run().name
    ));
    let narrator = Narrator::new(config.settings.last_loop());
    let run = driver.drive(&|notice| narrator.show(notice))?;
    drop(narrator);
    match hidden {
        Some(hidden) => {
            // A grader's failure does not lose the rest.
            let scores = hidden.grade(&store, &run);
            if args.json {
                print_scored_json(&run, scores.as_deref().ok())?;
            } else {
                print_scored(&run, scores.as_deref().ok())?;
            }
            scores?;
        }
        None if args.json => print::json(&run.summary())?,
        None => print::line(outcome(&run))?,
    }
    if resumed.is_some_and(|before| {
        before.state.stop == Some(Stop::Loops) && before.state.calls == run.state.calls
    }) {
        print::note("nothing was left to do; a larger `--loops N` adds loops");
    }
    Ok(exit_code::success_if(run.state.accepted()))
}

fn print_scored_json(run: &Run, scores: Option<&[Score]>) -> Result<()> {
    let mut document = json!(run.summary());
    document["rewards"] = Value::Null;
    document["reward_receipts"] = Value::Null;
    if let Some(scores) = scores {
        document["rewards"] = scores.iter().map(|score| score.reward.reward).collect();
        document["reward_receipts"] =
            scores.iter().map(|score| score.receipt.to_string_lossy()).collect();
    }
    print::json(&document)
}

fn print_scored(run: &Run, scores: Option<&[Score]>) -> Result<()> {
    print::line(outcome(run))?;
    let Some(scores) = scores else { return Ok(()) };
    let rows = scores.iter().enumerate().map(|(index, score)| {
        let receipt = score.receipt.display().to_string();
        vec![(index + 1).to_string(), format!("{:.3}", score.reward.reward), receipt]
    });
    print::line(Table::new("Hidden grader", &["LOOP", "REWARD", "RECEIPT"], rows))
}

fn show(preview: &Preview) -> Result<()> {
    let problems: BTreeSet<_> = preview.roles.iter().flat_map(|role| &role.problem).collect();
    problems.into_iter().for_each(|problem| print::warning(printable_lines(problem)));
    for role in &preview.roles {
        print::line(format!("===== {}: {} =====\n", role.role, printable(&role.agent)))?;
        super::explain::print_blueprint(&role.policy)?;
        print::line(format!("\n----- prompt -----\n\n{}\n", printable_lines(&role.prompt)))?;
    }
    Ok(())
}
