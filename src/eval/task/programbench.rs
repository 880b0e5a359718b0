//! ProgramBench's layout. Its own `programbench eval` scores the submissions.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Deserialize;

use super::choices::{Choices, ImageChoice};
use super::definition::{Phase, Task};
use crate::error::Context;
use crate::policy::Source;
use crate::store::Candidate;
use crate::{Error, Result};

pub(super) const FILE: &str = "task.yaml";

#[derive(Deserialize)]
struct Description {
    /// Other benchmarks have a task.yaml too, without this key.
    #[serde(rename = "repository")]
    _repository: String,
    #[serde(default)]
    language: String,
}

pub(super) fn load(name: String, dir: PathBuf, choices: &Choices) -> Result<Task> {
    let description: Description = serde_yaml_ng::from_str(Source::read(dir.join(FILE))?.text())
        .map_err(|cause| {
            Error::invalid(format!("{FILE} is not ProgramBench's: {cause}")).caused_by(cause)
        })?;
    let published = format!("programbench/{}:task_cleanroom_v6", name.replace("__", "_1776_"));
    let mut development = Phase { limits_hosts: true, ..Phase::default() };
    development.policy.image = match ImageChoice::find(&choices.images, &name) {
        Some(chosen) => chosen.image(),
        None => Some(published.to_lowercase()),
    };
    Ok(Task {
        name,
        dir,
        domain: description.language,
        instruction: include_str!("programbench.md").into(),
        workdir: Some("/workspace".into()),
        files: None,
        development,
        grading: None,
        is_graded_apart: true,
        carries_workdir_only: false,
        solution: Phase::default(),
        warnings: Vec::new(),
    })
}

/// Writes `dir/submission.tar.gz`, without the program that `compile.sh` has to build.
pub(in crate::eval) fn write_submission(candidate: &Candidate, dir: &Path) -> Result<()> {
    let view = candidate.checked_view()?.0;
    let path = dir.join("submission.tar.gz");
    let write = || {
        fs::create_dir_all(dir)?;
        let mut tar =
            tar::Builder::new(GzEncoder::new(File::create(&path)?, Compression::default()));
        tar.follow_symlinks(false);
        tar.sparse(false);
        tar.mode(tar::HeaderMode::Deterministic);
        for entry in candidate.walk().filter(|entry| entry.path != Path::new("executable")) {
            tar.append_path_with_name(view.path().join(&entry.path), &entry.path)?;
        }
        tar.into_inner()?.finish().map(drop)
    };
    write().cannot_at("write", &path)
}
