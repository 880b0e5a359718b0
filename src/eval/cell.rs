//! One cell: a run of loops on a task, and then the score of each loop's candidate.

use std::fs;
use std::path::Path;

use super::entrant::Entrant;
use super::grader::Grader;
use super::record::{Cell, Failed, Finished, Graded};
use super::results::{Results, write};
use super::stage::Stage;
use super::task::{Task, write_submission};
use crate::audit::PublicKey;
use crate::error::Context;
use crate::hoh::config::Spec;
use crate::hoh::record::Stop;
use crate::hoh::{self, Config, Driver, Run};
use crate::policy::{Policy, Version};
use crate::store::{CandidateId, Store};
use crate::{Error, Result};

/// What a matrix tells whoever watches it.
pub(crate) enum Notice<'a> {
    Finished(&'a Finished),
    Failed(&'a Failed),
    Retrying(&'a Cell, &'a Error),
    /// One printable line.
    Warning(&'a str),
}

pub(super) struct Job<'a> {
    pub store: &'a Store,
    pub results: &'a Results,
    pub cell: &'a Cell,
    pub task: &'a Task,
    pub entrant: &'a Entrant,
    /// Hides every task's folder.
    pub unseen: &'a Policy,
    pub watch: &'a (dyn Fn(Notice) + Sync),
}

impl Job<'_> {
    pub(super) fn run(&self) -> Result<Finished> {
        let stage = Stage::new(self.store, self.task)?;
        // The grader runs the Developer's code, which must not find the solution there either.
        let mut granted = self.entrant.grader.clone().merge(self.unseen.clone());
        granted.image = granted.image.or(self.entrant.config.tester.policy.image.clone());
        let grader = stage.grader(granted)?;
        let run = self.develop(&stage)?;

        let state = &run.state;
        let mut finished = Finished {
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
            let judged = round.verdict.as_ref().filter(|_| round.judgement.is_some());
            let accepted = judged.map(|verdict| verdict.accepted);
            let graded = self.grade(grader.as_ref(), candidate, &mut finished)?;
            finished.loops.push(Graded { accepted, tokens: each.usage.total(), ..graded });
            if let Some(closing) = &each.closing {
                self.copy(&run.dir.join(&closing.receipt), &format!("loop-{}.json", each.index))?;
            }
        }
        if finished.loops.is_empty() {
            // The budget ran out before the first candidate. Leaving the cell out would flatter
            // the mode that spends most.
            let graded = self.grade(grader.as_ref(), state.start.initial, &mut finished)?;
            finished.loops.push(Graded { tokens: state.usage.total(), ..graded });
        }
        self.keep("key.pem", PublicKey::of(self.store.path())?.pem().as_bytes())?;
        Ok(finished)
    }

    /// Starts the cell's run, or takes it up, and sees it to its end.
    fn develop(&self, stage: &Stage) -> Result<Run> {
        let work = self.results.work(self.cell);
        let config = self.config(stage, &work.join("workspace"))?;
        let marker = work.join("run");
        let driver = match fs::read_to_string(&marker) {
            Ok(name) => {
                let run = Driver::resumable(self.store.path(), &config, Some(&name))?;
                if run.state.stop.as_ref().is_some_and(|stop| !matches!(stop, Stop::Failed(_))) {
                    return Ok(run);
                }
                Driver::resume(self.store, &config, Some(&name), None)?
            }
            Err(_) => {
                stage.lay_out(&config.workspace)?;
                let driver = Driver::start(self.store, &config, None)?;
                write(&marker, driver.run().name.as_bytes())?;
                driver
            }
        };
        driver.drive(&|notice| {
            if let hoh::Notice::Warning(line) = notice {
                (self.watch)(Notice::Warning(line));
            }
        })
    }

    fn config(&self, stage: &Stage, workspace: &Path) -> Result<Config> {
        let mut config = self.entrant.config.clone().with_policy(self.unseen);
        config.spec = Spec::Text(self.task.instruction.clone());
        config.workspace = workspace.into();
        config.settings.mode = self.cell.mode;
        for cast in [&mut config.planner, &mut config.developer, &mut config.tester] {
            cast.policy = stage.policy(std::mem::take(&mut cast.policy))?;
        }
        Ok(config)
    }

    /// Grades the next loop's candidate, and adds its reward to `finished`.
    fn grade(
        &self,
        grader: Option<&Grader>,
        id: CandidateId,
        finished: &mut Finished,
    ) -> Result<Graded> {
        let candidate = self.store.candidate(id.to_string())?;
        let index = finished.loops.len() + 1;
        let (file, metrics) = match grader {
            Some(grader) => {
                let score = grader.grade(&candidate, Some(&finished.run))?;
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
        Ok(Graded { candidate: id, accepted: None, tokens: 0, metrics, file })
    }

    fn copy(&self, from: &Path, name: &str) -> Result<String> {
        self.keep(name, &fs::read(from).cannot_at("read", from)?)
    }

    /// Writes a file of the cell's, and gives its path from the results folder.
    fn keep(&self, name: &str, bytes: &[u8]) -> Result<String> {
        let path = format!("{}/{name}", Results::place(self.cell));
        write(&self.results.dir().join(&path), bytes).map(|()| path)
    }
}
