//! `coldroom run`.

use super::common::{CommandArgs, ReportOutput};
use super::profile::Usage;
use super::{Global, qa};
use crate::policy::Role;
use crate::sandbox::Sandbox;
use crate::{Error, Result};

/// Run a command in a sandbox, as the Developer unless a role is named
#[derive(clap::Args)]
#[command(after_help = "Example:\n  coldroom run --hide .env --timeout 10m -- cargo test")]
pub(crate) struct Args {
    /// planner, developer or tester [default: the policy's, else developer]
    #[arg(long)]
    role: Option<Role>,
    /// Show no project; with an image, the command starts in its WorkingDir
    #[arg(long, conflicts_with = "workspace")]
    no_project: bool,
    #[command(flatten)]
    common: CommandArgs,
}

pub(crate) fn run(Args { role, no_project, common }: Args, global: &Global) -> Result<u8> {
    let choose = |named| role.or(named).unwrap_or(Role::Developer);
    let policy = common.policy(|named| Usage::of(choose(named)))?;
    let role = choose(policy.role);
    if role == Role::Tester {
        if no_project {
            return Err(Error::invalid("the tester role always has a candidate"));
        }
        return qa::test(&qa::TesterArgs::default(), &common, policy, global);
    }
    let output = ReportOutput::prepare(&common, &policy)?;
    let sandbox = if no_project {
        Sandbox::new(role, "/workspace").without_project()
    } else {
        Sandbox::new(role, common.workspace())
    };
    let sandbox = sandbox.store_dir(&global.store_dir()?).policy(policy).command(&common.command);
    let sandbox = sandbox.foreground(common.on_warning()).on_publish(common.on_publish());
    output.finish(&sandbox.run()?)
}
