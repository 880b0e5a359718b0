//! `coldroom start`.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, PidfdFlags};

use super::options::Options;
use super::profile::Usage;
use super::{Global, common, print, qa};
use crate::error::Context;
use crate::policy::Role;
use crate::policy::units::HumanDuration;
use crate::sandbox::{Sandbox, Signals};
use crate::session::door::NameLock;
use crate::session::supervisor::{Lifetime, Supervisor};
use crate::{Error, Result, exit_code};

/// Marks the copy of this command that stays as the supervisor. Its value is the caller's pid.
const SUPERVISING: &str = "COLDROOM_SUPERVISOR_FOR";

/// Start a sandbox that stays up for `exec`, and print its name
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  name=$(coldroom start --role planner)\n  coldroom exec $name -- ls\n  coldroom stop $name"
)]
pub(crate) struct Args {
    /// planner, developer or tester [default: the policy's, else developer]
    #[arg(long)]
    role: Option<Role>,
    /// The project [default: .]
    #[arg(short, long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Be the Tester of a stored candidate
    #[arg(long, value_name = "ID")]
    candidate: Option<String>,
    /// Show no project; with an image, commands start in its WorkingDir
    #[arg(long, conflicts_with = "candidate")]
    no_project: bool,
    /// The sandbox's name [default: the role and a random number]
    #[arg(long)]
    name: Option<String>,
    /// Stop after this long with no command running
    #[arg(long, value_name = "TIME", default_value = "1h")]
    idle_timeout: HumanDuration,
    /// Stop when the process that ran this command ends
    #[arg(long)]
    die_with_caller: bool,
    /// Print what `ps --json` says of it, in place of its name
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    match std::env::var(SUPERVISING).ok().and_then(|pid| pid.parse().ok()) {
        Some(caller) => supervise(&args, global, Pid::from_raw(caller)).map(|()| 0),
        None => detach(),
    }
}

/// Runs this same command again, and waits until that has printed a name or has failed.
fn detach() -> Result<u8> {
    let mut command = Command::new(std::env::current_exe().cannot("find this program")?);
    command.args(std::env::args_os().skip(1)).stdin(Stdio::null()).stdout(Stdio::piped());
    command.env(SUPERVISING, std::os::unix::process::parent_id().to_string());
    let mut supervisor = command.spawn().cannot("start a supervisor")?;
    let mut name = String::new();
    if let Some(mut pipe) = supervisor.stdout.take() {
        pipe.read_to_string(&mut name).cannot("hear from the supervisor")?;
    }
    if name.is_empty() {
        let status = supervisor.wait().cannot("wait for the supervisor")?;
        return Ok(status.code().map_or(exit_code::FAILURE, |code| code as u8));
    }
    print::line(name.trim_end()).map(|()| 0)
}

fn supervise(args: &Args, global: &Global, caller: Option<Pid>) -> Result<()> {
    let caller = match (args.die_with_caller, caller) {
        (false, _) => None,
        (true, Some(pid)) => {
            Some(rustix::process::pidfd_open(pid, PidfdFlags::empty()).cannot("watch the caller")?)
        }
        (true, None) => {
            return Err(Error::unsupported(
                "the caller is in another PID namespace, so it cannot be watched",
            ));
        }
    };
    rustix::process::setsid().cannot("leave the caller's session")?;
    let lifetime = Lifetime { idle: args.idle_timeout.0, caller, signals: Signals::hold()? };

    let usual = if args.candidate.is_some() { Role::Tester } else { Role::Developer };
    let choose = |named| args.role.or(named).unwrap_or(usual);
    let workspace = args.workspace.as_deref().unwrap_or(".".as_ref());
    let policy = args.options.policy_in(workspace, |named| Usage::of(choose(named)))?;
    let store = global.store()?;
    let role = choose(policy.role);
    let name = args.name.clone().unwrap_or_else(|| {
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        format!("{role}-{:08x}", random as u32)
    });
    let name_lock = NameLock::new(store.path(), &name)?;
    let session = match (role, &args.candidate, args.no_project) {
        (Role::Tester, candidate, false) => {
            let mut tester =
                qa::tester(&store, candidate.as_deref(), args.workspace.as_deref(), policy)?;
            tester.invocation.set_name(&name);
            tester.on_warning(common::warn).on_publish(common::announce).start()?
        }
        (Role::Tester, _, true) | (_, Some(_), _) => {
            return Err(Error::invalid(
                "the tester role always has a candidate, and no other role has one",
            ));
        }
        _ => {
            let usual = if args.no_project { "/workspace" } else { "." };
            let sandbox = Sandbox::new(role, args.workspace.as_deref().unwrap_or(usual.as_ref()));
            let sandbox = if args.no_project { sandbox.without_project() } else { sandbox };
            let mut sandbox = sandbox.store(&store).policy(policy);
            sandbox.invocation.set_name(&name);
            sandbox.on_warning(common::warn).on_publish(common::announce).start()?
        }
    };
    let supervisor = Supervisor::new(session, &name, name_lock)?;
    if args.json {
        print::json(&supervisor.about())?;
    } else {
        print::line(&name)?;
    }
    // The caller may be waiting for these streams to close.
    let null = File::options().write(true).open("/dev/null").cannot("open /dev/null")?;
    rustix::stdio::dup2_stderr(&null)
        .and_then(|()| rustix::stdio::dup2_stdout(&null))
        .cannot("detach")?;
    supervisor.serve(&lifetime, qa::verdict_in_words)
}
