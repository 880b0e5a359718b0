//! Which cells there are, and running them side by side.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cell::{Job, Notice};
use super::entrant::Entrant;
use super::hidden::concealing;
use super::record::{Cell, Failed};
use super::results::{OpenMode, Results};
use super::task::Tasks;
use crate::audit::digest;
use crate::error::Context;
use crate::hoh::config::ConfigWarning;
use crate::hoh::settings::Mode;
use crate::policy::host::ResolvedPath;
use crate::policy::{Policy, Role, Version};
use crate::sandbox::Sandbox;
use crate::store::Store;
use crate::text::printable;
use crate::{Error, ErrorKind, Result, parallel};

const MOST_CELLS: usize = 1_000_000;

pub(crate) struct Matrix {
    pub tasks: Tasks,
    pub entrants: Vec<Entrant>,
    pub modes: Vec<Mode>,
    pub repeats: u32,
}

impl Matrix {
    /// Writes the matrix into a results folder.
    pub(crate) fn create_results(
        &self,
        store: &Store,
        dir: &Path,
        mode: OpenMode,
    ) -> Result<Results> {
        self.check_unseen(store, dir)?;
        Results::create(dir, self.cells()?, mode)
    }

    /// A repeat comes last, and a task's cells together, so that an unfinished matrix has pairs.
    fn cells(&self) -> Result<Vec<Cell>> {
        let mut names = BTreeSet::new();
        if let Some(twice) = self.entrants.iter().find(|entrant| !names.insert(&entrant.name)) {
            return Err(Error::invalid(format!("two configurations are named `{}`", twice.name))
                .with_help("a file's name is its agent's name in the results, so rename one"));
        }
        let mut seen = BTreeSet::new();
        let modes: Vec<Mode> =
            self.modes.iter().copied().filter(|mode| seen.insert(*mode)).collect();
        let arms = self.entrants.len() * modes.len();
        if self.tasks.chosen.len() * arms * self.repeats as usize > MOST_CELLS {
            return Err(Error::invalid(format!("a matrix has at most {MOST_CELLS} cells")));
        }
        let mut once = Vec::new();
        for task in &self.tasks.chosen {
            let files = task.digest()?;
            for Entrant { name, text, config, .. } in &self.entrants {
                let inputs = digest(serde_json::json!([files, text, config.settings]).to_string());
                once.extend(modes.iter().map(|&mode| Cell {
                    task: task.name.clone(),
                    domain: task.domain.clone(),
                    agent: name.clone(),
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
    fn check_unseen(&self, store: &Store, dir: &Path) -> Result<()> {
        let dir = ResolvedPath::of(dir).cannot_at("find", dir)?.real;
        let configs = self.entrants.iter().map(|entrant| &entrant.config);
        let casts = configs.flat_map(|config| [&config.planner, &config.developer, &config.tester]);
        let grants = casts.flat_map(|cast| cast.policy.ro.iter().chain(&cast.policy.rw));
        // On a cluster, a grant may exist only on the workers.
        let mut all = Policy::new();
        for path in grants.filter(|path| path.exists()) {
            all = all.ro(path);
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
        let of_agents = self.entrants.iter().flat_map(|entrant| entrant.config.warnings());
        // Without checks the Tester alone decides, and that is what is measured here.
        let of_agents = of_agents.filter(|warning| *warning != ConfigWarning::NoChecks);
        let all = of_tasks.chain(of_agents.map(|warning| warning.to_string()));
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Runs cells, `jobs` at a time. A cell that fails is recorded, and the others go on.
    pub(crate) fn run(
        &self,
        store: &Store,
        results: &Results,
        cells: &[&Cell],
        jobs: usize,
        retries: u32,
        watch: &(dyn Fn(Notice) + Sync),
    ) -> Result<()> {
        let secrets: Vec<PathBuf> =
            self.tasks.secrets.iter().flat_map(|dir| dir.canonicalize()).collect();
        let unseen = concealing(&secrets);
        parallel::map_with_threads(jobs, cells, |cell| {
            let task = self.tasks.chosen.iter().find(|task| task.name == cell.task);
            let task = task.expect("the cell is of this matrix");
            let entrant = self.entrants.iter().find(|entrant| entrant.name == cell.agent);
            let entrant = entrant.expect("the cell is of this matrix");
            settle(&Job { store, results, cell, task, entrant, unseen: &unseen, watch }, retries)
        })?;
        Ok(())
    }
}

/// Leaves a result or a failure. Each new attempt resumes the cell's run.
fn settle(job: &Job, retries: u32) -> Result<()> {
    let mut attempts = 0;
    let error = loop {
        match job.run() {
            Ok(finished) => {
                job.results.keep(&finished)?;
                (job.watch)(Notice::Finished(&finished));
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::Failed && attempts < retries => {
                (job.watch)(Notice::Retrying(job.cell, &error));
                std::thread::sleep(Duration::from_millis(250 << (2 * attempts.min(4))));
                attempts += 1;
            }
            Err(error) => break error,
        }
    };
    let cell = job.cell.clone();
    let transient = error.kind() == ErrorKind::Failed;
    let failed = Failed { version: Version, cell, error: error.to_string(), transient };
    job.results.keep_failure(&failed)?;
    (job.watch)(Notice::Failed(&failed));
    Ok(())
}
