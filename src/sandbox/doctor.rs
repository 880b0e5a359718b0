//! Tries each layer on this host, by running a command in a sandbox that has just that layer.

use std::fs;
use std::path::Path;

use coldroom_jail::cgroup::{Cgroup, Controller};
use serde::Serialize;

use super::advice::explained;
use super::{Invocation, PreparedSandbox, Purpose, Report};
use crate::error::Context;
use crate::policy::units::Size;
use crate::policy::{
    Access, Audit, Kind, Layer, Mount, Policy, Project, Role, RunSpec, Upper, Version, words,
};
use crate::store::Store;
use crate::{Error, Result};

/// Stands in for a project. It need not exist on the host.
const WORKSPACE: &str = "/doctor";
const OPTIONAL: [Layer; 3] = [Layer::Proc, Layer::Landlock, Layer::Seccomp];

#[derive(Serialize)]
pub(crate) struct Findings {
    version: Version,
    pub(crate) kernel: String,
    pub(crate) uid: u32,
    /// Whether every role runs with every layer.
    pub(crate) ready: bool,
    pub(crate) checks: Vec<Check>,
}

impl Findings {
    /// Whether no sandbox starts, on a host where AppArmor would explain that.
    pub(crate) fn wants_apparmor_profile(&self) -> bool {
        self.checks[0].status == Status::Failed && super::apparmor::restricts()
    }
}

#[derive(Serialize)]
pub(crate) struct Check {
    pub(crate) name: &'static str,
    pub(crate) status: Status,
    /// What was seen, or the cause of the failure.
    pub(crate) detail: String,
    pub(crate) help: Option<String>,
}

words! {
    /// How a probe went.
    pub enum Status {
        /// It works.
        Ok = "ok",
        /// Runs that need it are refused, and by default they all do.
        Failed = "failed",
        /// Only runs that ask for it are refused.
        Unavailable = "unavailable",
        /// No sandbox starts, so there was none to try it in.
        Untried = "untried",
    }
}

type Probe = fn(&Path) -> Result<String>;

/// Each probe, with the status that its failure gives. All need the first.
const PROBES: [(&str, Status, Probe); 9] = [
    ("namespaces", Status::Failed, namespaces),
    ("proc", Status::Failed, proc),
    ("landlock", Status::Failed, landlock),
    ("seccomp", Status::Failed, seccomp),
    ("audit", Status::Unavailable, audit),
    ("overlay", Status::Failed, overlay),
    ("memory", Status::Unavailable, |_| limit(Controller::Memory)),
    ("cpus", Status::Unavailable, |_| limit(Controller::Cpu)),
    ("pids", Status::Unavailable, |_| limit(Controller::Pids)),
];

pub(crate) fn examine(store: &Path) -> Findings {
    let mut checks: Vec<Check> = Vec::new();
    for (name, on_failure, probe) in PROBES {
        let can_start = checks.first().is_none_or(|first| first.status == Status::Ok);
        let (status, detail, help) = match can_start.then(|| probe(store)) {
            Some(Ok(detail)) => (Status::Ok, detail, None),
            Some(Err(error)) => (on_failure, error.message().into(), error.help().map(Into::into)),
            None => (Status::Untried, "needs namespaces".into(), None),
        };
        checks.push(Check { name, status, detail, help });
    }
    Findings {
        version: Version,
        kernel: rustix::system::uname().release().to_string_lossy().into(),
        uid: rustix::process::geteuid().as_raw(),
        ready: checks.iter().all(|check| check.status != Status::Failed),
        checks,
    }
}

fn namespaces(_: &Path) -> Result<String> {
    let enforced = run(only(None), &Project::Absent, "test $$ -lt 10")?.enforced;
    Ok(format!("{}; the command is host uid {}", enforced.namespaces.join(", "), enforced.host_uid))
}

fn proc(_: &Path) -> Result<String> {
    run(only(Some(Layer::Proc)), &Project::Absent, "test -d /proc/$$")?;
    Ok("a /proc of the sandbox's own".into())
}

fn landlock(_: &Path) -> Result<String> {
    let enforced = run(only(Some(Layer::Landlock)), &Project::Absent, ": >/tmp/file")?.enforced;
    let caveat = match enforced.host_sockets_blocked {
        true => "",
        false => "; a host's socket inside a granted folder can be reached",
    };
    Ok(format!("ABI {}{caveat}", enforced.landlock_abi))
}

fn seccomp(_: &Path) -> Result<String> {
    run(only(Some(Layer::Seccomp)), &Project::Absent, ": >/tmp/file")?;
    Ok("a filter on system calls".into())
}

fn audit(_: &Path) -> Result<String> {
    run(only(Some(Layer::Seccomp)).audit(Audit::Writes), &Project::Absent, ": >/tmp/file")?;
    Ok("by seccomp notification".into())
}

/// What `qa` asks of the store's file system: to hold an overlay's layers, the upper one too.
fn overlay(store: &Path) -> Result<String> {
    let folder = Store::open(store)?.temp_dir()?;
    let [lower, upper] = ["lower", "upper"].map(|name| folder.path().join(name));
    for path in [&lower.join("folder"), &upper] {
        fs::create_dir_all(path).cannot_at("make", path)?;
    }
    let kind = Kind::Overlay { layers: vec![lower], upper: Some(Upper::Disk(upper)) };
    let project = Project::Frozen(vec![Mount::new(WORKSPACE, kind, Access::Write, "a probe")]);
    run(only(None), &project, ": >folder/file")?;
    Ok(format!("in the store {}", crate::text::printable(store)))
}

fn limit(controller: Controller) -> Result<String> {
    let mut policy = only(None);
    match controller {
        Controller::Memory => policy.memory = Some(Size(256 << 20)),
        Controller::Cpu => policy.cpus = Some(1.0),
        Controller::Pids => policy.pids = Some(16),
    }
    let cgroup = Cgroup::create(&policy.limits().for_jail()).map_err(explained)?;
    let detail = match cgroup.version(controller) {
        Some(_) if cgroup.has_scope() => "by cgroup v2, in a scope from systemd".into(),
        Some(version) => format!("by cgroup v{version}"),
        None => "by RLIMIT_NPROC".into(),
    };
    drop(cgroup);
    run(policy, &Project::Absent, ":")?;
    Ok(detail)
}

/// A policy that does without every optional layer but one.
fn only(layer: Option<Layer>) -> Policy {
    let mut policy = Policy::new();
    policy.without = OPTIONAL.into_iter().filter(|other| Some(*other) != layer).collect();
    policy
}

fn run(policy: Policy, project: &Project, script: &str) -> Result<Report> {
    let command = ["/bin/sh", "-c", script].map(Into::into).into();
    let spec =
        RunSpec { policy, project: project.clone(), ..RunSpec::new(Role::Planner, WORKSPACE) };
    let blueprint = PreparedSandbox::new(&spec, Purpose::Run)?;
    let invocation = Invocation { command, ..Invocation::new(spec) };
    let report = invocation.run(&blueprint)?;
    if report.success() {
        return Ok(report);
    }
    let said = report.warnings.join("; ") + String::from_utf8_lossy(report.stderr()).trim();
    Err(Error::failed(format!("`{script}` {} in the sandbox: {said}", report.outcome)))
}
