//! Harbor's layout: `instruction.md`, `task.toml`, `tests/test.sh`, `environment/`, `solution/`.
//!
//! Harbor ignores a key that it does not know, and so does this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::choices::{Choices, ImageChoice};
use super::definition::{Phase, Task};
use crate::eval::grader::{check_tests, check_workdir};
use crate::policy::units::{HumanDuration, Size};
use crate::policy::{Source, words};
use crate::{Error, Result};

pub(super) const FILE: &str = "task.toml";
const BUILD_FILES: [&str; 2] = ["Dockerfile", "docker-compose.yaml"];
/// Harbor's own default.
const VERIFIER_SECONDS: f64 = 600.0;

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    schema_version: Option<String>,
    version: Option<String>,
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
    storage_mb: Option<IgnoredAny>,
    storage: Option<IgnoredAny>,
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
    let is_built = |folder| BUILD_FILES.iter().any(|name| dir.join(folder).join(name).exists());
    let image = match ImageChoice::find(&choices.images, &name) {
        Some(chosen) => chosen.image(),
        None if shared.docker_image.is_none() && is_built("environment") => {
            return Err(unbuilt(&name, &dir.join("environment"), "--image"));
        }
        None => shared.docker_image.clone(),
    };
    let is_separate =
        own.is_some() || file.verifier.environment_mode.as_deref() == Some("separate");
    let named = own.and_then(|own| own.docker_image.clone());
    let grader_image = match ImageChoice::find(&choices.grader_images, &name) {
        Some(chosen) => chosen.image(),
        None if named.is_none() && is_separate && is_built("tests") => {
            return Err(unbuilt(&name, &dir.join("tests"), "--grader-image"));
        }
        None => named.or(image.clone()),
    };

    let mut grading = file.verifier.phase(own.unwrap_or(shared), grader_image, choices)?;
    grading.policy.timeout.get_or_insert(span(VERIFIER_SECONDS)?);
    check_tests(&dir.join("tests"))?;
    let category = file.metadata.get("category").and_then(toml::Value::as_str);
    Ok(Task {
        domain: category.unwrap_or_default().into(),
        instruction: instruction(Source::read(dir.join("instruction.md"))?.text()),
        workdir: shared.workdir.as_deref().map(check_workdir).transpose()?,
        files: Some(dir.join("environment")).filter(|at| at.is_dir() && !is_built("environment")),
        development: file.agent.phase(shared, image, choices)?,
        grading: Some(grading),
        solution: file.solution.phase(&Environment::default(), None, choices)?,
        warnings: file.warnings(),
        name,
        dir,
    })
}

fn unbuilt(name: &str, context: &Path, flag: &str) -> Error {
    Error::unsupported(format!("the task {name} has only a Dockerfile, and Coldroom builds no images"))
        .with_help(format!(
            "run `docker build -t task {} && docker save -o task.tar task`,\n\
             then pass `{flag} {name}=docker-archive:task.tar`; `{flag} host` uses the host's tools",
            context.display()
        ))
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
        let version = self.schema_version.as_ref().or(self.version.as_ref());
        let environments = || [&self.environment].into_iter().chain(&self.verifier.environment);
        let what = if let Some(version) = version.filter(|v| v.split('.').next() != Some("1")) {
            format!("version {version} of Harbor's format")
        } else if !self.steps.is_empty() {
            "several steps".into()
        } else if environments().flat_map(|e| &e.os).any(|os| !os.eq_ignore_ascii_case("linux")) {
            "a system other than Linux".into()
        } else if environments().any(|environment| environment.tpu.is_some()) {
            "a TPU".into()
        } else if !self.environment.mcp_servers.is_empty()
            || !self.verifier.collect.is_empty()
            || dir.join("environment").join(BUILD_FILES[1]).exists()
        {
            "services beside the agent (Compose, `mcp_servers` or `collect`)".into()
        } else {
            return Ok(());
        };
        Err(Error::unsupported(format!("the task needs {what}, which Coldroom does not offer"))
            .with_help("choose the other tasks with `--task`"))
    }

    fn warnings(&self) -> Vec<String> {
        let environment = &self.environment;
        let keys = [
            ("storage_mb", environment.storage_mb.or(environment.storage)),
            ("skills_dir", environment.skills_dir),
            ("healthcheck", environment.healthcheck),
        ];
        let given = keys.into_iter().filter(|(_, value)| value.is_some());
        given.map(|(key, _)| format!("a task's `{key}` is not applied")).collect()
    }
}

impl PhaseTable {
    fn phase(&self, at: &Environment, image: Option<String>, choices: &Choices) -> Result<Phase> {
        let mut phase = Phase::default();
        let policy = &mut phase.policy;
        policy.timeout = self.timeout_sec.map(span).transpose()?;
        let is_root = |user: &toml::Value| {
            matches!(user.as_str(), Some("root" | "0")) || user.as_integer() == Some(0)
        };
        policy.writable_root = image.is_some().then(|| self.user.as_ref().is_none_or(is_root));
        policy.image = image;
        if !choices.ignore_resources {
            policy.cpus = at.cpus;
            policy.memory = at.memory_mb.map(|mb| Size(u64::from(mb) << 20)).or(at.memory);
            phase.needs_gpu = at.gpus > 0;
        }

        let older = at.allow_internet.map(|allowed| match allowed {
            true => NetworkMode::Public,
            false => NetworkMode::NoNetwork,
        });
        let (mode, listed) = match self.network_mode {
            Some(mode) => (Some(mode), &self.allowed_hosts),
            None => (at.network_mode.or(older), &at.allowed_hosts),
        };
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
