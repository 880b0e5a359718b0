//! `cargo xtask test`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::{Need, tools_dir};

/// Fetch what the tests need, and run them with no network: as root, also as an ordinary user
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Build and run only the black-box tests of tests/it
    #[arg(long)]
    it: bool,
    /// Show what the tests print
    #[arg(long)]
    nocapture: bool,
    /// Fail if a test cannot run here, unless this file has its name on a line
    #[arg(long, value_name = "FILE")]
    may_not_run: Option<PathBuf>,
    /// Run a test as the ordinary user alone, where it can, if its name contains a line of this file
    #[arg(long, value_name = "FILE")]
    once: Option<PathBuf>,
}

/// The selected tests of one test program.
struct Suite {
    program: PathBuf,
    tests: Vec<String>,
    ignored: Vec<String>,
}

/// For each test that a user could not run, the users and their reasons.
type Unrun = BTreeMap<String, Vec<String>>;

pub(crate) fn run(args: &Args) -> Result<()> {
    let only: &[&str] = if args.it { &["--test", "it"] } else { &[] };
    let built = cargo::build(&[&["test", "--no-run"], only].concat())?;
    let suites: Vec<Suite> = (built.tests.iter())
        .map(|program| Suite::list(program, &args.filters))
        .collect::<Result<_>>()?;
    let users = User::all()?;
    crate::run(&mut User::Caller.command("true")?)?;
    let needs = provide_needs(&suites)?;

    let once = args.once.as_ref().map(fs::read_to_string).transpose()?.unwrap_or_default();
    let unmet: Vec<_> =
        users.iter().map(|user| unmet_needs(&needs, user)).collect::<Result<_>>()?;

    let mut failed = Vec::new();
    let mut unrun = Unrun::new();
    for (index, user) in users.iter().enumerate() {
        println!("\n== Tests as {user}");
        for suite in &suites {
            let mut tests = suite.runnable(user, &unmet[index], &mut unrun);
            if let Some(unmet_next) = unmet.get(index + 1) {
                tests.retain(|test| !is_left_to_next(test, &once, unmet_next));
            }
            if !tests.is_empty() && !run_tests(suite, &tests, user, &built.coldroom, args)? {
                failed.push(format!("{} as {user}", suite.program.display()));
            }
        }
    }
    if !args.it && !run_doc_tests(args)? {
        failed.push("the documentation".into());
    }
    print_unrun(&unrun, users.len());
    if let Some(list) = &args.may_not_run {
        failed.extend(unexpected(&unrun, users.len(), &fs::read_to_string(list)?));
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

fn is_left_to_next(test: &str, once: &str, unmet_next: &BTreeMap<&str, String>) -> bool {
    let mut parts = once.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    parts.any(|part| test.contains(part))
        && !needs_of(test).any(|need| unmet_next.contains_key(need))
}

/// Without default features, so that they also show the smallest library at work.
fn run_doc_tests(args: &Args) -> Result<bool> {
    println!("\n== Documentation tests");
    let mut command = User::Caller.command(cargo::program())?;
    command.args(["test", "--doc", "--no-default-features", "--offline", "--quiet", "--"]);
    Ok(command.args(&args.filters).status()?.success())
}

impl Suite {
    fn list(program: &Path, filters: &[String]) -> Result<Self> {
        let list = |flags: &[&str]| -> Result<Vec<String>> {
            let text = crate::read(Command::new(program).arg("--list").args(flags).args(filters))?;
            Ok(text
                .lines()
                .filter_map(|line| line.strip_suffix(": test"))
                .map(Into::into)
                .collect())
        };
        Ok(Self { program: program.into(), tests: list(&[])?, ignored: list(&["--ignored"])? })
    }

    /// The tests that this user can run. The others go into `unrun`.
    fn runnable(
        &self,
        user: &User,
        unmet: &BTreeMap<&str, String>,
        unrun: &mut Unrun,
    ) -> Vec<&str> {
        let mut runnable = Vec::new();
        for test in &self.tests {
            let obstacle = if self.ignored.contains(test) && needs_of(test).next().is_none() {
                Some("ignored, and in no needs_ module")
            } else {
                needs_of(test).find_map(|need| unmet.get(need)).map(String::as_str)
            };
            match obstacle {
                Some(why) => unrun.entry(test.clone()).or_default().push(format!("{user}: {why}")),
                None => runnable.push(test.as_str()),
            }
        }
        runnable
    }
}

/// `limits::needs_root::needs_cgroup::a_test` needs `root` and `cgroup`.
pub(crate) fn needs_of(test: &str) -> impl Iterator<Item = &str> {
    test.rsplit("::").skip(1).filter_map(|module| module.strip_prefix("needs_"))
}

fn provide_needs(suites: &[Suite]) -> Result<BTreeMap<&str, Need>> {
    let base = Need::provide("base")?;
    ensure!(base.is_met(&User::Caller)?, "every test {}", base.advice());
    let names: BTreeSet<&str> =
        suites.iter().flat_map(|suite| &suite.tests).flat_map(|test| needs_of(test)).collect();
    names.into_iter().map(|name| Ok((name, Need::provide(name)?))).collect()
}

fn unmet_needs<'a>(
    needs: &BTreeMap<&'a str, Need>,
    user: &User,
) -> Result<BTreeMap<&'a str, String>> {
    let mut unmet = BTreeMap::new();
    for (name, need) in needs {
        if !need.is_met(user)? {
            unmet.insert(*name, need.advice());
        }
    }
    Ok(unmet)
}

fn run_tests(
    suite: &Suite,
    tests: &[&str],
    user: &User,
    coldroom: &Path,
    args: &Args,
) -> Result<bool> {
    let mut command = user.command(&suite.program)?;
    command.args(["--include-ignored", "--exact"]).args(tests);
    command.args(args.nocapture.then_some("--nocapture"));
    command.env("COLDROOM_BIN", user.sees(coldroom)?);
    command.env("COLDROOM_CHECKOUT", user.sees(cargo::checkout())?);
    command.env("COLDROOM_TOOLS", user.sees(&tools_dir()?)?);
    Ok(command.status()?.success())
}

fn print_unrun(unrun: &Unrun, users: usize) {
    let (never, partly): (Vec<_>, Vec<_>) = unrun.iter().partition(|(_, why)| why.len() == users);
    for (test, why) in partly {
        println!("Run as one user only: {test} (not as {})", why.join("; "));
    }
    for (test, why) in &never {
        println!("NOT RUN: {test} ({})", why.join("; "));
    }
    if !never.is_empty() {
        println!("\n*** {} TESTS WERE NOT RUN on this machine ***", never.len());
    }
}

/// A line for each test that no user could run, and that `list` does not name.
fn unexpected(unrun: &Unrun, users: usize, list: &str) -> Vec<String> {
    let never = unrun.iter().filter(|(_, why)| why.len() == users).map(|(test, _)| test);
    let unlisted = never.filter(|test| !list.lines().any(|line| line == *test));
    unlisted.map(|test| format!("{test}, which did not run")).collect()
}
