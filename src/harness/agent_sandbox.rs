//! Adds to a role's sandbox what an agent needs: its install, HOME, tools and gateway.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::drivers::{Driver, Launch, Setup, in_home};
use super::install::Install;
use super::lent::Lent;
use super::provider::Endpoint;
use super::setup::{Request, UserSetup};
use super::startup::Startup;
use super::{Agent, Harness, file_tools, login, steering};
use crate::audit::Log;
use crate::egress::gateway::Gateway;
use crate::error::Context;
use crate::policy::host::overlap;
use crate::policy::{Access, Blueprint, Kind, Mount, Origin, Policy, Project, Role, RunSpec};
use crate::qa::{PreparedCandidate, Qa};
use crate::sandbox::{Invocation, Report, Sandbox};
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result};

/// Where the Tester's evidence folder appears.
pub(crate) const EVIDENCE: &str = "/coldroom/evidence";
/// Below the ephemeral ports, and not one that a project's own server is likely to want.
const GATEWAY_PORT: u16 = 2653;

/// A role, and what it works on.
#[derive(Clone, Copy)]
pub(crate) enum Assignment<'a> {
    Planner {
        workspace: &'a Path,
    },
    /// A Planner with no view of the workspace.
    BlindPlanner {
        workspace: &'a Path,
    },
    Developer {
        workspace: &'a Path,
    },
    Tester {
        prepared: &'a Arc<PreparedCandidate>,
        evidence: &'a Path,
    },
}

impl<'a> Assignment<'a> {
    fn role(self) -> Role {
        match self {
            Self::Planner { .. } | Self::BlindPlanner { .. } => Role::Planner,
            Self::Developer { .. } => Role::Developer,
            Self::Tester { .. } => Role::Tester,
        }
    }

    fn real_workspace(self) -> Result<PathBuf> {
        match self {
            Self::Planner { workspace }
            | Self::BlindPlanner { workspace }
            | Self::Developer { workspace } => {
                workspace.canonicalize().cannot_at("find the workspace", workspace)
            }
            Self::Tester { prepared, .. } => Ok(prepared.workspace().to_owned()),
        }
    }

    /// The files that must not steer this role's CLI, relative to the workspace.
    fn steering(self, driver: &Driver) -> Result<Vec<PathBuf>> {
        let mut names = driver.steering.to_vec();
        match self {
            Self::Planner { workspace } => steering::in_folder(workspace, &names),
            Self::Tester { prepared, .. } => {
                if driver.harness != Harness::Command {
                    names.push(file_tools::SEARCH_RULES_NAME);
                }
                steering::in_candidates(prepared.trees(), &names)
            }
            _ => Ok(Vec::new()),
        }
    }
}

/// A host folder that keeps a CLI's conversations.
#[derive(Clone, Copy)]
pub(crate) struct Conversation<'a> {
    pub(super) folder: &'a Path,
    /// Whether to go on with the last one.
    pub(super) resume: bool,
}

impl<'a> Conversation<'a> {
    /// Goes on with the conversation in `folder`, or starts the first.
    pub(crate) fn kept_in(folder: &'a Path) -> Self {
        let resume = folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        Self { folder, resume }
    }
}

/// Who reads what the CLI prints.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Interface {
    Headless,
    Terminal,
}

/// How a CLI is to be started.
#[derive(Clone, Copy)]
pub(super) struct LaunchMode<'a> {
    pub(super) interface: Interface,
    pub(super) conversation: Option<Conversation<'a>>,
    /// The names of the variables that its MCP servers were seen to start with.
    pub(super) server_variables: &'a [String],
}

pub(crate) struct AgentSandbox<'a> {
    pub(super) agent: Cow<'a, Agent>,
    pub(super) driver: &'static Driver,
    pub(super) gateway: Option<Gateway>,
    policy: Policy,
    extra: Vec<Mount>,
    user_setup: UserSetup,
    log: Option<Log>,
    store: &'a Store,
    assignment: Assignment<'a>,
    workspace: PathBuf,
    endpoint: Option<Endpoint>,
    /// What the CLI's file tools should reach beside the workspace.
    folders: Vec<PathBuf>,
    pub(super) argv: Vec<OsString>,
    lent: Lent,
}

