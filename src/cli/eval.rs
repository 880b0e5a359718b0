//! `coldroom eval`.

use std::collections::BTreeSet;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Mutex;

use indicatif::ProgressBar;
use serde_json::json;

use super::options::HostOptions;
use super::{Global, print};
use crate::audit::Time;
use crate::eval::{
    AgentConfig, Choices, ImageChoice, Matrix, MatrixNotice, MatrixSummary, OpenMode, Results,
    SolutionCheck, Table, Tasks,
};
use crate::harness::trust::Consent;
use crate::hoh::settings::Mode;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result, eval, exit_code, parallel};

/// Score loops against hidden graders: tasks x agents x modes x repeats
#[derive(clap::Args)]
#[command(after_help = "Exits 125 if a cell failed. Such a cell is in no figure.\n\n\
    Examples:\n  coldroom eval examples/tasks --solutions\n  \
    coldroom eval examples/tasks -c codex.toml --modes vanilla,hoh --jobs 4 --out results\n  \
    coldroom eval results --summary --csv")]
pub(crate) struct Args {
    /// A task, or a folder of tasks; with --summary, a results folder
    #[arg(value_name = "TASKS_DIR")]
    dir: PathBuf,
    /// An agent and its number of loops; repeat it to compare agents [default: coldroom.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Any of vanilla, continuation, hoh, no-plan-update, no-evidence and no-warm-start
    #[arg(long, value_delimiter = ',', default_value = "vanilla,continuation,hoh")]
    modes: Vec<Mode>,
    /// Run each cell this many times
    #[arg(long, value_name = "N", default_value = "1")]
    repeats: NonZeroU32,
    /// Replace each file's number of loops
    #[arg(long, value_name = "N")]
    loops: Option<NonZeroU32>,
    /// Give every cell this same budget of tokens
    #[arg(long, value_name = "N")]
    tokens: Option<NonZeroU64>,
    /// Take only these tasks
    #[arg(long, value_name = "NAME")]
    task: Vec<String>,
    /// The image of one task or of all; `host` is the host's own tools, and `build` the Dockerfile
    #[arg(long, value_name = "[TASK=]REF")]
    image: Vec<ImageChoice>,
    /// The same, for the grader
    #[arg(long, value_name = "[TASK=]REF")]
    grader_image: Vec<ImageChoice>,
    /// Run without the tasks' limits on memory, cores and storage, and without their GPUs
    #[arg(long)]
    ignore_resources: bool,
    /// Keep each candidate's snapshot in the store when its cell has finished
    #[arg(long)]
    keep_snapshots: bool,
    /// Run this many cells at one time
    #[arg(short, long, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// How often a cell is taken up again when something other than the agent fails
    #[arg(long, value_name = "N", default_value = "2")]
    retries: u32,
    /// The results folder [default: eval-DATE-TIME]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with the matrix in --out
    #[arg(long, requires = "out")]
    resume: bool,
    /// The reward from which a candidate counts as correct
    #[arg(long, value_name = "REWARD", default_value = "1", value_parser = finite)]
    pass_at: f64,
    /// Approve the hosts, keys and paths that the files and tasks ask for
    #[arg(long)]
    trust: bool,
    /// Run nothing: sum up a results folder again
    #[arg(long, group = "action")]
    summary: bool,
    /// Run no agent: grade each task untouched and with its reference solution
    #[arg(long, group = "action", conflicts_with = "csv")]
    solutions: bool,
    /// Run nothing: write the matrix into --out, and list the cells that are left
    #[arg(long, group = "action", requires = "out", conflicts_with = "csv")]
    plan: bool,
    /// Run only this cell of the matrix, as --plan names it
    #[arg(long, group = "action", value_name = "CELL")]
    cell: Option<String>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    /// Print a row for each loop of each cell
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    host: HostOptions,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("it is not a number")
}

