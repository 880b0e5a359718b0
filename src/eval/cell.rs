//! One cell: a run of loops on a task, and then the score of each loop's candidate.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::agent_config::AgentConfig;
use super::grader::Grader;
use super::prepared_task::{PreparedTask, TaskMachine};
use super::record::{Cell, CellFailure, CellResult, Graded, Processes};
use super::results::{Results, write};
use super::snapshots;
use super::task::{Task, write_submission};
use crate::audit::PublicKey;
use crate::error::Context;
use crate::hoh::config::Spec;
use crate::hoh::machine::{Machine, Machines};
use crate::hoh::record::Stop;
use crate::hoh::{self, Config, LoopDriver, Run};
use crate::policy::{Policy, Version};
use crate::store::{CandidateId, Store};
use crate::{Error, Result};

/// What a matrix tells whoever watches it.
pub(crate) enum MatrixNotice<'a> {
    Finished(&'a CellResult),
    Failed(&'a CellFailure),
    Retrying(&'a Cell, &'a Error),
    /// One printable line.
    Warning(&'a str),
}

pub(super) struct CellRunner<'a> {
    pub store: &'a Store,
    pub results: &'a Results,
    pub cell: &'a Cell,
    pub task: &'a Task,
    pub agent: &'a AgentConfig,
    /// Hides every task's folder.
    pub hide_tasks: &'a Policy,
    pub keeps_snapshots: bool,
    pub watch: &'a (dyn Fn(MatrixNotice) + Sync),
}

/// What one loop left for the grader.
struct Work<'a> {
    candidate: CandidateId,
    snapshot: Option<&'a String>,
    left_processes: bool,
    live: Option<Machine>,
}