impl<'a> AgentSandbox<'a> {
    pub(crate) fn new(
        agent: &'a Agent,
        store: &'a Store,
        assignment: Assignment<'a>,
        mut policy: Policy,
    ) -> Result<Self> {
        let role = assignment.role();
        let workspace = assignment.real_workspace()?;
        let agent = agent.with_default_model(&workspace, &policy)?;
        agent.check(&workspace, &policy)?;
        let mut driver = agent.driver()?;
        if policy.brings_setup() {
            driver = driver.with_users_rules();
        }
        let endpoint = Endpoint::of(&agent)?;
        let Install { argv, grants } = Install::of(&agent, &workspace, &policy)?;
        let mut lent = Lent::to_image(&agent, store, &workspace, &policy)?;
        let argv = lent.argv.take().unwrap_or(argv);
        if let Some(search_path) = lent.search_path.take() {
            policy = policy.env("PATH", search_path);
        }
        let granted = file_tools::Granted::by(&policy, &workspace);
        let mut folders = granted.folders();
        for grant in grants {
            policy = policy.ro(grant);
        }
        policy = policy.env("COLDROOM_ROLE", role.to_string());

        let mut extra = std::mem::take(&mut lent.mounts);
        if let Assignment::Tester { evidence, .. } = assignment {
            extra.push(Mount::own(evidence, EVIDENCE.into(), Access::Write));
            policy = policy.env("COLDROOM_EVIDENCE", EVIDENCE);
            folders.push(EVIDENCE.into());
            if driver.harness != Harness::Command {
                extra.push(file(file_tools::SEARCH_RULES_PATH, file_tools::SEARCH_RULES));
            }
        }
        if agent.logs_in() {
            let (needed, files) = login::grant(&agent)?;
            policy = policy.merge(needed);
            extra.extend(files);
        }
        for (name, folder) in agent.current_skills()? {
            if overlap(&folder, store.path()) {
                let shown = printable(&folder);
                return Err(Error::refused(format!("the skill {shown} overlaps the store")));
            }
            let inside = Path::new(&in_home(driver.skills)).join(name);
            extra.push(Mount::own(&folder, inside, Access::Read));
        }
        let rule = format!("the project cannot steer the {role}'s CLI");
        let in_project = assignment.steering(driver)?.into_iter().map(|path| workspace.join(path));
        let in_grants = match driver.harness {
            Harness::Gemini if role != Role::Developer => granted.named("GEMINI.md")?,
            _ => Vec::new(),
        };
        for path in in_project.chain(in_grants) {
            extra.push(Mount::new(path, Kind::Hidden, Access::Read, rule.as_str()));
        }
        let mut gateway = endpoint.as_ref().map(Endpoint::gateway).transpose()?;
        if let Some(limit) = agent.stall_timeout {
            gateway = gateway.map(|gateway| gateway.idle_timeout(limit.0));
        }
        let sandbox = Self {
            agent,
            driver,
            gateway,
            policy,
            extra,
            user_setup: UserSetup::default(),
            log: None,
            store,
            assignment,
            workspace,
            endpoint,
            folders,
            argv,
            lent,
        };
        sandbox.with_user_setup()
    }

    /// Only `coldroom agent` gets any.
    fn with_user_setup(mut self) -> Result<Self> {
        let request =
            Request { agent: &self.agent, workspace: &self.workspace, policy: &self.policy };
        self.user_setup = UserSetup::gather(request, |mounts| {
            let invocation = self.invocation_of(Vec::new(), Policy::new(), mounts.to_vec());
            Sandbox { invocation }.blueprint()
        })?;
        self.extra.splice(..0, std::mem::take(&mut self.user_setup.mounts));
        self.policy.ro.append(&mut self.user_setup.grants);
        Ok(self)
    }

    /// Adds the loop's number, and the files that its prompt refers to.
    pub(crate) fn for_loop(mut self, index: u32, files: &[(PathBuf, Vec<u8>)]) -> Self {
        self.policy = self.policy.env("COLDROOM_LOOP", index.to_string());
        self.extra.extend(files.iter().map(|(path, bytes)| file(path, bytes.clone())));
        self.folders.extend(files.iter().filter_map(|(path, _)| Some(path.parent()?.to_owned())));
        self.folders.dedup();
        self
    }

    /// Sends violations to a run's log, if there is one.
    pub(super) fn with_log(mut self, log: Option<Log>) -> Self {
        self.log = log;
        self
    }

