//! `coldroom.toml`, and the same thing built in code.

use std::collections::BTreeSet;
use std::fmt;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::answer::{ID_RULE, is_id};
use super::machine::Machines;
use super::settings::{Budget, Check, ContinueFrom, Mode, Settings};
use crate::error::Context;
use crate::harness::{Agent, AgentRole, trust};
use crate::host_path::Writable;
use crate::policy::guarded::GuardedPaths;
use crate::policy::host::Host;
use crate::policy::units::HumanDuration;
use crate::policy::{Policy, Source, Version, check_breadth, from_home_or};
use crate::source::FileKinds;
use crate::store::{Frozen, Store};
use crate::text::printable;
use crate::{Error, Result};

const MINUTE: Duration = Duration::from_secs(60);

/// The configuration of `coldroom loop`. Paths start at the file's folder.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[allow(dead_code, reason = "some keys are read only to refuse what is unknown")]
pub(crate) struct File {
    version: Version,
    /// The file that says what to build. Default: SPEC.md.
    spec: Option<PathBuf>,
    /// The project. Default: this file's folder.
    workspace: PathBuf,
    /// How many loops to run. Default: 3.
    loops: Option<NonZeroU32>,
    mode: Mode,
    /// Further Developer and Tester rounds inside a loop whose candidate is not accepted.
    repair_rounds: u32,
    /// Stop after this many loops in a row without progress.
    patience: Option<NonZeroU32>,
    continue_from: ContinueFrom,
    /// Makes a claim that cites only files a gap.
    require_witnessed: bool,
    /// Accepts a candidate only if a claim or a check fails when its changed code is disabled.
    /// Default: true.
    require_proven: Option<bool>,
    /// Gives the Planner no view of the code.
    blind_planner: bool,
    /// How long a check or a cited command may run. Default: 10m.
    check_timeout: Option<HumanDuration>,
    /// How many checks or cited commands run at one time. Default: the number of cores.
    jobs: Option<NonZeroUsize>,
    /// A git branch of the workspace that gets one commit for each loop.
    branch: Option<String>,
    /// The agent of all three roles.
    agent: Agent,
    /// The policy of all three roles.
    sandbox: Policy,
    roles: RoleTables,
    prompts: Prompts,
    checks: Vec<Check>,
    budget: Budget,
    /// Hidden tests that score each loop after the run, and the policy that they run under.
    #[schemars(with = "GraderTable")]
    grader: IgnoredAny,
}

/// For one role, keys that override those of `agent` and `sandbox`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct RoleTables {
    #[schemars(with = "RoleTable")]
    planner: IgnoredAny,
    #[schemars(with = "RoleTable")]
    developer: IgnoredAny,
    #[schemars(with = "RoleTable")]
    tester: IgnoredAny,
}

#[derive(JsonSchema)]
#[allow(dead_code, reason = "only its schema is used")]
struct RoleTable {
    #[serde(flatten)]
    agent: Agent,
    #[serde(flatten)]
    policy: Policy,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct GraderTable {
    /// A folder outside the project, whose `test.sh` writes the reward.
    tests: Option<PathBuf>,
    /// A path in the project at which the tests replace what is there.
    at: Option<PathBuf>,
    #[serde(flatten)]
    policy: Policy,
}

/// Templates that replace the built-in prompts.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Prompts {
    /// The Planner's template.
    planner: Option<PathBuf>,
    /// The Developer's template.
    developer: Option<PathBuf>,
    /// The Tester's template.
    tester: Option<PathBuf>,
}

/// Everything that a run needs.
#[derive(Debug, Clone)]
pub(crate) struct Config {
    /// The file that this was read from.
    pub file: Option<PathBuf>,
    pub spec: Spec,
    pub workspace: PathBuf,
    pub settings: Settings,
    pub planner: RoleConfig,
    pub developer: RoleConfig,
    /// Its policy is also that of checks and replays, and decides what a candidate holds.
    pub tester: RoleConfig,
    pub blind_planner: bool,
    pub check_timeout: Duration,
    pub jobs: usize,
    pub branch: Option<String>,
    /// With these, each candidate is a whole machine. No file can set it.
    pub machines: Option<Arc<Machines>>,
}

