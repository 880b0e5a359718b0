//! Benchmark tasks, whatever their layout.

mod harbor;
mod programbench;

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::hidden::require_trust;
use crate::audit::{digest, files};
use crate::error::Context;
use crate::harness::trust::Consent;
use crate::policy::Policy;
use crate::store::{Store, names_in};
use crate::text::printable;
use crate::{Error, Result};
pub(super) use programbench::write_submission;

/// In place of an image: the host's own tools.
const HOST: &str = "host";

#[derive(Debug)]
pub(crate) struct Task {
    /// That of its folder.
    pub name: String,
    pub dir: PathBuf,
    /// Dominance is averaged within a domain first.
    pub domain: String,
    pub instruction: String,
    pub workdir: Option<PathBuf>,
    /// A folder whose files the workspace starts with, over those of the image.
    pub files: Option<PathBuf>,
    pub development: Phase,
    /// `None` where the benchmark's own tool does the scoring.
    pub grading: Option<Phase>,
    /// What the reference solution gets besides.
    pub solution: Phase,
    pub warnings: Vec<String>,
}

/// What a task asks of the sandboxes of one phase.
#[derive(Debug, Default, Clone)]
pub(crate) struct Phase {
    pub policy: Policy,
    /// The task allows no hosts but its own, whatever the user grants.
    pub limits_hosts: bool,
    /// The variables of the host whose values are in `policy`.
    pub reads: Vec<String>,
    pub needs_gpu: bool,
}

impl Phase {
    /// The user's policy under the task's rules.
    pub(super) fn over(&self, mut user: Policy) -> Result<Policy> {
        if self.needs_gpu && user.device.is_empty() {
            return Err(Error::refused("the task needs a GPU, and no device is granted")
                .with_help("name it as `device = [...]` in `[sandbox]` and in `[grader]`"));
        }
        if self.limits_hosts {
            user.allow_hosts.clear();
        }
        Ok(user.merge(self.policy.clone()))
    }
}

/// What the user decides about tasks in place of their files.
#[derive(Debug, Default)]
pub(crate) struct Choices {
    /// The tasks to take. With none, all are.
    pub only: Vec<String>,
    pub images: Vec<ImageChoice>,
    pub grader_images: Vec<ImageChoice>,
    pub ignore_resources: bool,
}

impl Choices {
    /// Keeps what concerns one cell, whose machine need not have the other tasks.
    pub(crate) fn narrow(&mut self, cell: &str) {
        let task = cell.split('/').next().unwrap_or_default();
        self.only = vec![task.into()];
        for images in [&mut self.images, &mut self.grader_images] {
            images.retain(|choice| choice.task.as_ref().is_none_or(|name| name == task));
        }
    }
}

/// `REF` for every task, or `TASK=REF` for one.
#[derive(Debug, Clone)]
pub(crate) struct ImageChoice {
    task: Option<String>,
    reference: String,
}

impl FromStr for ImageChoice {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // In `oci:a=b:tag`, the sign is part of a path.
        Ok(match text.split_once('=').filter(|(task, _)| !task.contains([':', '/'])) {
            Some((task, reference)) => {
                Self { task: Some(task.into()), reference: reference.into() }
            }
            None => Self { task: None, reference: text.into() },
        })
    }
}

impl ImageChoice {
    /// What the user chose for a task, if anything: an image, or `None` for the host's tools.
    fn find(choices: &[Self], task: &str) -> Option<Option<String>> {
        let own = choices.iter().rfind(|choice| choice.task.as_deref() == Some(task));
        let choice = own.or_else(|| choices.iter().rfind(|choice| choice.task.is_none()))?;
        Some(Some(choice.reference.clone()).filter(|name| !name.eq_ignore_ascii_case(HOST)))
    }
}

/// The tasks of one folder.
#[derive(Debug)]
pub(crate) struct Tasks {
    dir: PathBuf,
    pub chosen: Vec<Task>,
    /// The folder of every task, chosen or not.
    pub(super) secrets: Vec<PathBuf>,
    /// The images that the user named, which need no approval.
    own_images: Vec<String>,
}

impl Tasks {
    /// `dir` is a task, or holds tasks.
    pub(crate) fn load(dir: &Path, choices: &Choices) -> Result<Self> {
        let dir = dir.canonicalize().cannot_at("find the tasks in", dir)?;
        let is_task = |dir: &PathBuf| {
            dir.join(harbor::FILE).exists() || dir.join(programbench::FILE).exists()
        };
        let all: Vec<PathBuf> = match is_task(&dir) {
            true => vec![dir.clone()],
            false => names_in(&dir)?.iter().map(|name| dir.join(name)).filter(is_task).collect(),
        };
        if all.is_empty() {
            return Err(Error::invalid(format!("{} holds no task", printable(&dir))).with_help(
                "a task is a folder with a task.toml (Harbor) or a task.yaml (ProgramBench)",
            ));
        }
        let images = choices.images.iter().chain(&choices.grader_images);
        let own_images = images.clone().map(|choice| choice.reference.clone()).collect();
        let mut named = choices.only.iter().chain(images.flat_map(|choice| &choice.task));
        if let Some(name) = named.find(|name| !all.iter().any(|dir| name_of(dir) == **name)) {
            return Err(Error::invalid(format!("{} has no task `{name}`", printable(&dir))));
        }
        let is_chosen =
            |dir: &&PathBuf| choices.only.is_empty() || choices.only.contains(&name_of(dir));
        let chosen = all.iter().filter(is_chosen).map(|dir| Task::load(dir, choices));
        Ok(Self { chosen: chosen.collect::<Result<_>>()?, dir, secrets: all, own_images })
    }

    /// Has the user approve the hosts, variables and images that the tasks ask for, all at once.
    pub(crate) fn require_trust(&self, store: &Store, consent: Consent) -> Result<()> {
        let mut policies = Vec::new();
        for task in &self.chosen {
            for phase in [&task.development, &task.solution].into_iter().chain(&task.grading) {
                let mut asked = Policy::new();
                asked.allow_hosts = phase.policy.allow_hosts.clone();
                asked.image = phase.policy.image.clone().filter(|it| !self.own_images.contains(it));
                phase.reads.iter().for_each(|name| asked.env.add(name));
                policies.push(asked);
            }
        }
        require_trust(store, &self.dir.join("*"), &policies, consent)
    }
}

fn name_of(dir: &Path) -> String {
    dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl Task {
    fn load(dir: &Path, choices: &Choices) -> Result<Self> {
        let name = name_of(dir);
        let real = dir.canonicalize().cannot_at("find", dir)?;
        let load = if dir.join(harbor::FILE).exists() { harbor::load } else { programbench::load };
        load(name, real, choices).map_err(|error| error.at(Some(dir.display().to_string())))
    }

    /// Changes with any of its files, and with what the user chose for it.
    pub(super) fn digest(&self) -> Result<String> {
        let mut files = files::digests(&self.dir.join("."), "".as_ref())?;
        // A checkout's own records, and Python's, change by themselves.
        files.retain(|path, _| !path.split('/').any(|part| matches!(part, ".git" | "__pycache__")));
        let phases = [&self.development].into_iter().chain(&self.grading);
        let chosen: Vec<_> =
            phases.map(|p| (&p.policy.image, p.policy.memory, p.policy.cpus)).collect();
        Ok(digest(serde_json::json!([files, chosen]).to_string()))
    }
}
