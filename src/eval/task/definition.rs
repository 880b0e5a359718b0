//! A task, as it is after its files have been read.

use std::path::PathBuf;
use std::sync::Arc;

use super::dockerfile::Dockerfile;
use crate::Result;
use crate::audit::{digest, files};
use crate::policy::Policy;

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
    /// The grader has a sandbox of its own, and gets only the workdir.
    pub is_graded_apart: bool,
    /// As under release 0.1.0, even if it has an image.
    pub carries_workdir_only: bool,
    /// What the reference solution gets besides.
    pub solution: Phase,
    pub warnings: Vec<String>,
}

/// What a task asks of the sandboxes of one phase.
#[derive(Debug, Default, Clone)]
pub(crate) struct Phase {
    pub policy: Policy,
    /// What gives the image, if `policy` names none.
    pub dockerfile: Option<Arc<Dockerfile>>,
    /// A name or a uid. Without one, it is the image's.
    pub user: Option<String>,
    /// The task allows no hosts but its own, whatever the user grants.
    pub limits_hosts: bool,
    /// The variables of the host whose values are in `policy`.
    pub reads: Vec<String>,
}

/// Results for the workdir alone are of another kind than those for a whole machine.
pub(in crate::eval) struct Digests {
    pub as_it_runs: String,
    pub for_workdir: String,
}

impl Phase {
    /// The user's policy under the task's rules.
    pub(in crate::eval) fn over(&self, mut user: Policy) -> Result<Policy> {
        if self.limits_hosts {
            user.clear_hosts();
        }
        Ok(user.merge(self.policy.clone()))
    }
}

impl Task {
    /// Whether its candidates can be whole machines.
    pub(in crate::eval) fn can_be_machine(&self) -> bool {
        let Phase { policy, dockerfile, .. } = &self.development;
        !self.carries_workdir_only
            && self.grading.is_some()
            && (policy.image.is_some() || dockerfile.is_some())
    }

    /// They change with any of its files, and with what the user chose for it.
    pub(in crate::eval) fn digests(&self) -> Result<Digests> {
        let mut files = files::digests(&self.dir.join("."), "".as_ref())?;
        // A checkout's own records, and Python's, change by themselves.
        files.retain(|path, _| !path.split('/').any(|part| matches!(part, ".git" | "__pycache__")));
        let phases = [&self.development].into_iter().chain(&self.grading);
        let chosen: Vec<_> =
            phases.map(|p| (&p.policy.image, p.policy.memory, p.policy.cpus)).collect();
        let text = serde_json::json!([files, chosen]).to_string();
        let kind = if self.can_be_machine() { "machine" } else { "" };
        Ok(Digests { for_workdir: digest(&text), as_it_runs: digest(text + kind) })
    }
}