pub(crate) fn run(mut args: Args, global: &Global) -> Result<u8> {
    if args.summary {
        return conclude(&args, &Results::open(&args.dir)?);
    }
    let mut choices = Choices {
        only: std::mem::take(&mut args.task),
        images: std::mem::take(&mut args.image),
        grader_images: std::mem::take(&mut args.grader_image),
        ignore_resources: args.ignore_resources,
    };
    if let Some(cell) = &args.cell {
        choices.narrow(cell);
    }
    let tasks = Tasks::load(&args.dir, &choices)?;
    for (task, why) in &tasks.skipped {
        print::warning(format!("{} is skipped: {why}", printable(task)));
    }
    let store = Store::open(global.store_dir()?)?;
    let consent = if args.trust { Consent::Given } else { Consent::Ask };
    tasks.require_trust(&store, consent)?;
    if args.config.is_empty() && !args.solutions {
        args.config.push("coldroom.toml".into());
    }
    let agents = args.config.iter().map(|file| {
        let mut agent = AgentConfig::read(&store, file, consent)?;
        agent.config = agent.config.with_policy(&args.host.policy());
        agent.grader = agent.grader.merge(args.host.policy());
        let settings = &mut agent.config.settings;
        settings.loops = args.loops.map_or(settings.loops, NonZeroU32::get);
        settings.budget.tokens = args.tokens.map(NonZeroU64::get).or(settings.budget.tokens);
        Ok(agent)
    });
    let agents: Vec<AgentConfig> = agents.collect::<Result<_>>()?;
    if args.solutions {
        return solutions(&args, &store, &tasks, agents.first());
    }

    let mut matrix = Matrix {
        tasks,
        agents,
        modes: args.modes.clone(),
        repeats: args.repeats.get(),
        keeps_snapshots: args.keep_snapshots,
    };
    let out = args.out.clone().unwrap_or_else(default_out);
    let mode = if args.resume { OpenMode::Resume } else { OpenMode::New };
    if args.resume && matrix.follow_rules_of(&out)? {
        print::warning(
            "Coldroom 0.1.0 began this matrix, so it keeps those rules: only a task's workdir is \
             carried and graded, and no claim needs a proof",
        );
    }
    let results = matrix.create_results(&store, &out, mode)?;
    matrix.warnings().iter().for_each(print::warning);
    if args.plan {
        return list_pending(&args, &matrix, &results);
    }
    drive(&args, &store, &matrix, &results)?;
    conclude(&args, &results)
}

/// Such as `eval-20260131-093000`.
fn default_out() -> PathBuf {
    let time = Time::now().to_string().replace([':', '-'], "").replace('T', "-");
    format!("eval-{}", &time[.."YYYYMMDD-HHMMSS".len()]).into()
}

fn list_pending(args: &Args, matrix: &Matrix, results: &Results) -> Result<u8> {
    let pending = results.pending()?;
    if !args.json {
        return pending.iter().try_for_each(|cell| print::line(printable(cell.id()))).map(|()| 0);
    }
    let cells: Vec<_> =
        pending.iter().map(|c| json!({"cell": c.id(), "task": c.task, "entry": c})).collect();
    let tasks = matrix.tasks.chosen.iter().map(|task| {
        let policy = &task.development.policy;
        let dir = task.dir.to_string_lossy();
        let memory = policy.memory.map(|size| size.0);
        (task.name.clone(), json!({"dir": dir, "cpus": policy.cpus, "memory": memory}))
    });
    let tasks: serde_json::Map<_, _> = tasks.collect();
    print::json(&json!({"version": 1, "cells": cells, "tasks": tasks})).map(|()| 0)
}

