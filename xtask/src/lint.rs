//! `cargo xtask lint`.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::isolate::User;
use crate::needs::{Need, tools_dir};
use crate::{budget, cargo, trusted};

/// Orchestrators with a virtual environment of their own, and an adapter of the same name.
const INSTALLED_APART: [&str; 2] = ["deepagents", "harbor"];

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
    for need in ["orchestrators"].into_iter().chain(INSTALLED_APART) {
        let own: Vec<&Path> = source.iter().copied().filter(|file| need_of(file) == need).collect();
        check_types(need, &own)?;
    }
    Ok(())
}

fn need_of(file: &Path) -> &'static str {
    let is_adapter = |need: &&str| file.starts_with(Path::new("python/coldroom").join(need));
    INSTALLED_APART.into_iter().find(is_adapter).unwrap_or("orchestrators")
}

/// The package is checked against the orchestrators' own types, which `need` installs.
fn check_types(need: &str, files: &[&Path]) -> Result<()> {
    let provided = Need::provide(need)?;
    ensure!(provided.is_met(&User::Caller)?, "lint {}", provided.advice());
    let python = tools_dir()?.join(need).join("bin/python");
    let interpreter = format!("--python-executable={}", python.display());
    let cache = format!("--cache-dir={}", cargo::target_dir()?.join("mypy").join(need).display());
    let mut flags = vec!["--strict", &interpreter, &cache];
    if need == "harbor" {
        // Harbor has types, but no `py.typed` to say so.
        flags.extend(["--python-version=3.12", "--follow-untyped-imports"]);
    }
    python_tool("mypy", &flags, files)
}

fn python_tool(name: &str, flags: &[&str], files: &[&Path]) -> Result<()> {
    let program = tools_dir()?.join("linters/bin").join(name);
    crate::run(Command::new(program).args(flags).args(files).current_dir(cargo::checkout()))
}
