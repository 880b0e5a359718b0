//! What the commands that run something in a sandbox share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::options::Options;
use super::profile::Usage;
use super::{audit, print};
use crate::Result;
use crate::host_path::{Destination, Writable};
use crate::policy::{Policy, Role};
use crate::sandbox::report::PublishedPort;
use crate::sandbox::{Limit, Report};
use crate::text::printable;

// What `run` and `qa` share.
#[derive(clap::Args)]
pub(crate) struct CommandArgs {
    /// The project [default: .]
    #[arg(short, long, value_name = "DIR")]
    pub(super) workspace: Option<PathBuf>,
    /// Write the outcome, the protections in force and the violations as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Add nothing to the command's own output, unless Coldroom itself fails; needs --report
    #[arg(long, requires = "report", conflicts_with_all = ["learn", "fail_on_violation"])]
    pub(super) quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    auditing: audit::Flags,
}

impl CommandArgs {
    pub(super) fn policy(&self, usage: impl FnOnce(Option<Role>) -> Usage) -> Result<Policy> {
        self.auditing.policy(self.options.policy_in(self.workspace(), usage)?)
    }

    /// What hears each warning as it comes.
    pub(super) fn on_warning(&self) -> fn(&str) {
        if self.quiet { |_| {} } else { warn }
    }

    pub(super) fn on_publish(&self) -> fn(PublishedPort) {
        if self.quiet { |_| {} } else { announce }
    }

    pub(super) fn workspace(&self) -> &Path {
        self.workspace.as_deref().unwrap_or(".".as_ref())
    }
}

pub(super) fn warn(warning: &str) {
    print::warning(warning);
}

/// A configuration's folder is its workspace unless it names another, which is easy to forget.
pub(super) fn announce_workspace(config: &Path, workspace: &Path) {
    let Ok(real) = workspace.canonicalize() else { return };
    if std::env::current_dir().is_ok_and(|here| here != real) {
        let [config, real] = [config, &real].map(printable);
        print::note(format_args!("coldroom: the workspace is {real}, which is that of {config}"));
    }
}

pub(super) fn announce(port: PublishedPort) {
    print::note(format_args!("coldroom: {port}"));
}

/// What is done with the report.
pub(super) struct ReportOutput {
    report: Option<Destination>,
    auditing: audit::Conclusion,
    is_quiet: bool,
}

impl ReportOutput {
    pub(super) fn prepare(common: &CommandArgs, policy: &Policy) -> Result<Self> {
        let writable = || policy.writable(common.workspace());
        let output = Self::new(common.report.as_deref(), &common.auditing, &writable)?;
        Ok(Self { is_quiet: common.quiet, ..output })
    }

    /// `writable` is asked only if there is a file to write, which keeps a plain start quick.
    pub(super) fn new(
        report: Option<&Path>,
        auditing: &audit::Flags,
        writable: &dyn Fn() -> Result<Writable>,
    ) -> Result<Self> {
        let choose = |path: &Path| Destination::choose(path, &writable()?);
        Ok(Self {
            report: report.map(choose).transpose()?,
            auditing: auditing.prepare(&choose)?,
            is_quiet: false,
        })
    }

    pub(super) fn finish(self, report: &Report) -> Result<u8> {
        if let Some(file) = self.report {
            file.write_json(report)?;
        }
        if self.is_quiet {
            return Ok(report.exit_status());
        }
        print_limits(report.limits_hit());
        let status = self.auditing.draw(report)?;
        print_changes(report);
        Ok(status)
    }
}

fn print_changes(report: &Report) {
    if let Some(checkpoints) = report.enforced().checkpoints() {
        print::note(format_args!("coldroom: {}", checkpoints.summary()));
    }
}

pub(super) fn print_limits(hit: &[Limit]) {
    for limit in hit {
        print::warning(match limit {
            Limit::Timeout | Limit::Idle => {
                "the command was killed when its time was up (--timeout)"
            }
            Limit::Memory => "a process was killed at the memory limit (--memory)",
            Limit::Pids => "a new process was refused at the limit (--pids)",
            Limit::Space => "a folder was full (--tmpfs-size, --scratch-size)",
            Limit::RootSize => "the machine's root, or one file, reached its size (--root-size)",
            Limit::Output => "output was cut (--max-output)",
            Limit::Cpus => continue,
        });
    }
}
