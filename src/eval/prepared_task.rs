//! A task made ready to run: its images, its first workspace and its grader.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::grader::{Grader, check_workdir, freeze_whole, script_command};
use super::task::Task;
use crate::error::Context;
use crate::image::{self, Image};
use crate::policy::{Access, Policy, Role};
use crate::sandbox::Sandbox;
use crate::store::{Store, remove_tree};
use crate::text::printable;
use crate::{Error, Result};

const USUAL_WORKDIR: &str = "/app";

pub(super) struct PreparedTask<'a> {
    store: &'a Store,
    task: &'a Task,
    image: Option<Image>,
    workdir: PathBuf,
}

impl<'a> PreparedTask<'a> {
    pub(super) fn new(store: &'a Store, task: &'a Task) -> Result<Self> {
        let image = task.development.policy.image.as_ref().map(|name| image::open(store, name));
        let image = image.transpose()?;
        let of_image = image.as_ref().and_then(|image| image.details.working_dir.as_deref());
        let workdir = match &task.workdir {
            Some(workdir) => workdir.clone(),
            None => {
                check_workdir(of_image.filter(|dir| *dir != "/").unwrap_or(USUAL_WORKDIR).as_ref())?
            }
        };
        Ok(Self { store, task, image, workdir })
    }

    /// A role's policy for this task.
    pub(super) fn policy(&self, user: Policy) -> Result<Policy> {
        let mut policy = self.task.development.over(user)?;
        policy.workdir = Some(self.workdir.clone());
        if let Some(image) = &self.image {
            // A name could come to mean another image in the middle of a run.
            policy.image = Some(image.details.digest.clone());
        }
        Ok(policy)
    }

    pub(super) fn grader(&self, user: Policy) -> Result<Option<Grader>> {
        let Some(grading) = &self.task.grading else { return Ok(None) };
        let tests = freeze_whole(self.store, &self.task.dir.join("tests"))?;
        let workdir = self.workdir.clone();
        let policy = grading.over(user)?;
        Ok(Some(Grader { tests, workdir, at: None, policy }))
    }

    /// Makes the first workspace anew. It has no git history, which could hold the solution.
    pub(super) fn lay_out(&self, workspace: &Path) -> Result<()> {
        remove_tree(workspace)?;
        fs::create_dir_all(workspace).cannot_at("create", workspace)?;
        for source in self.in_image()?.iter().chain(&self.task.files) {
            let tree = freeze_whole(self.store, source)?;
            let checkout = workspace.with_extension("layer");
            remove_tree(&checkout)?;
            tree.checkout(&checkout)?;
            for entry in tree.walk().filter(|entry| entry.path.ends_with(".git")) {
                remove_tree(checkout.join(&entry.path))?;
            }
            move_over(&checkout, workspace)?;
        }
        Ok(())
    }

    /// The image's own folder at the workdir.
    fn in_image(&self) -> Result<Option<PathBuf>> {
        let Some(image) = &self.image else { return Ok(None) };
        let mut path = image.root.clone();
        for part in self.workdir.iter().skip(1) {
            path.push(part);
            if path.is_symlink() {
                let message =
                    format!("the image has a link on the way to {}", printable(&self.workdir));
                return Err(Error::refused(message).with_help("set `workdir` to where it leads"));
            }
        }
        Ok(path.is_dir().then_some(path))
    }
}

/// Merges folders, and replaces all else. No link is followed.
fn move_over(from: &Path, to: &Path) -> Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    if !is_folder(from) || !is_folder(to) {
        remove_tree(to)?;
        return fs::rename(from, to).cannot_at("create", to);
    }
    for entry in fs::read_dir(from).cannot_at("list", from)? {
        let name = entry.cannot_at("list", from)?.file_name();
        move_over(&from.join(&name), &to.join(&name))?;
    }
    remove_tree(from)
}

/// Whether a task's grader tells its reference solution from no work at all.
#[derive(Serialize)]
pub(crate) struct SolutionCheck {
    pub task: String,
    pub untouched: f64,
    pub solved: f64,
}

/// Grades the first workspace, runs `solution/solve.sh` as the Developer, and grades again.
pub(crate) fn check_solution(
    store: &Store,
    task: &Task,
    roles: Policy,
    grader: Policy,
) -> Result<SolutionCheck> {
    let prepared = PreparedTask::new(store, task)?;
    let solution = task.dir.join("solution");
    let Some(grader) = prepared.grader(grader)?.filter(|_| solution.join("solve.sh").exists())
    else {
        return Err(Error::invalid(format!("the task {} has no solution/solve.sh", task.name)));
    };
    let temp = tempfile::tempdir().cannot("create a temporary folder")?;
    let workspace = temp.path().join("workspace");
    let copy = temp.path().join("solution");
    let mut policy = task.solution.over(prepared.policy(roles)?)?;
    policy.build = None;
    policy.overlay = None;
    let selection = policy.selection()?;
    let reward = || -> Result<f64> {
        let candidate = store.freeze_selected(&workspace, &selection)?.candidate;
        Ok(grader.grade(&candidate, None)?.reward.reward)
    };
    prepared.lay_out(&workspace)?;
    let untouched = reward()?;
    freeze_whole(store, &solution)?.checkout(&copy)?;
    let report = Sandbox::new(Role::Developer, &workspace)
        .store(store)
        .policy(policy)
        .mount(&copy, "/solution", Access::Write)
        .command(script_command("/solution/solve.sh"))
        .run()?;
    if !report.success() {
        let outcome = report.outcome();
        let said = String::from_utf8_lossy(report.stdout());
        let last = said.lines().next_back().unwrap_or_default();
        return Err(Error::failed(format!("the solution of {} {outcome}: {last}", task.name)));
    }
    Ok(SolutionCheck { task: task.name.clone(), untouched, solved: reward()? })
}
