//! `coldroom issues`.

use super::{Global, print};
use crate::hoh::ledger::Issue;
use crate::hoh::{Run, github};
use crate::policy::Version;
use crate::text::printable;
use crate::{Result, exit_code};

/// List the issues of a run of loops
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  coldroom issues --open\n  coldroom issues last --json")]
pub(crate) struct Args {
    /// The run's name, part of it, or its folder [default: this workspace's latest, else the latest]
    run: Option<String>,
    /// Leave out closed and retired issues
    #[arg(long)]
    open: bool,
    /// Print JSON, with what was seen and each issue's history
    #[arg(long)]
    json: bool,
    /// Also copy the issues to a GitHub repository, with the token in GH_TOKEN or GITHUB_TOKEN
    #[arg(long, value_name = "OWNER/REPO", conflicts_with = "open")]
    github: Option<String>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let run = Run::find(&global.store_dir()?, args.run.as_deref())?;
    let issues = run.state.ledger.issues.iter();
    let issues: Vec<_> = issues.filter(|issue| issue.is_open() || !args.open).collect();
    if args.json {
        print::json(&serde_json::json!({"version": Version, "run": run.name, "issues": issues}))?;
    } else if issues.is_empty() {
        print::note(format!("{} has no {}issues", run.name, if args.open { "open " } else { "" }));
    } else {
        table(&issues)?;
    }
    if let Some(repository) = &args.github {
        let synced = github::sync(repository, &issues)?;
        print::note(format!("issues of {repository}: {synced}"));
    }
    Ok(exit_code::SUCCESS)
}

fn table(issues: &[&Issue]) -> Result<()> {
    let width = issues.iter().map(|issue| issue.claim_id.chars().count()).fold(2, usize::max);
    print::line(format!(
        "   #  STATUS   SEVERITY  CAUSE       FIRST  LAST  REOPENED  {:width$}  CLAIM",
        "ID"
    ))?;
    for issue in issues {
        let Issue { number, status, severity, cause, first_seen, last_seen, reopened, .. } = issue;
        let id = printable(&issue.claim_id);
        let claim = printable(&issue.claim);
        print::line(format!(
            "{number:>4}  {status:<7}  {severity:<8}  {cause:<10}  {first_seen:>5}  \
             {last_seen:>4}  {reopened:>8}  {id:width$}  {claim}"
        ))?;
    }
    Ok(())
}
