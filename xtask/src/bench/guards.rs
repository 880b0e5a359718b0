//! The CPU time that many guarded paths add to a start.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::{Bench, Line, Samples, time};

const PATHS: usize = 15_000;
const REPOSITORIES: usize = 1_000;
const ROUNDS: usize = 5;
const BUDGET_MS: f64 = 2_000.0;

const fn line(name: &'static str, measure: fn(&Bench) -> Result<Samples>) -> Line {
    Line { name, peer: "the budget", unit: "ms of CPU", target: 1.0, needs: &["base"], measure }
}

pub(super) const LINES: &[Line] = &[
    line("guards, 15,000 protected paths", |bench| matched_paths(bench, "--protect")),
    line("guards, 15,000 hidden paths", |bench| matched_paths(bench, "--hide")),
    line("guards, 1,000 nested repositories", nested_repositories),
];

fn matched_paths(bench: &Bench, flag: &str) -> Result<Samples> {
    let workspace = bench.dir.join("app");
    for index in 0..PATHS {
        let directory = workspace.join(format!("tests/{}", index / 50));
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(format!("{index}.snap")), index.to_string())?;
    }
    added(start(bench, &workspace, &[flag, "*.snap"]), start(bench, &workspace, &[]))
}

fn nested_repositories(bench: &Bench) -> Result<Samples> {
    let nested = bench.dir.join("nested");
    let plain = bench.dir.join("plain");
    for index in 0..REPOSITORIES {
        let mut init = Command::new("git");
        crate::run(init.args(["init", "-q", "--template="]).arg(nested.join(index.to_string())))?;
        fs::create_dir_all(plain.join(index.to_string()))?;
    }
    added(start(bench, &nested, &[]), start(bench, &plain, &[]))
}

fn start(bench: &Bench, workspace: &Path, flags: &[&str]) -> Command {
    let mut command = bench.coldroom();
    command.current_dir(workspace).arg("run").args(flags).args(["--", "true"]);
    command
}

fn added(mut guarded: Command, mut plain: Command) -> Result<Samples> {
    let mut samples = Samples::default();
    for _ in 0..ROUNDS {
        samples.ours.push(cpu_time(&mut guarded)? - cpu_time(&mut plain)?);
        samples.peer.push(BUDGET_MS);
    }
    Ok(samples)
}

/// User and system milliseconds of a command and of the descendants that it waited for.
fn cpu_time(command: &mut Command) -> Result<f64> {
    let spent = || -> Result<f64> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e3)
    };
    let before = spent()?;
    time(command)?;
    Ok(spent()? - before)
}
