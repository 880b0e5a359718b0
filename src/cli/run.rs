//! `coldroom run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::options::Options;
use super::{Global, audit, print, qa};
use crate::Result;
use crate::host_path::{Destination, Writable};
use crate::policy::{Policy, Role};
use crate::sandbox::{Limit, Report, Sandbox};

/// Run a command in a sandbox, as the Developer unless a role is named
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom run --hide .env --timeout 10m -- cargo test")]
pub(crate) struct Args {
    /// planner, developer or tester [default: the policy's, else developer]
    #[arg(long)]
    role: Option<Role>,
    #[command(flatten)]
    common: Common,
}

// What `run` and `qa` share.
#[derive(clap::Args)]
pub(crate) struct Common {
    /// The project [default: .]
    #[arg(short, long, value_name = "DIR")]
    pub(super) workspace: Option<PathBuf>,
    /// Write the outcome, the protections in force and the violations as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    auditing: audit::Flags,
}

impl Common {
    pub(super) fn policy(&self) -> Result<Policy> {
        self.auditing.policy(self.options.policy_in(self.workspace())?)
    }

    pub(super) fn workspace(&self) -> &Path {
        self.workspace.as_deref().unwrap_or(".".as_ref())
    }
}

pub(crate) fn run(Args { role, common }: Args, global: &Global) -> Result<u8> {
    let policy = common.policy()?;
    let role = role.or(policy.role).unwrap_or(Role::Developer);
    if role == Role::Tester {
        return qa::test(&qa::Extras::default(), &common, policy, global);
    }
    let ending = Ending::prepare(&common, &policy)?;
    let sandbox = Sandbox::new(role, common.workspace());
    let sandbox = sandbox.store_dir(&global.store_dir()?).policy(policy).command(&common.command);
    ending.finish(&sandbox.foreground(warn).run()?)
}

pub(super) fn warn(warning: &str) {
    print::warning(warning);
}

/// What is done with the report.
pub(super) struct Ending {
    report: Option<Destination>,
    auditing: audit::Conclusion,
}

impl Ending {
    pub(super) fn prepare(common: &Common, policy: &Policy) -> Result<Self> {
        let writable = || policy.writable(common.workspace());
        Self::new(common.report.as_deref(), &common.auditing, &writable)
    }

    /// `writable` is asked only if there is a file to write, which keeps a plain start quick.
    pub(super) fn new(
        report: Option<&Path>,
        auditing: &audit::Flags,
        writable: &dyn Fn() -> Result<Writable>,
    ) -> Result<Self> {
        let choose = |path: &Path| Destination::choose(path, &writable()?);
        Ok(Self { report: report.map(choose).transpose()?, auditing: auditing.prepare(&choose)? })
    }

    pub(super) fn finish(self, report: &Report) -> Result<u8> {
        print_limits(report.limits_hit());
        if let Some(file) = self.report {
            file.write_json(report)?;
        }
        self.auditing.draw(report)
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
            Limit::Output => "output was cut (--max-output)",
            Limit::Cpus => continue,
        });
    }
}
