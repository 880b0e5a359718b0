//! What each role would be given, without calling any.

use std::sync::Arc;
use std::time::SystemTime;

use serde::Serialize;

use super::Config;
use super::prompt::Prompts;
use super::record::{Event, Start};
use super::state::State;
use crate::Result;
use crate::harness::{AgentRole, AgentSandbox, Assignment};
use crate::policy::{Blueprint, RunSpec, Version};
use crate::qa::{PreparedCandidate, Qa};
use crate::sandbox::Sandbox;
use crate::store::{Candidate, Store};

#[derive(Serialize)]
pub(crate) struct Preview {
    version: Version,
    pub roles: Vec<RolePreview>,
}

#[derive(Serialize)]
pub(crate) struct RolePreview {
    pub role: AgentRole,
    pub agent: String,
    /// What would stop this agent from being called.
    pub problem: Option<String>,
    /// With what the harness adds for its CLI, unless there is a problem.
    pub policy: Blueprint,
    /// The scaffold stands in for a plan that is not made yet.
    pub prompt: String,
}

/// The next loop of the `resumed` run, or the first of a new one.
pub(crate) fn dry_run(
    store: &Store,
    config: &Config,
    resumed: Option<State>,
    note: Option<String>,
) -> Result<Preview> {
    let prompts = Prompts::load(config)?;
    let workspace = config.real_workspace()?;
    super::hidden::folders(config)?;
    config.file_kinds()?;
    let candidate = config.freeze(store)?.candidate;
    let now = SystemTime::now();
    let mut state = match resumed {
        Some(state) => state,
        None => State::new(Start::new(config, candidate.id(), String::new(), None)?, now),
    };
    let settings = config.settings.clone();
    let spec = state.start.spec.clone();
    state.apply(Event::Resumed { settings, spec, note }, now);
    if state.current().is_none() {
        state.apply(Event::Opened { index: state.loops.len() as u32 + 1, origin: None }, now);
    }
    let current = state.current().expect("it was just opened");
    let roles = config.roles().iter().map(|&role| {
        let agent = &config.role(role).agent;
        let prompt = prompts.render(role, &state, current, None)?;
        let policy = config.policy(role);
        let prepared;
        let evidence = store.temp_dir()?;
        let assignment = match role {
            AgentRole::Planner if config.blind_planner => {
                Assignment::BlindPlanner { workspace: &workspace }
            }
            AgentRole::Planner => Assignment::Planner { workspace: &workspace },
            AgentRole::Developer => Assignment::Developer { workspace: &workspace },
            AgentRole::Tester => {
                let spec =
                    RunSpec { policy: policy.clone(), ..RunSpec::new(role.into(), &workspace) };
                prepared = Arc::new(PreparedCandidate::new(&candidate, &spec)?);
                Assignment::Tester { prepared: &prepared, evidence: evidence.path() }
            }
        };
        let (policy, problem) = match AgentSandbox::new(agent, store, assignment, policy) {
            Ok(sandbox) => {
                let sandbox = sandbox.for_loop(current.index, &prompt.files);
                let blueprint = sandbox.blueprint()?;
                let problem = sandbox.obstacle(&blueprint);
                (blueprint, problem)
            }
            Err(error) => (blueprint(store, config, role, &candidate)?, Some(error.to_string())),
        };
        Ok(RolePreview {
            role,
            agent: agent.to_string(),
            problem,
            policy: Arc::unwrap_or_clone(policy),
            prompt: prompt.text,
        })
    });
    Ok(Preview { version: Version, roles: roles.collect::<Result<_>>()? })
}

/// A role's sandbox with no agent in it.
fn blueprint(
    store: &Store,
    config: &Config,
    role: AgentRole,
    candidate: &Candidate,
) -> Result<Arc<Blueprint>> {
    let workspace = config.real_workspace()?;
    let policy = config.policy(role);
    let live = || Sandbox::new(role.into(), &workspace).store(store).policy(policy.clone());
    match role {
        AgentRole::Tester => Qa::new(candidate).workspace(&workspace).policy(policy).blueprint(),
        AgentRole::Planner if config.blind_planner => live().without_project().blueprint(),
        AgentRole::Planner | AgentRole::Developer => live().blueprint(),
    }
}