#[derive(Debug, Clone)]
pub(crate) enum Spec {
    File(PathBuf),
    Text(String),
}

/// Who plays a role, and under which policy.
#[derive(Debug, Clone)]
pub(crate) struct RoleConfig {
    pub agent: Agent,
    pub policy: Policy,
    /// The user's template.
    pub prompt: Option<PathBuf>,
}

/// What the user should know before a run.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ConfigWarning {
    UnmeteredAgent,
    BlankSpec,
    NoChecks,
    Agent(String),
}

impl fmt::Display for ConfigWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnmeteredAgent => {
                "the budget of tokens misses an agent that uses no model gateway"
            }
            Self::BlankSpec => "the spec is still the empty form that `coldroom init` wrote",
            Self::NoChecks => {
                "there are no [[checks]], so only commands of the Tester's choosing decide whether \
                 a candidate is accepted"
            }
            Self::Agent(warning) => warning,
        })
    }
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Err(Error::invalid(format!("there is no {}", printable(path)))
                .with_help("`coldroom init` writes one, and `-c FILE` names another"));
        }
        // The file's directory is the default workspace.
        let writable = Writable::here().and_likely(&path.with_file_name("."));
        Self::parse(&Source::read_in(path, &writable)?)
    }

    pub(crate) fn parse(source: &Source) -> Result<Self> {
        let mut file: File = source.parse()?;
        check_checks(&file.checks, source)?;
        let dir = source.dir();
        for path in file.checks.iter_mut().filter_map(|check| check.hidden.as_mut()) {
            *path = from_home_or(dir, path);
        }
        let role_config =
            |role: AgentRole, minutes: u32, prompt: &Option<PathBuf>| -> Result<RoleConfig> {
                let table = ["roles", &role.to_string()];
                let (agent, policy): (Agent, Policy) = source.parse_split(&table, Agent::KEYS)?;
                let policy = file.sandbox.clone().merge(policy).anchor(source);
                Ok(RoleConfig {
                    agent: file.agent.clone().merge(agent).anchor(dir).pin_skills(),
                    policy: Policy::new().timeout(minutes * MINUTE).merge(policy),
                    prompt: prompt.as_ref().map(|path| dir.join(path)),
                })
            };
        let mut roles = [
            role_config(AgentRole::Planner, 30, &file.prompts.planner)?,
            role_config(AgentRole::Developer, 240, &file.prompts.developer)?,
            role_config(AgentRole::Tester, 120, &file.prompts.tester)?,
        ];
        let mut writable = vec![dir.join(&file.workspace)];
        writable.extend(roles.iter().flat_map(|role| role.policy.rw.clone()));
        roles.iter_mut().for_each(|role| role.agent.writable = writable.clone());
        let [planner, developer, tester] = roles;
        Ok(Self {
            file: Some(source.path().into()),
            planner,
            developer,
            tester,
            spec: Spec::File(dir.join(file.spec.as_deref().unwrap_or("SPEC.md".as_ref()))),
            workspace: dir.join(file.workspace),
            settings: Settings {
                mode: file.mode,
                loops: file.loops.map_or(3, NonZeroU32::get),
                loops_in_file: None,
                repair_rounds: file.repair_rounds,
                patience: file.patience.map(NonZeroU32::get),
                continue_from: file.continue_from,
                require_witnessed: file.require_witnessed,
                require_proven: file.require_proven.unwrap_or(true),
                budget: file.budget,
                checks: file.checks,
            },
            blind_planner: file.blind_planner,
            check_timeout: file.check_timeout.map_or(10 * MINUTE, |span| span.0),
            jobs: file.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from),
            branch: file.branch,
            machines: None,
        })
    }

    pub(crate) fn role(&self, role: AgentRole) -> &RoleConfig {
        match role {
            AgentRole::Planner => &self.planner,
            AgentRole::Developer => &self.developer,
            AgentRole::Tester => &self.tester,
        }
    }

    /// The roles that this mode calls.
    pub(crate) fn roles(&self) -> &'static [AgentRole] {
        if self.settings.mode.has_roles() { &AgentRole::ALL } else { &[AgentRole::Developer] }
    }

    /// Adds to the policy of every role.
    pub(crate) fn with_policy(mut self, policy: &Policy) -> Self {
        for role_config in [&mut self.planner, &mut self.developer, &mut self.tester] {
            role_config.policy = std::mem::take(&mut role_config.policy).merge(policy.clone());
        }
        self
    }

    /// A role's policy, with everything that steers the run out of its reach.
    pub(crate) fn policy(&self, role: AgentRole) -> Policy {
        let mut policy = self.role(role).policy.clone();
        if role != AgentRole::Tester {
            // In `[sandbox]` these are meant for the Tester alone.
            policy.build = None;
            policy.overlay = None;
            policy.test_files.clear();
            policy.source_files.clear();
            policy.trial_budget = None;
        }
        for path in self.steering_files() {
            policy = policy.protect_path(path);
        }
        // One that cannot be found stops the run before a role starts.
        let hidden = self.hidden_folders().filter_map(|folder| folder.canonicalize().ok());
        policy.merge(Policy::hiding(&Vec::from_iter(hidden)))
    }

    fn hidden_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.settings.checks.iter().filter_map(|check| check.hidden.as_ref())
    }

    /// What the Developer cannot change is neither code under test nor a test to pin.
    pub(super) fn file_kinds(&self) -> Result<FileKinds> {
        let protected = GuardedPaths::of(&[self.policy(AgentRole::Developer)], &self.workspace)?;
        Ok(FileKinds::new(&self.tester.policy)?.with_protected(protected))
    }

    /// The configuration, the spec, the templates, the skills, and the files of the workspace that
    /// the Planner's or the Tester's `command` names.
    fn steering_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(self.file.clone());
        if let Spec::File(path) = &self.spec {
            files.push(path.clone());
        }
        for role in [&self.planner, &self.developer, &self.tester] {
            files.extend(role.prompt.clone());
            files.extend(role.agent.skills().cloned());
        }
        let workspace = self.real_workspace().unwrap_or_default();
        let is_script = |path: &PathBuf| {
            path.canonicalize().is_ok_and(|real| real.is_file() && real.starts_with(&workspace))
        };
        for role in [&self.planner, &self.tester] {
            let words = role.agent.command.iter().flatten();
            files.extend(words.map(|word| workspace.join(word)).filter(is_script));
        }
        files
    }

    /// Has the user approve what a configuration from a cloned repository could misuse.
    pub(crate) fn require_trust(&self, store: &Store, consent: trust::Consent) -> Result<()> {
        self.require_trust_in(Some(&self.real_workspace()?), store, consent)
    }

    /// A dry run starts no sandbox, but has to fetch and unpack an image to resolve its paths.
    pub(crate) fn require_trust_in_images(
        &self,
        store: &Store,
        consent: trust::Consent,
    ) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let images = AgentRole::ALL.into_iter().filter_map(|role| self.policy(role).image);
        let policies: Vec<Policy> = images.map(|image| Policy::new().image(image)).collect();
        let no_agent = Agent::default();
        let roles: Vec<_> = policies.iter().map(|policy| (&no_agent, policy)).collect();
        trust::require(store, file, &roles, None, consent)
    }

    /// `workspace` is absent where the file does not choose it.
    pub(crate) fn require_trust_in(
        &self,
        workspace: Option<&Path>,
        store: &Store,
        consent: trust::Consent,
    ) -> Result<()> {
        // Without `..`, so that a new key does not compile until it is considered here.
        let Self {
            file,
            // `policy` lists the spec, the templates and the skills among the files to read.
            spec: _,
            planner: RoleConfig { agent: _, policy: _, prompt: _ },
            developer: _,
            tester: _,
            // The caller passes it, if it is used.
            workspace: _,
            // Checks and git run in a role's sandbox, under that role's policy.
            branch: _,
            settings:
                Settings {
                    // `hidden_folders` reads these.
                    checks: _,
                    // These only steer the loop.
                    mode: _,
                    loops: _,
                    loops_in_file: _,
                    repair_rounds: _,
                    patience: _,
                    continue_from: _,
                    require_witnessed: _,
                    require_proven: _,
                    budget: _,
                },
            blind_planner: _,
            check_timeout: _,
            jobs: _,
            // `eval` sets it, for tasks that have an approval of their own.
            machines: _,
        } = self;
        let Some(file) = file else { return Ok(()) };
        let mut policies = AgentRole::ALL.map(|role| self.policy(role));
        policies[0].ro.extend(self.hidden_folders().cloned());
        let agents = AgentRole::ALL.iter().map(|role| &self.role(*role).agent);
        let roles: Vec<_> = agents.zip(&policies).collect();
        trust::require(store, file, &roles, workspace, consent)
    }

    /// The workspace as a candidate.
    pub(super) fn freeze(&self, store: &Store) -> Result<Frozen> {
        let workspace = self.real_workspace()?;
        let policy = &self.tester.policy;
        check_breadth(&Host::current(), &workspace, policy)?;
        store.freeze_selected(workspace, &policy.selection()?)
    }

    pub(super) fn real_workspace(&self) -> Result<PathBuf> {
        self.workspace.canonicalize().cannot_at("find the workspace", &self.workspace)
    }

    pub(crate) fn warnings(&self) -> BTreeSet<ConfigWarning> {
        let agents = || self.roles().iter().map(|role| &self.role(*role).agent);
        let mut warnings: BTreeSet<_> =
            agents().flat_map(Agent::warnings).map(ConfigWarning::Agent).collect();
        if self.settings.checks.is_empty() && self.settings.mode.has_roles() {
            warnings.insert(ConfigWarning::NoChecks);
        }
        if self.settings.budget.tokens.is_some() && !agents().all(Agent::is_metered) {
            warnings.insert(ConfigWarning::UnmeteredAgent);
        }
        if self.spec_text().is_ok_and(|text| text == super::init::SPEC) {
            warnings.insert(ConfigWarning::BlankSpec);
        }
        warnings
    }

    /// Reads the spec or a template.
    pub(super) fn read_text(&self, path: &Path) -> Result<String> {
        let writable = self.developer.policy.writable_for_reading(&self.workspace)?;
        Ok(Source::read_in(path, &writable)?.text().to_owned())
    }

    pub(super) fn spec_text(&self) -> Result<String> {
        let text = match &self.spec {
            Spec::Text(text) => text.clone(),
            Spec::File(path) => self.read_text(path)?,
        };
        if text.trim().is_empty() {
            return Err(Error::invalid("the spec is empty").with_help("say in it what to build"));
        }
        Ok(text)
    }
}

fn check_checks(checks: &[Check], source: &Source) -> Result<()> {
    let mut seen = BTreeSet::new();
    for Check { id, run, .. } in checks {
        let fault = if !is_id(id) {
            format!("needs an id of {ID_RULE}")
        } else if !seen.insert(id) {
            "is there twice".into()
        } else if run.trim().is_empty() {
            "has nothing to run".into()
        } else {
            continue;
        };
        return Err(Error::invalid(format!("the check `{id}` {fault}")).at(source.locate("id", id)));
    }
    Ok(())
}
