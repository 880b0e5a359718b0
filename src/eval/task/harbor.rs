//! Harbor's layout: `instruction.md`, `task.toml`, `tests/test.sh`, `environment/`, `solution/`.
//!
//! Harbor ignores `schema_version`, and a key that it does not know. So does this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::choices::{Choices, ImageChoice};
use super::definition::{Phase, Task};
use super::dockerfile::{self, Dockerfile};
use crate::eval::grader::{check_tests, check_workdir};
use crate::eval::prepared_task::is_root;
use crate::policy::units::{HumanDuration, Size};
use crate::policy::{Source, words};
use crate::{Error, Result};

pub(super) const FILE: &str = "task.toml";
const COMPOSE: &str = "docker-compose.yaml";
/// Harbor's own defaults.
const BUILD_SECONDS: f64 = 600.0;
const VERIFIER_SECONDS: f64 = 600.0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    metadata: toml::Table,
    agent: PhaseTable,
    verifier: PhaseTable,
    solution: PhaseTable,
    environment: Environment,
    steps: Vec<IgnoredAny>,
}

/// `[agent]`, `[verifier]` or `[solution]`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PhaseTable {
    timeout_sec: Option<f64>,
    user: Option<toml::Value>,
    network_mode: Option<NetworkMode>,
    allowed_hosts: Vec<String>,
    env: BTreeMap<String, String>,
    environment_mode: Option<String>,
    environment: Option<Environment>,
    collect: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Environment {
    docker_image: Option<String>,
    workdir: Option<PathBuf>,
    os: Option<String>,
    cpus: Option<f64>,
    memory_mb: Option<u32>,
    /// The older spelling, such as "2G".
    memory: Option<Size>,
    storage_mb: Option<u32>,
    storage: Option<Size>,
    build_timeout_sec: Option<f64>,
    gpus: u32,
    tpu: Option<IgnoredAny>,
    network_mode: Option<NetworkMode>,
    allowed_hosts: Vec<String>,
    allow_internet: Option<bool>,
    env: BTreeMap<String, String>,
    mcp_servers: Vec<IgnoredAny>,
    skills_dir: Option<IgnoredAny>,
    healthcheck: Option<IgnoredAny>,
}

words! {
    enum NetworkMode {
        Public = "public",
        NoNetwork = "no-network",
        Allowlist = "allowlist",
    }
}

pub(super) fn load(name: String, dir: PathBuf, choices: &Choices) -> Result<Task> {
    let file: File = Source::read(dir.join(FILE))?.parse()?;
    file.check(&dir)?;
    let shared = &file.environment;
    let own = file.verifier.environment.as_ref();
    let has_dockerfile = |folder| dir.join(folder).join(dockerfile::FILE).exists();
    let recipe = |folder, at: &Environment| -> Result<Root> {
        if !has_dockerfile(folder) {
            return Err(Error::invalid(format!("the task has no {folder}/Dockerfile to build")));
        }
        let timeout = span(at.build_timeout_sec.unwrap_or(BUILD_SECONDS))?;
        Ok(Root::Built(Arc::new(Dockerfile::new(dir.join(folder), timeout)?)))
    };
    let root = match ImageChoice::find(&choices.images, &name) {
        Some(chosen) if !chosen.is_build() => Root::named(chosen.image()),
        Some(_) => recipe("environment", shared)?,
        None if shared.docker_image.is_none() && has_dockerfile("environment") => {
            recipe("environment", shared)?
        }
        None => Root::named(shared.docker_image.clone()),
    };
    let is_separate =
        own.is_some() || file.verifier.environment_mode.as_deref() == Some("separate");
    let named = own.and_then(|own| own.docker_image.clone());
    let grader_root = match ImageChoice::find(&choices.grader_images, &name) {
        Some(chosen) if !chosen.is_build() => Root::named(chosen.image()),
        Some(_) => recipe("tests", own.unwrap_or(shared))?,
        None if named.is_some() => Root::named(named),
        None if is_separate && has_dockerfile("tests") => recipe("tests", own.unwrap_or(shared))?,
        None => root.clone(),
    };
    let is_graded_apart = is_separate || !grader_root.is_same_as(&root);

    let mut grading = file.verifier.phase(own.unwrap_or(shared), grader_root, choices)?;
    grading.policy.timeout.get_or_insert(span(VERIFIER_SECONDS)?);
    check_tests(&dir.join("tests"))?;
    let category = file.metadata.get("category").and_then(toml::Value::as_str);
    Ok(Task {
        domain: category.unwrap_or_default().into(),
        instruction: instruction(Source::read(dir.join("instruction.md"))?.text()),
        workdir: shared.workdir.as_deref().map(check_workdir).transpose()?,
        files: Some(dir.join("environment"))
            .filter(|at| at.is_dir() && !has_dockerfile("environment")),
        development: file.agent.phase(shared, root, choices)?,
        grading: Some(grading),
        is_graded_apart,
        carries_workdir_only: false,
        solution: file.solution.phase(&Environment::default(), Root::Host, choices)?,
        warnings: file.warnings(),
        name,
        dir,
    })
}

/// Where a phase's system comes from.
#[derive(Clone)]
enum Root {
    Host,
    Named(String),
    Built(Arc<Dockerfile>),
}

