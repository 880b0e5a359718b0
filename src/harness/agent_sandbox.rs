//! Fits a role's sandbox out for an agent: its install, HOME, tools and gateway.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::drivers::{Driver, Launch, Setup, in_home};
use super::install::Install;
use super::provider::Endpoint;
use super::{Agent, login, skills, steering};
use crate::audit::Log;
use crate::egress::gateway::Gateway;
use crate::error::Context;
use crate::policy::host::overlap;
use crate::policy::{Access, Blueprint, Kind, Mount, Policy, Project, Role, RunSpec};
use crate::qa::{PreparedCandidate, Qa};
use crate::sandbox::{Invocation, PreparedSandbox, Purpose, Report, Sandbox};
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result};

/// Where the Tester's evidence folder appears.
pub(crate) const EVIDENCE: &str = "/coldroom/evidence";
/// Below the ephemeral ports, and not one that a project's own server is likely to want.
const GATEWAY_PORT: u16 = 2653;

/// A role, and what it works on.
#[derive(Clone, Copy)]
pub(crate) enum Stage<'a> {
    Planner { workspace: &'a Path, sees_project: bool },
    Developer { workspace: &'a Path },
    Tester { prepared: &'a Arc<PreparedCandidate>, evidence: &'a Path },
}

impl<'a> Stage<'a> {
    fn place(self) -> (Role, &'a Path) {
        match self {
            Self::Planner { workspace, .. } => (Role::Planner, workspace),
            Self::Developer { workspace } => (Role::Developer, workspace),
            Self::Tester { prepared, .. } => (Role::Tester, prepared.workspace()),
        }
    }

    /// The project's files that must not steer this role's CLI, from the project's root.
    fn steering(self, names: &[&str]) -> Result<Vec<PathBuf>> {
        match self {
            Self::Planner { workspace, sees_project: true } => {
                steering::in_folder(workspace, names)
            }
            Self::Tester { prepared, .. } => steering::in_candidates(prepared.trees(), names),
            _ => Ok(Vec::new()),
        }
    }
}

/// How a CLI is to be started.
#[derive(Clone, Copy)]
pub(super) struct LaunchMode<'a> {
    pub(super) headless: bool,
    /// The host folder that keeps its conversations.
    pub(super) session: Option<&'a Path>,
    pub(super) resume: bool,
}

pub(crate) struct AgentSandbox<'a> {
    pub(super) agent: &'a Agent,
    pub(super) driver: &'static Driver,
    pub(super) gateway: Option<Gateway>,
    pub(super) policy: Policy,
    pub(super) extra: Vec<Mount>,
    pub(super) log: Option<Log>,
    store: &'a Store,
    stage: Stage<'a>,
    workspace: PathBuf,
    endpoint: Option<Endpoint>,
    argv: Vec<OsString>,
}

impl<'a> AgentSandbox<'a> {
    pub(crate) fn new(
        agent: &'a Agent,
        store: &'a Store,
        stage: Stage<'a>,
        policy: Policy,
    ) -> Result<Self> {
        let role = stage.place().0;
        let mut workspace = stage.place().1.to_owned();
        if role != Role::Tester {
            workspace = workspace.canonicalize().cannot_at("find the workspace", &workspace)?;
        }
        agent.check(&workspace, &policy)?;
        let driver = agent.driver()?;
        let endpoint = Endpoint::of(agent)?;
        let Install { argv, grants } = Install::of(agent, &workspace, &policy)?;
        let mut policy = grants.into_iter().fold(policy, Policy::ro);
        policy = policy.env("COLDROOM_ROLE", role.to_string());

        let mut extra = Vec::new();
        if let Stage::Tester { evidence, .. } = stage {
            extra.push(Mount::own(evidence, EVIDENCE.into(), Access::Write));
            policy = policy.env("COLDROOM_EVIDENCE", EVIDENCE);
        }
        if agent.logs_in() {
            let (login, tokens) = login::read(driver)?;
            extra.push(file(in_home(login.file), tokens.to_string()));
            policy = login.hosts.iter().try_fold(policy, |policy, host| policy.allow_host(host))?;
        }
        for (name, folder) in skills::of(agent)? {
            if overlap(&folder, store.path()) {
                let shown = printable(&folder);
                return Err(Error::refused(format!("the skill {shown} overlaps the store")));
            }
            let inside = Path::new(&in_home(driver.skills)).join(name);
            extra.push(Mount::own(&folder, inside, Access::Read));
        }
        let rule = format!("the project cannot steer the {role}'s CLI");
        for path in stage.steering(driver.steering)? {
            extra.push(Mount::new(workspace.join(path), Kind::Hidden, Access::Read, rule.as_str()));
        }
        let mut gateway = endpoint.as_ref().map(Endpoint::gateway).transpose()?;
        if let Some(limit) = agent.stall_timeout {
            gateway = gateway.map(|gateway| gateway.idle_timeout(limit.0));
        }
        let log = None;
        Ok(Self {
            agent,
            driver,
            gateway,
            policy,
            extra,
            log,
            store,
            stage,
            workspace,
            endpoint,
            argv,
        })
    }

