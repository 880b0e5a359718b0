//! `cargo xtask lint`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::isolate::User;
use crate::needs::{Need, tools_dir};
use crate::{budget, cargo, trusted};

pub(crate) fn run() -> Result<()> {
    crate::run(&mut cargo::command(&["fmt", "--all", "--check"]))?;
    let clippy = ["clippy", "--workspace", "--all-targets", "--", "-D", "warnings"];
    crate::run(&mut cargo::command(&clippy))?;
    for features in ["", "network", "images"] {
        let library = ["clippy", "--no-default-features", "--package=coldroom", "--features"];
        crate::run(cargo::command(&library).args([features, "--", "-D", "warnings"]))?;
    }
    crate::run(&mut cargo::command(&["test", "--quiet", "--package=xtask"]))?;
    budget::check()?;
    trusted::run()?;
    // The fuzz target is a crate apart, so that nothing else needs libFuzzer.
    let fuzz = "--manifest-path=fuzz/Cargo.toml";
    crate::run(&mut cargo::command(&["fmt", fuzz, "--check"]))?;
    python()
}

fn python() -> Result<()> {
    let listing = crate::read(
        Command::new("git")
            .args(["ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py"])
            .current_dir(cargo::checkout()),
    )?;
    let files: Vec<&Path> = listing.split_terminator('\0').map(Path::new).collect();
    if files.is_empty() {
        return Ok(());
    }
    let linters = Need::provide("linters")?;
    ensure!(linters.is_met(&User::Caller)?, "lint {}", linters.advice());
    python_tool("ruff", &["check", "--no-cache"], &files)?;

    let is_test = |file: &&Path| file.iter().any(|part| part == "tests");
    let source: Vec<&Path> = files.into_iter().filter(|file| !is_test(file)).collect();
    if source.is_empty() {
        return Ok(());
    }
    // The package is checked against the orchestrators' own types.
    Need::provide("orchestrators")?;
    let python = tools_dir()?.join("orchestrators/bin/python");
    python_tool(
        "mypy",
        &["--strict", &format!("--python-executable={}", python.display())],
        &source,
    )
}

fn python_tool(name: &str, flags: &[&str], files: &[&Path]) -> Result<()> {
    let program = tools_dir()?.join("linters/bin").join(name);
    crate::run(Command::new(program).args(flags).args(files).current_dir(cargo::checkout()))
}
