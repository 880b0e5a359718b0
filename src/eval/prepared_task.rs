//! A task made ready to run: its images, its first workspace and its grader.

use std::fs;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::grader::{Grader, MachineGrading, check_workdir, freeze_whole};
use super::task::{Phase, Task};
use crate::Result;
use crate::error::Context;
use crate::hoh::machine::copy_out;
use crate::image::{self, Image};
use crate::policy::Policy;
use crate::store::{Candidate, Entry, Kind, Store, remove_tree};

const USUAL_WORKDIR: &str = "/app";

pub(super) struct PreparedTask<'a> {
    store: &'a Store,
    task: &'a Task,
    image: Option<Image>,
    /// The grader's, if it has a sandbox of its own.
    grader_image: Option<Image>,
    pub workdir: PathBuf,
    /// Present if the whole machine is carried from call to call, and not the workdir alone.
    pub machine: Option<TaskMachine>,
}

#[derive(Clone)]
pub(super) struct TaskMachine {
    /// The task's image, with its files, its workdir and its user.
    pub image: Arc<Image>,
    /// The agent's, unless that is root.
    pub user: Option<String>,
}

impl<'a> PreparedTask<'a> {
    /// Builds or fetches its images. `developer` is the user's policy for that role.
    pub(super) fn new(store: &'a Store, task: &'a Task, developer: &Policy) -> Result<Self> {
        let open = |phase: &Phase| match &phase.dockerfile {
            Some(dockerfile) => dockerfile.build(store, developer).map(Some),
            None => phase.policy.image.as_ref().map(|name| image::open(store, name)).transpose(),
        };
        let image = open(&task.development)?;
        let grader_image = task.grading.as_ref().map(open).transpose()?.flatten();
        let of_image = image.as_ref().and_then(|image| image.details.working_dir.as_deref());
        let workdir = match &task.workdir {
            Some(workdir) => workdir.clone(),
            None => {
                check_workdir(of_image.filter(|dir| *dir != "/").unwrap_or(USUAL_WORKDIR).as_ref())?
            }
        };
        let mut prepared = Self { store, task, image, grader_image, workdir, machine: None };
        if task.can_be_machine() && !guards_project(developer) {
            prepared.machine = prepared.image.as_ref().map(|it| prepared.first(it)).transpose()?;
        }
        Ok(prepared)
    }

    fn first(&self, image: &Image) -> Result<TaskMachine> {
        let mut config = image.config();
        config.set_working_dir(Some(self.workdir.to_string_lossy().into()));
        if let Some(user) = &self.task.development.user {
            config.set_user(Some(user.clone()));
        }
        let user = Some(user_of(&config)).filter(|user| !is_root(user));
        let files = self.task.files.as_ref().map(|dir| self.layer_of(dir));
        let mut files = files.transpose()?;
        let layer = files.as_mut().map(|file| file as &mut dyn io::Read);
        let image = image::derive(self.store, Some(image), layer, config)?;
        Ok(TaskMachine { image: Arc::new(image), user })
    }

    /// A layer that puts the files of `dir` in the workdir. It is the same for the same files.
    fn layer_of(&self, dir: &Path) -> Result<fs::File> {
        let tree = freeze_whole(self.store, dir)?;
        let view = tree.checked_view()?.0;
        let inside: PathBuf = self.workdir.iter().skip(1).collect();
        let pack = || -> io::Result<fs::File> {
            let mut tar = tar::Builder::new(tempfile::tempfile()?);
            tar.follow_symlinks(false);
            tar.sparse(false);
            tar.mode(tar::HeaderMode::Deterministic);
            // A directory that has entries is made for them, and else keeps the image's owner.
            let is_needed =
                |it: &&Entry| it.kind != Kind::Folder || tree.entries_in(&it.path).next().is_none();
            for entry in without_history(&tree).filter(is_needed) {
                tar.append_path_with_name(view.path().join(&entry.path), inside.join(&entry.path))?;
            }
            let mut file = tar.into_inner()?;
            file.rewind().map(|()| file)
        };
        pack().cannot_at("pack", dir)
    }

    /// A role's policy for this task.
    pub(super) fn policy(&self, user: Policy) -> Result<Policy> {
        let mut policy = self.task.development.over(user)?;
        policy.workdir = Some(self.workdir.clone());
        let image = self.machine.as_ref().map(|machine| &*machine.image).or(self.image.as_ref());
        // A name could come to mean another image in the middle of a run.
        policy.image = image.map(|image| image.details.digest.clone()).or(policy.image);
        if self.machine.is_some() {
            policy.writable_root = Some(true);
        }
        Ok(policy)
    }

    pub(super) fn grader(&self, user: Policy) -> Result<Option<Grader>> {
        let Some(grading) = &self.task.grading else { return Ok(None) };
        let tests = freeze_whole(self.store, &self.task.dir.join("tests"))?;
        let mut policy = grading.over(user)?;
        let image = self.grader_image.as_ref();
        policy.image = image.map(|image| image.details.digest.clone()).or(policy.image);
        let shared = image.filter(|_| self.machine.is_some() && !self.task.is_graded_apart);
        let machine = shared.map(|image| MachineGrading {
            user: grading.user.clone().unwrap_or_else(|| user_of(&image.config())),
            env: image.details.env.clone(),
        });
        Ok(Some(Grader { tests, workdir: self.workdir.clone(), at: None, policy, machine }))
    }

    /// Makes the first workspace anew. Unless it is a machine's, it has no git history.
    pub(super) fn lay_out(&self, workspace: &Path) -> Result<()> {
        remove_tree(workspace)?;
        fs::create_dir_all(workspace).cannot_at("create", workspace)?;
        if let Some(machine) = &self.machine {
            return copy_out(&machine.image, &self.workdir, workspace);
        }
        let temp = self.store.temp_dir()?;
        let mut sources = Vec::new();
        if let Some(image) = &self.image {
            copy_out(image, &self.workdir, temp.path())?;
            sources.push(temp.path());
        }
        for source in sources.into_iter().chain(self.task.files.as_deref()) {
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
}

/// Such guards are mounts over a workspace of the host's, which a machine does not have.
pub(super) fn guards_project(developer: &Policy) -> bool {
    !developer.protect.is_empty() || developer.hide.iter().any(|path| path.is_relative())
}

/// The task's own history could hold its solution.
fn without_history(tree: &Candidate) -> impl Iterator<Item = &Entry> {
    tree.walk().filter(|entry| !entry.path.iter().any(|part| part == ".git"))
}

fn user_of(config: &image::Config) -> String {
    config.user().as_deref().filter(|user| !user.is_empty()).unwrap_or("0").into()
}

pub(super) fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("root" | "0"))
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