    /// Adds the loop's number, and the files that its prompt refers to.
    pub(crate) fn for_loop(mut self, index: u32, files: &[(PathBuf, Vec<u8>)]) -> Self {
        self.policy = self.policy.env("COLDROOM_LOOP", index.to_string());
        self.extra.extend(files.iter().map(|(path, bytes)| file(path, bytes.clone())));
        self
    }

    /// The sandbox that a call would have. Nothing is run.
    pub(crate) fn blueprint(&self) -> Result<Arc<Blueprint>> {
        let mode = LaunchMode { headless: true, session: None, resume: false };
        let invocation = self.invocation(mode, self.gateway.clone())?;
        match self.stage {
            Stage::Tester { prepared, .. } => prepared.blueprint(&invocation.spec),
            _ => Sandbox { invocation }.blueprint(),
        }
    }

    /// The role's sandbox, with no command and no model.
    pub(super) fn bare_invocation(&self) -> Invocation {
        let project = match self.stage {
            Stage::Planner { sees_project: false, .. } => Project::Absent,
            _ => Project::Live,
        };
        let spec = RunSpec {
            role: self.stage.place().0,
            workspace: self.workspace.clone(),
            project,
            store: Some(self.store.path().to_owned()),
            policy: self.policy.clone(),
            extra: self.extra.clone(),
            warnings: Vec::new(),
        };
        Invocation { log: self.log.clone(), ..Invocation::new(spec) }
    }

    /// The role's sandbox, set to start the CLI.
    pub(super) fn invocation(
        &self,
        mode: LaunchMode,
        gateway: Option<Gateway>,
    ) -> Result<Invocation> {
        let role = self.stage.place().0;
        let mut invocation = self.bare_invocation();
        let url = gateway.as_ref().map(|gateway| gateway.url(GATEWAY_PORT));
        let setup = Setup {
            agent: self.agent,
            workspace: self.policy.workdir.as_ref().unwrap_or(&self.workspace),
            gateway: self.endpoint.as_ref().map(|endpoint| endpoint.api).zip(url),
            variables: if self.agent.mcp.is_empty() { Vec::new() } else { self.variables()? },
            headless: mode.headless,
            guarded: role != Role::Developer,
            offline: self.policy.allow_hosts.is_empty(),
            resume: mode.resume,
        };
        let mut launch = Launch::default();
        (self.driver.launch)(&setup, &mut launch);

        invocation.command = self.argv.clone();
        invocation.command.extend(launch.args.into_iter().map(Into::into));
        invocation.spec.policy =
            launch.env.into_iter().fold(invocation.spec.policy, |p, (name, to)| p.env(name, to));
        invocation
            .spec
            .extra
            .extend(launch.files.into_iter().map(|(path, content)| file(path, content)));
        if let Some(folder) = mode.session {
            fs::create_dir_all(folder).cannot_at("create", folder)?;
            let inside = in_home(self.driver.sessions).into();
            invocation.spec.extra.push(Mount::own(folder, inside, Access::Write));
        }
        if let Some(gateway) = gateway {
            let serve = move |listener| Ok(Box::new(gateway.serve(listener)?) as _);
            invocation.servers.push((GATEWAY_PORT, Box::new(serve)));
        }
        Ok(invocation)
    }

    pub(super) fn run(&self, invocation: Invocation) -> Result<Report> {
        match self.stage {
            Stage::Tester { prepared, .. } => Qa::on(prepared, invocation).run(),
            _ => Sandbox { invocation }.run(),
        }
    }

    fn variables(&self) -> Result<Vec<String>> {
        let spec = RunSpec { project: Project::Absent, ..self.bare_invocation().spec };
        let prepared = PreparedSandbox::new(&spec, Purpose::Explain)?;
        Ok(prepared.env.keys().cloned().flat_map(OsString::into_string).collect())
    }
}

fn file(inside: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Mount {
    Mount::file(inside, content, "the agent's own file")
}