impl CellRunner<'_> {
    pub(super) fn run(&self) -> Result<CellResult> {
        let prepared =
            PreparedTask::new(self.store, self.task, &self.agent.config.developer.policy)?;
        // The grader runs the Developer's code, which must not find the solution there either.
        let mut granted = self.agent.grader.clone().merge(self.hide_tasks.clone());
        granted.image = granted.image.or(self.agent.config.tester.policy.image.clone());
        let grader = prepared.grader(granted)?;
        let config = self.config(&prepared)?;
        let run = self.develop(&prepared, &config)?;

        let state = &run.state;
        let mut finished = CellResult {
            version: Version,
            cell: self.cell.clone(),
            run: run.name.clone(),
            rewards: Vec::new(),
            loops: Vec::new(),
            usage: state.usage,
            seconds: state.elapsed.as_secs_f64(),
            stop: state.stop.as_ref().map(Stop::to_string).unwrap_or_default(),
        };
        for (each, round) in state.results() {
            let Some(candidate) = round.candidate() else { continue };
            let judged = round.decision.as_ref().filter(|_| round.judgement.is_some());
            let accepted = judged.map(|decision| decision.accepted);
            let snapshot = round.snapshot();
            let machines = config.machines.as_ref().zip(snapshot);
            let work = Work {
                candidate,
                snapshot,
                left_processes: round.developer_call.as_ref().is_some_and(|it| it.left_processes),
                live: machines
                    .and_then(|(machines, digest)| machines.take_live(each.index, digest)),
            };
            let graded = self.grade(grader.as_ref(), work, &mut finished)?;
            finished.loops.push(Graded { accepted, tokens: each.usage.total(), ..graded });
            if let Some(closing) = &each.closing {
                self.copy(&run.dir.join(&closing.receipt), &format!("loop-{}.json", each.index))?;
            }
        }
        if finished.loops.is_empty() {
            // The budget ran out before the first candidate. Leaving the cell out would flatter
            // the mode that spends most.
            let candidate = state.start.initial;
            let snapshot = state.start.snapshot.as_ref();
            let work = Work { candidate, snapshot, left_processes: false, live: None };
            let graded = self.grade(grader.as_ref(), work, &mut finished)?;
            finished.loops.push(Graded { tokens: state.usage.total(), ..graded });
        }
        self.keep("key.pem", PublicKey::of(self.store.path())?.pem().as_bytes())?;
        if self.keeps_snapshots {
            snapshots::keep_candidates(self.store, &run)?;
        }
        Ok(finished)
    }

    /// Starts the cell's run, or takes it up, and sees it to its end.
    fn develop(&self, prepared: &PreparedTask, config: &Config) -> Result<Run> {
        let marker = self.results.work(self.cell).join("run");
        let driver = match fs::read_to_string(&marker) {
            Ok(name) => {
                let run = LoopDriver::resumable(self.store.path(), config, Some(&name))?;
                if run.state.stop.as_ref().is_some_and(|stop| !matches!(stop, Stop::Failed(_))) {
                    return Ok(run);
                }
                LoopDriver::resume(self.store, config, Some(&name), None)?
            }
            Err(_) => {
                prepared.lay_out(&config.workspace)?;
                let driver = LoopDriver::start(self.store, config, None)?;
                write(&marker, driver.run().name.as_bytes())?;
                driver
            }
        };
        driver.drive(&|notice| {
            if let hoh::Notice::Warning(line) = notice {
                (self.watch)(MatrixNotice::Warning(line));
            }
        })
    }

    fn config(&self, prepared: &PreparedTask) -> Result<Config> {
        let work = self.results.work(self.cell);
        let mut config = self.agent.config.clone().with_policy(self.hide_tasks);
        config.spec = Spec::Text(self.task.instruction.clone());
        config.workspace = work.join("workspace");
        config.settings.mode = self.cell.mode;
        for role in [&mut config.planner, &mut config.developer, &mut config.tester] {
            role.policy = prepared.policy(std::mem::take(&mut role.policy))?;
            // The Developer could have put a program of that name into the machine.
            role.agent.prefers_host_cli = prepared.machine.is_some();
        }
        if let Some(TaskMachine { image, user }) = &prepared.machine {
            fs::create_dir_all(&work).cannot_at("create", &work)?;
            let machines =
                Machines::new(self.store, image, prepared.workdir.clone(), user.clone(), work)?;
            config.machines = Some(Arc::new(machines));
        }
        Ok(config)
    }

    /// Grades the next loop's candidate, and adds its reward to `finished`.
    fn grade(
        &self,
        grader: Option<&Grader>,
        work: Work,
        finished: &mut CellResult,
    ) -> Result<Graded> {
        let candidate = self.store.candidate(work.candidate.to_string())?;
        let mut processes = None;
        let index = finished.loops.len() + 1;
        let (file, metrics) = match grader {
            Some(grader) => {
                let snapshot = work.snapshot.map(String::as_str);
                let score = grader.grade(&candidate, snapshot, work.live, &finished.run)?;
                if work.left_processes && grader.machine.is_some() {
                    processes = Some(if score.is_live { Processes::Live } else { Processes::Lost });
                }
                finished.rewards.push(score.reward.reward);
                self.copy(&score.output, &format!("score-{index}.log"))?;
                (self.copy(&score.receipt, &format!("score-{index}.json"))?, score.reward.metrics)
            }
            None => {
                let Cell { task, agent, mode, repeat, .. } = self.cell;
                let folder = format!("submissions/{agent}-{mode}-{repeat}/loop-{index}/{task}");
                write_submission(&candidate, &self.results.dir().join(&folder))?;
                (folder + "/submission.tar.gz", Default::default())
            }
        };
        Ok(Graded {
            candidate: work.candidate,
            snapshot: work.snapshot.cloned(),
            processes,
            accepted: None,
            tokens: 0,
            metrics,
            file,
        })
    }

    fn copy(&self, from: &Path, name: &str) -> Result<String> {
        self.keep(name, &fs::read(from).cannot_at("read", from)?)
    }

    /// Writes a file of the cell's, and gives its path from the results folder.
    fn keep(&self, name: &str, bytes: &[u8]) -> Result<String> {
        let path = format!("{}/{name}", Results::cell_folder(self.cell));
        write(&self.results.dir().join(&path), bytes).map(|()| path)
    }
}
