//! Which cells there are, and running them side by side.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::agent_config::AgentConfig;
use super::cell::{CellRunner, MatrixNotice};
use super::prepared_task::guards_project;
use super::record::{Cell, CellFailure};
use super::results::{OpenMode, Results};
use super::snapshots;
use super::task::{Task, Tasks};
use crate::audit::digest;
use crate::error::Context;
use crate::hoh::config::ConfigWarning;
use crate::hoh::settings::{Mode, Settings};
use crate::policy::host::ResolvedPath;
use crate::policy::{Policy, Role, Version};
use crate::sandbox::Sandbox;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, ErrorKind, Result, parallel};

const MOST_CELLS: usize = 1_000_000;

pub(crate) struct Matrix {
    pub tasks: Tasks,
    pub agents: Vec<AgentConfig>,
    pub modes: Vec<Mode>,
    pub repeats: u32,
    /// Whether the snapshots of a finished cell's candidates stay in the store.
    pub keeps_snapshots: bool,
}

impl Matrix {
    /// Writes the matrix into a results folder.
    pub(crate) fn create_results(
        &self,
        store: &Store,
        dir: &Path,
        mode: OpenMode,
    ) -> Result<Results> {
        self.check_out_of_sight(store, dir)?;
        Results::create(dir, self.cells()?, mode)
    }

    /// Takes on the rules of release 0.1.0 if that began the matrix in `dir`, so that all its cells
    /// stay comparable. Says whether it did.
    pub(crate) fn follow_rules_of(&mut self, dir: &Path) -> Result<bool> {
        if !self.is_of_first_release(&Results::open(dir)?)? {
            return Ok(false);
        }
        for task in &mut self.tasks.chosen {
            task.carries_workdir_only = true;
        }
        for agent in &mut self.agents {
            agent.config.settings.require_proven = false;
        }
        Ok(true)
    }

