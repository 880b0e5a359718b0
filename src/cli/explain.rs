//! `coldroom explain`.

use std::path::PathBuf;

use serde_json::json;

use super::options::Options;
use super::profile::Usage;
use super::{Global, print, qa};
use crate::policy::{Access, Blueprint, Kind, Mount, Role};
use crate::sandbox::Sandbox;
use crate::text::printable;
use crate::{Decision, Op, Result};

/// Print what a sandbox would be, or whether it could use a path or a host
#[derive(clap::Args)]
#[command(after_help = "A question exits 0 for yes, and 1 for no.\n\n\
    Examples:\n  coldroom explain --role tester\n  coldroom explain --protect tests --write tests/a.py")]
pub(crate) struct Args {
    /// planner, developer or tester [default: the policy's, else developer]
    #[arg(long)]
    role: Option<Role>,
    /// The project
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    workspace: PathBuf,
    /// Can it write this path? A relative one starts at the workspace
    #[arg(long, value_name = "PATH", group = "question")]
    write: Option<PathBuf>,
    /// Can it read this path?
    #[arg(long, value_name = "PATH", group = "question")]
    read: Option<PathBuf>,
    /// Can it reach this host, or the socket at this absolute path? The port is 443 unless it is named
    #[arg(long, value_name = "HOST[:PORT]", group = "question")]
    connect: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<u8> {
    let choose = |named| args.role.or(named).unwrap_or(Role::Developer);
    let policy = args.options.policy_in(&args.workspace, |named| Usage::of(choose(named)))?;
    let role = choose(policy.role);
    let explanation = if role == Role::Tester {
        qa::tester(&global.store()?, None, Some(&args.workspace), policy)?.explain()?
    } else {
        let sandbox = Sandbox::new(role, &args.workspace).store_dir(&global.store_dir()?);
        sandbox.policy(policy).explain()?
    };
    for warning in explanation.warnings() {
        print::warning(printable(warning));
    }
    let decision = match (&args.write, &args.read, &args.connect) {
        (Some(path), _, _) => explanation.can_write(path)?,
        (_, Some(path), _) => explanation.can_read(path)?,
        (_, _, Some(host)) => explanation.can_connect(host)?,
        _ if args.json => return print::json(&explanation).map(|()| 0),
        _ => return print_blueprint(&explanation.0).map(|()| 0),
    };
    if args.json {
        let mut document = json!(decision);
        document["version"] = 1.into();
        document["role"] = json!(role);
        print::json(&document)?;
    } else {
        print_decision(role, &decision)?;
    }
    Ok(if decision.is_allowed() { 0 } else { 1 })
}

fn print_decision(role: Role, decision: &Decision) -> Result<()> {
    let verb = match decision.op() {
        Op::Connect => "reach".into(),
        op => op.to_string(),
    };
    let target = printable(decision.target());
    if decision.is_allowed() {
        print::line(format!("yes: the {role} can {verb} {target}"))?;
    } else {
        print::line(format!("no: the {role} cannot {verb} {target}"))?;
    }
    print::line(format!("  rule: {}", printable(decision.rule())))?;
    if let Some(grant) = decision.grant() {
        print::line(format!("  to allow it: {grant}"))?;
    }
    Ok(())
}

pub(super) fn print_blueprint(blueprint: &Blueprint) -> Result<()> {
    let Blueprint { role, workspace, folder, user, network, audit, .. } = blueprint;
    let hosts = network.allow_hosts.iter().map(|rule| format!("--allow-host {rule}"));
    let ports = network.host_ports.iter().map(|port| format!("--host-port {port}"));
    let published = network.publish.iter().map(|p| format!("--publish {}:{}", p.host, p.inside));
    let joined = network.member.iter().flat_map(|member| {
        let names = member.names.iter().map(|name| format!("--network-alias {name}"));
        [format!("--network {}", member.network)].into_iter().chain(names)
    });
    let sockets = network.sockets.iter().map(|path| format!("--socket {}", path.display()));
    let sockets = sockets.chain(network.ssh_agent.iter().map(|_| "--ssh-agent".into()));
    let sockets = sockets.chain(network.docker.then(|| "--docker".into()));
    let limits = json!(blueprint.limits);
    let limits = limits.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    for (label, value) in [
        ("role", role.to_string()),
        ("workspace", workspace.display().to_string()),
        ("starts in", folder.display().to_string()),
        ("user", format!("uid {}, gid {}", user.uid, user.gid)),
        ("image", list(&blueprint.image)),
        ("network", list(hosts.chain(ports).chain(published).chain(joined).chain(sockets))),
        ("secrets", list(network.secrets.rules())),
        ("limits", list(limits.map(|(name, value)| format!("{name} = {value}")))),
        ("audit", audit.to_string()),
        ("trace", blueprint.trace.to_string()),
        ("without", list(&blueprint.without)),
        ("variables", list(blueprint.env.keys().map(|name| name.display()))),
    ] {
        print::line(format!("{label:10} {}", printable(value)))?;
    }
    print::line("mounts, each over those above it")?;
    for mount in blueprint.mounts.iter() {
        let target = printable(&mount.target);
        let rule = printable(mount.origin.to_string());
        let (access, what) = describe(mount);
        print::line(format!("  {access:6} {:44} {rule}", target + &printable(what)))?;
    }
    Ok(())
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// A mount's access in a word, and what to say after its path.
fn describe(mount: &Mount) -> (&'static str, String) {
    let access = if mount.access == Access::Write { "rw" } else { "ro" };
    match &mount.kind {
        Kind::Hidden => ("hidden", String::new()),
        Kind::Link { to } => ("link", format!(" -> {}", to.display())),
        Kind::Bind { source } if *source != mount.target => {
            (access, format!(" (from {})", source.display()))
        }
        Kind::Tmpfs { .. } => (access, " (empty)".into()),
        Kind::Overlay { .. } if let Some(source) = mount.source() => {
            (access, format!(" (over {}, which is not changed)", source.display()))
        }
        Kind::Overlay { upper: None, .. } => (access, " (frozen)".into()),
        Kind::Overlay { .. } => (access, " (changes are thrown away)".into()),
        Kind::File { .. } => (access, " (generated)".into()),
        _ => (access, String::new()),
    }
}