fn drive(args: &Args, store: &Store, matrix: &Matrix, results: &Results) -> Result<()> {
    let mut cells = results.pending()?;
    if let Some(wanted) = &args.cell {
        cells.retain(|cell| cell.id() == *wanted);
        if cells.is_empty() {
            return Err(Error::invalid(format!("`{wanted}` is no cell that is left to run"))
                .with_help("`--plan` lists them"));
        }
    }
    let total = cells.len();
    print::note(format!("cells to run: {total}; results go to {}", printable(results.dir())));
    let bar = ProgressBar::new(total as u64);
    let warned = Mutex::new(BTreeSet::new());
    let ended = |id: String, how: String| {
        // The bar is locked while it is suspended, so it is read first.
        let line = format!("[{}/{total}] {}: {how}", bar.position() + 1, printable(id));
        bar.suspend(|| print::note(line));
        bar.inc(1);
    };
    let watch = |notice: MatrixNotice| {
        // The lock also keeps the count in step with the lines.
        let Ok(mut warned) = warned.lock() else { return };
        match notice {
            MatrixNotice::Finished(done) => {
                ended(done.cell.id(), format!("rewards {:.3?}", done.rewards))
            }
            MatrixNotice::Failed(failed) => ended(failed.cell.id(), failed.error.clone()),
            MatrixNotice::Retrying(cell, error) => bar.suspend(|| {
                print::warning(format!("{} is tried again: {error}", printable(cell.id())));
            }),
            MatrixNotice::Warning(line) if warned.insert(line.to_owned()) => {
                bar.suspend(|| print::warning(line));
            }
            MatrixNotice::Warning(_) => {}
        }
    };
    bar.tick();
    let ran = matrix.run(store, results, &cells, args.jobs.get(), args.retries, &watch);
    bar.finish_and_clear();
    ran
}

fn conclude(args: &Args, results: &Results) -> Result<u8> {
    let summary = results.summarise(args.pass_at)?;
    show(args, &summary)?;
    results.publish(&summary)?;
    print::note(format!("plots: {}", printable(results.dir().join("index.html"))));
    if summary.failures.is_empty() {
        return Ok(0);
    }
    let error = Error::failed(format!("cells that failed: {}", summary.failures.len()));
    print::error(&error.with_help("the same command with `--out DIR --resume` tries them again"));
    Ok(exit_code::FAILURE)
}

fn show(args: &Args, summary: &MatrixSummary) -> Result<()> {
    if args.json {
        print::json(summary)
    } else if args.csv {
        print::line(summary.csv()?.trim_end())
    } else {
        print::line(summary.tables().iter().map(Table::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

/// Exits 1 unless every solution passes and no untouched task does, and 125 if a score is missing.
fn solutions(args: &Args, store: &Store, tasks: &Tasks, agent: Option<&AgentConfig>) -> Result<u8> {
    let roles = agent.map_or(args.host.policy(), |agent| agent.config.developer.policy.clone());
    let grader = agent.map_or(args.host.policy(), |agent| agent.grader.clone());
    let checks = parallel::map_with_threads(args.jobs.get(), &tasks.chosen, |task| {
        let check = eval::check_solution(store, task, roles.clone(), grader.clone(), args.pass_at);
        if check.why.is_some() {
            print::note(check.to_string());
        }
        Ok(check)
    })?;
    if args.json {
        let skipped = tasks.skipped.iter().map(|(task, why)| json!({"task": task, "why": why}));
        let skipped: Vec<_> = skipped.collect();
        print::json(&json!({"version": 1, "solutions": checks, "skipped": skipped}))?;
    } else {
        let shown = |reward: Option<f64>| reward.map_or("-".into(), |it| format!("{it:.3}"));
        let row = |it: &SolutionCheck| vec![it.task.clone(), shown(it.untouched), shown(it.solved)];
        print::line(Table::new(
            "Rewards",
            &["TASK", "UNTOUCHED", "SOLVED"],
            checks.iter().map(row),
        ))?;
    }
    let has_scores = checks.iter().all(|it| it.untouched.is_some() && it.solved.is_some());
    let is_sound = checks.iter().all(|it| it.why.is_none());
    Ok(if has_scores { exit_code::success_if(is_sound) } else { exit_code::FAILURE })
}
