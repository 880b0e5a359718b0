//! Benchmark tasks, whatever their layout.

mod choices;
mod definition;
mod dockerfile;
mod harbor;
mod programbench;

use std::path::{Path, PathBuf};

use super::hidden::require_trust;
use crate::error::Context;
use crate::harness::trust::Consent;
use crate::policy::Policy;
use crate::store::{Store, names_in};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};
pub(crate) use choices::{Choices, ImageChoice};
pub(crate) use definition::{Phase, Task};
pub(super) use programbench::write_submission;

/// The tasks of one folder.
#[derive(Debug)]
pub(crate) struct Tasks {
    dir: PathBuf,
    pub chosen: Vec<Task>,
    /// The name of each task that needs what Coldroom does not offer, with the reason.
    pub skipped: Vec<(String, String)>,
    /// The folder of every task, chosen or not.
    pub(super) task_dirs: Vec<PathBuf>,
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
        let mut chosen = Vec::new();
        let mut unsupported = Vec::new();
        for dir in all.iter().filter(is_chosen) {
            match load_task(dir, choices) {
                Err(error) if error.kind() == ErrorKind::Unsupported && choices.only.is_empty() => {
                    unsupported.push((name_of(dir), error));
                }
                task => chosen.push(task?),
            }
        }
        if chosen.is_empty() {
            return Err(unsupported.remove(0).1);
        }
        let skipped = unsupported.into_iter().map(|(name, why)| (name, why.message().into()));
        Ok(Self { chosen, skipped: skipped.collect(), dir, task_dirs: all, own_images })
    }

    /// Has the user approve the hosts, variables and images that the tasks ask for, all at once.
    pub(crate) fn require_trust(&self, store: &Store, consent: Consent) -> Result<()> {
        let mut policies = Vec::new();
        for task in &self.chosen {
            for phase in [&task.development, &task.solution].into_iter().chain(&task.grading) {
                let mut asked = Policy::new();
                asked.allow_hosts = phase.policy.allow_hosts.clone();
                if let Some(dockerfile) = &phase.dockerfile {
                    asked.allow_hosts.extend(dockerfile.policy.allow_hosts.iter().cloned());
                }
                asked.gpu = phase.policy.gpu;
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

fn load_task(dir: &Path, choices: &Choices) -> Result<Task> {
    let name = name_of(dir);
    let real = dir.canonicalize().cannot_at("find", dir)?;
    let load = if dir.join(harbor::FILE).exists() { harbor::load } else { programbench::load };
    load(name, real, choices).map_err(|error| error.at(Some(dir.display().to_string())))
}