impl Root {
    fn named(image: Option<String>) -> Self {
        image.map_or(Self::Host, Self::Named)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Host, Self::Host) => true,
            (Self::Named(one), Self::Named(other)) => one == other,
            (Self::Built(one), Self::Built(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

/// Without the comments at the top that mark it as benchmark data.
fn instruction(text: &str) -> String {
    let is_canary = |line: &&str| {
        let line = line.trim().to_lowercase();
        line.contains("canary") && (line.starts_with('#') || line.starts_with("<!--"))
    };
    text.split_inclusive('\n').skip_while(is_canary).collect::<String>().trim_start().into()
}

fn span(seconds: f64) -> Result<HumanDuration> {
    let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    time.map(HumanDuration)
        .ok_or_else(|| Error::invalid(format!("`timeout_sec` cannot be {seconds}")))
}

impl File {
    /// Refuses what would be scored wrongly if it were left out.
    fn check(&self, dir: &Path) -> Result<()> {
        let environments = || [&self.environment].into_iter().chain(&self.verifier.environment);
        let what = if !self.steps.is_empty() {
            "several steps"
        } else if environments().flat_map(|e| &e.os).any(|os| !os.eq_ignore_ascii_case("linux")) {
            "a system other than Linux"
        } else if environments().any(|environment| environment.tpu.is_some()) {
            "a TPU"
        } else if !self.environment.mcp_servers.is_empty()
            || !self.verifier.collect.is_empty()
            || dir.join("environment").join(COMPOSE).exists()
        {
            "services beside the agent (Compose, `mcp_servers` or `collect`)"
        } else {
            return Ok(());
        };
        Err(Error::unsupported(format!("the task needs {what}, which Coldroom does not offer")))
    }

    fn warnings(&self) -> Vec<String> {
        let environment = &self.environment;
        let keys =
            [("skills_dir", environment.skills_dir), ("healthcheck", environment.healthcheck)];
        let given = keys.into_iter().filter(|(_, value)| value.is_some());
        given.map(|(key, _)| format!("a task's `{key}` is not applied")).collect()
    }
}

impl PhaseTable {
    fn phase(&self, at: &Environment, root: Root, choices: &Choices) -> Result<Phase> {
        let mut phase = Phase::default();
        let policy = &mut phase.policy;
        policy.timeout = self.timeout_sec.map(span).transpose()?;
        phase.user = match &self.user {
            None => None,
            Some(toml::Value::String(name)) => Some(name.clone()),
            Some(toml::Value::Integer(uid)) => Some(uid.to_string()),
            Some(_) => return Err(Error::invalid("`user` must be a name or a uid")),
        };
        let has_image = !matches!(root, Root::Host);
        let is_built = matches!(root, Root::Built(_));
        policy.writable_root = has_image.then(|| phase.user.as_deref().is_none_or(is_root));
        match root {
            Root::Host => {}
            Root::Named(image) => policy.image = Some(image),
            Root::Built(dockerfile) => phase.dockerfile = Some(dockerfile),
        }
        if !choices.ignore_resources {
            let size = |mb: u32| Size(u64::from(mb) << 20);
            policy.cpus = at.cpus;
            policy.memory = at.memory_mb.map(size).or(at.memory);
            policy.root_size = at.storage_mb.map(size).or(at.storage).filter(|_| has_image);
            policy.gpu = (at.gpus > 0).then_some(true);
        }

        let older = at.allow_internet.map(|allowed| match allowed {
            true => NetworkMode::Public,
            false => NetworkMode::NoNetwork,
        });
        let (mode, listed) = match self.network_mode {
            Some(mode) => (Some(mode), &self.allowed_hosts),
            None => (at.network_mode.or(older), &at.allowed_hosts),
        };
        // That is Harbor's default, and a build needs approval of it anyway. Any other task could run
        // under release 0.1.0, which gave it only the user's hosts.
        let mode = mode.or(is_built.then_some(NetworkMode::Public));
        let hosts = match mode {
            Some(NetworkMode::Allowlist) => listed.clone(),
            _ if !listed.is_empty() => {
                return Err(Error::invalid("`allowed_hosts` needs `network_mode = \"allowlist\"`"));
            }
            Some(NetworkMode::Public) => vec!["*".into()],
            Some(NetworkMode::NoNetwork) | None => Vec::new(),
        };
        for host in hosts {
            policy.allow_hosts.push(host.parse().map_err(Error::invalid)?);
        }
        phase.limits_hosts = mode.is_some_and(|mode| mode != NetworkMode::Public);

        for (name, value) in at.env.iter().chain(&self.env) {
            let value = expand(value, &mut phase.reads)?;
            policy.env.0.insert(name.into(), Some(value.into()));
        }
        Ok(phase)
    }
}

/// A whole value of the form `${NAME}` or `${NAME:-DEFAULT}` comes from the host.
fn expand(value: &str, reads: &mut Vec<String>) -> Result<String> {
    let Some(inner) = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) else {
        return Ok(value.into());
    };
    let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
    match (std::env::var(name), default) {
        (Ok(value), _) => {
            reads.push(name.into());
            Ok(value)
        }
        (Err(_), Some(default)) => Ok(default.into()),
        (Err(_), None) => Err(Error::invalid(format!("the task needs the variable {name}"))),
    }
}

#[cfg(test)]
mod tests;
