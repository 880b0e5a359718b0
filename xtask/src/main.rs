//! Development tasks, run as `cargo xtask TASK`. docs/testing.md describes them.

mod bench;
mod budget;
mod cargo;
mod differential;
mod dist;
mod image;
mod installs;
mod isolate;
mod lint;
mod needs;
mod policies;
mod programs;
mod seeded;
mod servers;
mod test;
mod trusted;
mod undo;
mod vm;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Test(test::Args),
    /// Check formatting and run the Rust and Python linters
    Lint,
    /// Install and fetch all that the tests need, and build nothing
    Fetch,
    Policies(policies::Args),
    Undo(undo::Args),
    Programs(programs::Args),
    Bench(bench::Args),
    Differential(differential::Args),
    /// Make the Debian package and the wheel, in target/dist
    Dist,
    /// Install from the git URL, the crates, the wheel and the Debian package, and run each demo
    Installs,
    /// Compare the gateway's token counts with those of llama.cpp and LiteLLM
    Servers,
    /// Count the code behind the promises of SECURITY.md
    Trusted,
    Vm(vm::Args),
    Image(image::Args),
    #[command(hide = true)]
    Isolate(isolate::Args),
    #[command(hide = true)]
    AtHome(differential::home::Args),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test(args) => test::run(&args),
        Task::Fetch => needs::fetch_all(),
        Task::Lint => lint::run(),
        Task::Image(args) => image::run(&args),
        Task::Policies(args) => policies::run(&args),
        Task::Undo(args) => undo::run(&args),
        Task::Programs(args) => programs::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Differential(args) => differential::run(&args),
        Task::AtHome(args) => differential::home::run(&args),
        Task::Dist => dist::run(),
        Task::Installs => installs::run(),
        Task::Servers => servers::run(),
        Task::Trusted => trusted::run(),
        Task::Vm(args) => vm::run(&args),
        Task::Isolate(args) => isolate::run(&args),
    }
}

/// Runs a command that must succeed.
fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// The stdout of a command that must succeed.
fn read(command: &mut Command) -> Result<String> {
    command.stderr(std::process::Stdio::inherit());
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