    fn is_of_first_release(&self, results: &Results) -> Result<bool> {
        let stored: BTreeSet<&String> = results.cells().iter().map(|cell| &cell.inputs).collect();
        for task in &self.tasks.chosen {
            let files = task.digests()?;
            for agent in &self.agents {
                let settings = &agent.config.settings;
                let unproven = Settings { require_proven: false, ..settings.clone() };
                if stored.contains(&inputs(&files.for_workdir, agent, &unproven))
                    && !stored.contains(&inputs(&files.as_it_runs, agent, settings))
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// A repeat comes last, and a task's cells together, so that an unfinished matrix has pairs.
    fn cells(&self) -> Result<Vec<Cell>> {
        let mut names = BTreeSet::new();
        if let Some(twice) = self.agents.iter().find(|agent| !names.insert(&agent.name)) {
            return Err(Error::invalid(format!("two configurations are named `{}`", twice.name))
                .with_help("a file's name is its agent's name in the results, so rename one"));
        }
        let mut seen = BTreeSet::new();
        let modes: Vec<Mode> =
            self.modes.iter().copied().filter(|mode| seen.insert(*mode)).collect();
        let arms = self.agents.len() * modes.len();
        if self.tasks.chosen.len() * arms * self.repeats as usize > MOST_CELLS {
            return Err(Error::invalid(format!("a matrix has at most {MOST_CELLS} cells")));
        }
        let mut once = Vec::new();
        for task in &self.tasks.chosen {
            let files = task.digests()?.as_it_runs;
            for agent in &self.agents {
                let inputs = inputs(&files, agent, &agent.config.settings);
                once.extend(modes.iter().map(|&mode| Cell {
                    task: task.name.clone(),
                    domain: task.domain.clone(),
                    agent: agent.name.clone(),
                    mode,
                    repeat: 1,
                    inputs: inputs.clone(),
                }));
            }
        }
        let again = |repeat| once.iter().map(move |cell| Cell { repeat, ..cell.clone() });
        Ok((1..=self.repeats).flat_map(again).collect())
    }

    /// The folder holds scores and other cells' work. It cannot be hidden, because it holds each
    /// role's own workspace too.
    fn check_out_of_sight(&self, store: &Store, dir: &Path) -> Result<()> {
        let dir = ResolvedPath::of(dir).cannot_at("find", dir)?.real;
        let mut all = Policy::new();
        for AgentConfig { config, .. } in &self.agents {
            for role in [&config.planner, &config.developer, &config.tester] {
                let grants = role.policy.ro.iter().chain(&role.policy.rw);
                // On a cluster, a grant may exist only on the workers.
                for path in grants.filter(|path| path.exists()) {
                    all = all.ro(path);
                }
            }
        }
        let sandbox = Sandbox::new(Role::Planner, "/workspace").without_project();
        let view = sandbox.store(store).policy(all).blueprint()?;
        let above = view.mounts.views_of(&dir).pop().map(|inside| view.mounts.supplying(&inside));
        let shown = above.or_else(|| view.mounts.showing_within(&dir).next());
        match shown.and_then(|mount| mount.shows.as_ref()) {
            None => Ok(()),
            Some(shown) => Err(Error::refused(format!(
                "the roles see {}, so they could read the scores in {}",
                printable(shown),
                printable(&dir)
            ))
            .with_help("name a folder elsewhere with `--out`, or grant less")),
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let of_tasks = self.tasks.chosen.iter().flat_map(|task| task.warnings.clone());
        let of_agents = self.agents.iter().flat_map(|agent| agent.config.warnings());
        // Without checks the Tester alone decides, and that is what is measured here.
        let of_agents = of_agents.filter(|warning| *warning != ConfigWarning::NoChecks);
        let all = of_tasks.chain(of_agents.map(|warning| warning.to_string()));
        let mut all: BTreeSet<String> = all.collect();
        let is_guarded = |agent: &&AgentConfig| guards_project(&agent.config.developer.policy);
        if self.tasks.chosen.iter().any(Task::can_be_machine) {
            all.extend(self.agents.iter().filter(is_guarded).map(|agent| {
                format!(
                    "{} has `protect` or `hide` in the project, so only its workdir is carried \
                     and graded, and not the whole machine",
                    printable(&agent.name)
                )
            }));
        }
        all.into_iter().collect()
    }

    /// Runs cells, `jobs` at a time. A cell that fails is recorded, and the others go on.
    pub(crate) fn run(
        &self,
        store: &Store,
        results: &Results,
        cells: &[&Cell],
        jobs: usize,
        retries: u32,
        watch: &(dyn Fn(MatrixNotice) + Sync),
    ) -> Result<()> {
        let task_dirs: Vec<PathBuf> =
            self.tasks.task_dirs.iter().flat_map(|dir| dir.canonicalize()).collect();
        let hide_tasks = Policy::hiding(&task_dirs);
        parallel::map_with_threads(jobs, cells, |cell| {
            let task = self.tasks.chosen.iter().find(|task| task.name == cell.task);
            let task = task.expect("the cell is of this matrix");
            let agent = self.agents.iter().find(|agent| agent.name == cell.agent);
            let agent = agent.expect("the cell is of this matrix");
            let runner = CellRunner {
                store,
                results,
                cell,
                task,
                agent,
                hide_tasks: &hide_tasks,
                keeps_snapshots: self.keeps_snapshots,
                watch,
            };
            run_with_retries(&runner, retries)
        })?;
        Ok(())
    }
}

/// For [`Cell::inputs`]. `files` is the task's digest.
fn inputs(files: &str, agent: &AgentConfig, settings: &Settings) -> String {
    let mut settings = serde_json::json!(settings);
    if let Some(keys) = settings.as_object_mut() {
        // Release 0.1.0 asked for no proof, and had no such key.
        keys.retain(|key, value| key != "require_proven" || *value == true);
    }
    digest(serde_json::json!([files, agent.text, settings]).to_string())
}

/// Leaves a result or a failure. Each new attempt resumes the cell's run.
fn run_with_retries(runner: &CellRunner, retries: u32) -> Result<()> {
    let mut attempts = 0;
    let error = loop {
        match runner.run() {
            Ok(finished) => {
                runner.results.keep(&finished)?;
                snapshots::discard_those_of(runner.store, &finished.run);
                (runner.watch)(MatrixNotice::Finished(&finished));
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::Failed && attempts < retries => {
                (runner.watch)(MatrixNotice::Retrying(runner.cell, &error));
                std::thread::sleep(Duration::from_millis(250 << (2 * attempts.min(4))));
                attempts += 1;
            }
            Err(error) => break error,
        }
    };
    let cell = runner.cell.clone();
    let transient = error.kind() == ErrorKind::Failed;
    let failed = CellFailure { version: Version, cell, error: error.to_string(), transient };
    runner.results.keep_failure(&failed)?;
    (runner.watch)(MatrixNotice::Failed(&failed));
    Ok(())
}