    /// The sandbox that a call would have. Nothing is run.
    pub(crate) fn blueprint(&self) -> Result<Arc<Blueprint>> {
        let mode = LaunchMode {
            interface: Interface::Headless,
            conversation: None,
            server_variables: &[],
        };
        let invocation = self.invocation(mode, self.gateway.clone())?;
        match self.assignment {
            Assignment::Tester { prepared, .. } => prepared.blueprint(&invocation.spec),
            _ => Sandbox { invocation }.blueprint(),
        }
    }

    /// Why the agent could not start in `blueprint`, as far as that shows without running it.
    pub(crate) fn obstacle(&self, blueprint: &Blueprint) -> Option<String> {
        let obstacle = Startup::trace(blueprint, &self.argv).obstacle?;
        let may_be_built = self.policy.build.is_some() && obstacle.is_in_project(blueprint);
        (!may_be_built).then(|| obstacle.explain(blueprint))
    }

    /// The role's sandbox, with what one command adds to it.
    pub(super) fn invocation_of(
        &self,
        command: Vec<OsString>,
        policy: Policy,
        mounts: Vec<Mount>,
    ) -> Invocation {
        let project = match self.assignment {
            Assignment::BlindPlanner { .. } => Project::Absent,
            _ => Project::Live,
        };
        let spec = RunSpec {
            project,
            store: Some(self.store.path().to_owned()),
            policy: self.policy.clone().merge(policy),
            extra: [self.extra.clone(), mounts].concat(),
            ..RunSpec::new(self.assignment.role(), &self.workspace)
        };
        Invocation { command, log: self.log.clone(), ..Invocation::new(spec) }
    }

    /// The role's sandbox, set to start the CLI.
    pub(super) fn invocation(
        &self,
        mode: LaunchMode,
        gateway: Option<Gateway>,
    ) -> Result<Invocation> {
        let url = gateway.as_ref().map(|gateway| gateway.url(GATEWAY_PORT));
        let setup = Setup {
            agent: &self.agent,
            policy: &self.policy,
            workspace: self.policy.workdir.as_ref().unwrap_or(&self.workspace),
            gateway: self.endpoint.as_ref().map(|endpoint| endpoint.api).zip(url),
            upstream: self.endpoint.as_ref(),
            folders: &self.folders,
            machine_home: self.lent.machine_home.as_deref(),
            variables: mode.server_variables,
            headless: mode.interface == Interface::Headless,
            guarded: self.assignment.role() != Role::Developer,
            has_users_rules: self.policy.brings_setup(),
            uses_plugins: self.user_setup.uses_plugins,
            offline: self.policy.allow_hosts.is_empty() && self.policy.secrets.is_empty(),
            resume: mode.conversation.is_some_and(|conversation| conversation.resume),
        };
        let mut launch = Launch::default();
        (self.driver.launch)(&setup, &mut launch);
        self.user_setup.join(&mut launch, &setup);

        let mut command = self.argv.clone();
        command.extend(launch.args.into_iter().map(Into::into));
        let mut policy = Policy::new();
        for (name, value) in launch.env {
            policy = policy.env(name, value);
        }
        let mut mounts: Vec<_> =
            launch.files.into_iter().map(|(path, content)| file(path, content)).collect();
        if let Some(Conversation { folder, .. }) = mode.conversation {
            fs::create_dir_all(folder).cannot_at("create", folder)?;
            let inside = in_home(self.driver.conversations).into();
            mounts.push(Mount::own(folder, inside, Access::Write));
        }
        policy.is_for_agent = true;
        let mut invocation = self.invocation_of(command, policy, mounts);
        if self.policy.attended {
            let harness = self.driver.harness.to_string();
            crate::session::agent::make_reachable(&mut invocation, self.store.path(), harness);
        }
        if let Some(gateway) = gateway {
            let serve =
                move |listener, timeline| Ok(Box::new(gateway.serve(listener, timeline)?) as _);
            invocation.servers.push((GATEWAY_PORT, Box::new(serve)));
        }
        Ok(invocation)
    }

    pub(super) fn run(&self, invocation: Invocation) -> Result<Report> {
        let _login = login::InUse::begin(&self.policy)?;
        let omissions = &self.user_setup.omissions;
        if let (Some(hear), Some(line)) = (invocation.on_warning, omissions) {
            hear(line);
        }
        let mut report = match self.assignment {
            Assignment::Tester { prepared, .. } => Qa::on(prepared, invocation).run()?,
            _ => Sandbox { invocation }.run()?,
        };
        report.warnings.splice(..0, omissions.clone());
        Ok(report)
    }
}

fn file(inside: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Mount {
    Mount::file(inside, content, Origin::Agent)
}
