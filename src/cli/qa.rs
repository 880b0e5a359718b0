//! `coldroom qa`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::common::{CommandArgs, ReportOutput};
use super::profile::Usage;
use super::{Global, base, print, proof};
use crate::Result;
use crate::audit::Op;
use crate::error::Context;
use crate::host_path::Destination;
use crate::policy::Role;
use crate::policy::host::Host;
use crate::policy::{self, Policy};
use crate::qa::Qa;
use crate::sandbox::{Report, Verdict};
use crate::store::Store;
use crate::text::printable;

/// How many changed paths are named on the terminal. The report has them all.
const NAMED: usize = 20;

/// Freeze the project, and run a command as the Tester of that candidate
#[derive(clap::Args)]
#[command(after_help = "Examples:
  coldroom qa --receipt ../receipt.json -- cargo test --offline
  coldroom qa --base main -- pytest")]
pub(crate) struct Args {
    #[command(flatten)]
    extras: TesterArgs,
    #[command(flatten)]
    common: CommandArgs,
}

#[derive(clap::Args, Default)]
pub(crate) struct TesterArgs {
    /// Test a stored candidate, and freeze nothing
    #[arg(long, value_name = "ID")]
    candidate: Option<String>,
    /// Write the signed receipt here too
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// A folder that the Tester may write, as $COLDROOM_EVIDENCE; the receipt binds its files
    #[arg(long, value_name = "DIR")]
    evidence: Option<PathBuf>,
    /// Exit 121 unless the command also fails with the code that changed since this base disabled
    #[arg(long, value_name = "REV|ID|DIR")]
    base: Option<OsString>,
}

pub(crate) fn run(Args { extras, common }: Args, global: &Global) -> Result<u8> {
    let usage = Usage { makes_proof: extras.base.is_some(), ..Usage::of(Role::Tester) };
    test(&extras, &common, common.policy(|_| usage)?, global)
}

pub(super) fn test(
    extras: &TesterArgs,
    common: &CommandArgs,
    policy: Policy,
    global: &Global,
) -> Result<u8> {
    let output = ReportOutput::prepare(common, &policy)?;
    let may_add_files = policy.build.is_some() || policy.overlay == Some(true);
    let receipt = match &extras.receipt {
        Some(path) => Some(Destination::choose(path, &policy.writable(common.workspace())?)?),
        None => None,
    };
    let store = global.store()?;
    let find_base = |name: &OsString| base::find(&store, name, common.workspace(), &policy);
    let base = extras.base.as_ref().map(find_base).transpose()?;
    let mut qa = tester(&store, extras.candidate.as_deref(), common.workspace.as_deref(), policy)?;
    qa.base = base;
    if !common.quiet {
        qa.on_progress = Some(|line| print::note(printable(line)));
    }
    if let Some(folder) = &extras.evidence {
        qa = qa.evidence(folder);
    }
    let qa = qa.on_publish(common.on_publish());
    let report = qa.command(&common.command).foreground(common.on_warning()).run()?;
    copy_receipt(&report, receipt)?;
    let status = output.finish(&report)?;
    if common.quiet {
        return Ok(status);
    }
    let has_passed = report.verdict() == Some(Verdict::Pass);
    if !has_passed && wanted_coverage_file(&report) {
        print::note("to measure coverage, pass `--env COVERAGE_FILE=/tmp/.coverage`");
    } else if !has_passed && !may_add_files && wanted_new_files(&report) {
        print::note("to build in the tree, pass `--build CMD`, or the weaker `--overlay`");
    }
    if let Some(verdict) = verdict_in_words(&report) {
        print::note(verdict);
    }
    if let Some(found) = report.qa().and_then(|qa| qa.proof()) {
        print::note(proof::in_words(found));
    }
    Ok(status)
}

/// Whether the Tester was denied the file in which coverage.py keeps its data.
fn wanted_coverage_file(report: &Report) -> bool {
    report.denied.violations.iter().any(|violation| {
        let name = violation.target.rsplit('/').next().unwrap_or_default();
        violation.op == Op::Write && (name == ".coverage" || name.starts_with(".coverage."))
    })
}

/// Whether the Tester was denied a file that the project lacks, as a compiler would be.
fn wanted_new_files(report: &Report) -> bool {
    report.denied.violations.iter().any(|violation| {
        let path = Path::new(&violation.target);
        let is_new = path.starts_with(&report.workspace) && path.symlink_metadata().is_err();
        violation.op == Op::Write && violation.allow.is_none() && is_new
    })
}

/// A Tester of the named candidate, or else of the workspace as it is now.
pub(super) fn tester(
    store: &Store,
    id: Option<&str>,
    workspace: Option<&Path>,
    policy: Policy,
) -> Result<Qa> {
    let mut warnings = Vec::new();
    let (candidate, workspace) = match id {
        Some(id) => (store.candidate(id)?, workspace),
        None => {
            let workspace = workspace.unwrap_or(".".as_ref());
            let real = workspace.canonicalize().cannot_at("find the workspace", workspace)?;
            policy::check_breadth(&Host::current(), &real, &policy)?;
            let frozen = store.freeze_selected(workspace, &policy.selection()?)?;
            warnings = super::freeze::skipped_in_words(&frozen.skipped);
            (frozen.candidate, Some(workspace))
        }
    };
    let mut qa = Qa::new(&candidate).policy(policy);
    qa.invocation.spec.warnings = warnings;
    if let Some(workspace) = workspace {
        qa = qa.workspace(workspace);
    }
    Ok(qa)
}

pub(super) fn copy_receipt(report: &Report, to: Option<Destination>) -> Result<()> {
    let Some((from, to)) = report.receipt().zip(to) else { return Ok(()) };
    to.write(&std::fs::read(from).cannot_at("read", from)?)
}

pub(super) fn verdict_in_words(report: &Report) -> Option<String> {
    let qa = report.qa.as_ref()?;
    let failed_build = qa.build.as_ref().filter(|build| build.additions.is_none());
    let actor = if failed_build.is_some() { "the build" } else { "the command" };
    let reason = match qa.verdict {
        Verdict::Pass if qa.overlay => " (overlay mode)".into(),
        Verdict::Pass => String::new(),
        Verdict::Fail if report.command.is_empty() && report.commands.is_empty() => {
            ": no command was run".into()
        }
        Verdict::Fail => format!(": {actor} {}", report.outcome),
        Verdict::Void => format!(": these changed while {actor} ran"),
    };
    let mut lines = vec![format!("{} for candidate {}{reason}", qa.verdict, qa.candidate.short())];
    lines.extend(qa.changed.iter().take(NAMED).map(|path| format!("  {}", printable(path))));
    if qa.changed.len() > NAMED {
        lines.push(format!("  and {} more", qa.changed.len() - NAMED));
    }
    if qa.verdict == Verdict::Void && failed_build.is_some() {
        lines.push("if that is old build output, leave it out with `--exclude`".into());
    }
    Some(lines.join("\n"))
}
