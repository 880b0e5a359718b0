//! `cargo xtask differential`: published projects, outside, under `run` and under `qa`.
//! docs/compatibility.md has the method.

mod counts;
pub(crate) mod home;
mod projects;
mod trial;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use regex::Regex;

use self::home::Home;
use self::projects::{Catalog, Difference, Mode, Project};
use self::trial::{Outcome, Trial};
use crate::cargo;
use crate::isolate::User;
use crate::needs::Need;

/// Build and test published projects outside, under `run` and under `qa`, and compare the results
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Try only these projects or languages
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Try this binary, and build nothing
    #[arg(long, value_name = "PATH")]
    bin: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let catalog = Catalog::read()?;
    let projects = catalog.choose(&args.names)?;
    let need = Need::provide("differential")?;
    ensure!(need.is_met(&User::Caller)?, "this task {}, and micromamba", need.advice());
    let binary = match &args.bin {
        Some(binary) => binary.clone(),
        None => cargo::build(&["build", "--bin", "coldroom"])?.coldroom,
    };
    let directory = cargo::target_dir()?.join("differential");
    let home = Home::new(&directory, &binary)?;

    println!("| Project | Language | Tools | Passed, failed, skipped | `run` | `qa` |");
    println!("|---|---|---|---|---|---|");
    let mut failed = Vec::new();
    for project in projects {
        let own = directory.join("projects").join(&project.name);
        let trial = Trial::install(&home, &catalog, project, own);
        match trial.and_then(|trial| row(&trial, project)) {
            Ok(row) => println!("{row}"),
            Err(error) => {
                eprintln!("{}: {error:#}", project.name);
                failed.push(project.name.as_str());
            }
        }
    }
    ensure!(failed.is_empty(), "{} failed; logs are in {}", failed.join(", "), directory.display());
    Ok(())
}

/// The project's line of the table, if each mode gave what it should.
fn row(trial: &Trial, project: &Project) -> Result<String> {
    let Project { name, version, language, tools, .. } = project;
    let outside = trial.attempt(Mode::Outside, &[])?;
    ensure!(outside.counts.passed > 0, "no test passed outside: {}", outside.result());
    let counts::Counts { passed, failed, skipped } = outside.counts;
    let mut row =
        format!("| {name} {version} | {language} | {tools} | {passed}, {failed}, {skipped} |");
    let mut faults = Vec::new();
    for mode in [Mode::Run, Mode::Qa] {
        let known = project.differs.get(&mode);
        let inside = trial.with_suggested_flags(mode, &outside);
        if let Err(fault) = inside.and_then(|inside| compare(&outside, &inside, known)) {
            faults.push(format!("\n  {mode}: {fault:#}"));
        }
        row += if known.is_some() { " differs" } else { " same" };
        if let Some(flags) = project.flags.get(&mode) {
            row += &format!(", with `{}`", flags.join(" "));
        }
        row += " |";
    }
    ensure!(faults.is_empty(), "outside: {}{}", outside.result(), faults.concat());
    Ok(row)
}

/// Succeeds if `inside` differs from `outside` in the known way and in no other.
fn compare(outside: &Outcome, inside: &Outcome, known: Option<&Difference>) -> Result<()> {
    let result = inside.result();
    let expected = known.and_then(|known| known.result.clone()).unwrap_or(outside.result());
    let mut unexpected: Vec<&str> = inside.denied.iter().map(String::as_str).collect();
    for pattern in known.iter().flat_map(|known| &known.denied) {
        let regex = Regex::new(&format!("^(?:{pattern})$"))?;
        let before = unexpected.len();
        unexpected.retain(|denial| !regex.is_match(denial));
        ensure!(unexpected.len() < before, "{result}, and no violation matches {pattern}");
    }
    ensure!(unexpected.is_empty(), "{result}, and denied: {}", unexpected.join(", "));
    // A listed failure to start is a difference like any other. Success with no test never is.
    let is_known_failure = inside.status != 0 && known.is_some_and(|known| known.result.is_some());
    let has_run = inside.counts.passed + inside.counts.failed > 0;
    ensure!(has_run || is_known_failure, "no test ran: {result}");
    ensure!(result == expected, "{result}, and not {expected}");
    if let Some(Difference { reason, .. }) = known {
        let differs = result != outside.result() || !inside.denied.is_empty();
        ensure!(differs, "it is the same as outside, though listed as different: {reason}");
    }
    Ok(())
}

#[cfg(test)]
mod tests;
