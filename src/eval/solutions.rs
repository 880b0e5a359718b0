//! `--solutions`: whether a task's grader tells its reference solution from no work at all.

use std::fmt;

use serde::Serialize;

use super::grader::{Grader, Subject, freeze_whole, script_command, script_in_machine};
use super::prepared_task::{PreparedTask, TaskMachine};
use super::snapshots;
use super::task::Task;
use super::trace::{Record, Trace};
use crate::audit::{Journal, Log};
use crate::error::Context;
use crate::hoh::machine::Machine;
use crate::policy::{Access, Policy, Role, RunSpec};
use crate::sandbox::{Invocation, Report, Sandbox};
use crate::store::{Candidate, Store};
use crate::text::{printable, printable_lines};
use crate::{Error, Result};

const SCRIPT: &str = "/solution/solve.sh";

#[derive(Default, Serialize)]
pub(crate) struct SolutionCheck {
    pub task: String,
    /// `None` where there is no score.
    pub untouched: Option<f64>,
    pub solved: Option<f64>,
    /// Present unless the solution passes and the untouched task does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<Why>,
}

#[derive(Default, Serialize)]
pub(crate) struct Why {
    errors: Vec<String>,
    solution: Option<Trace>,
    grader: Option<Trace>,
    /// The grader's run on the untouched task, if that is at fault.
    untouched: Option<Trace>,
}

struct Checker<'a> {
    store: &'a Store,
    prepared: PreparedTask<'a>,
    grader: Grader,
    solution: Candidate,
    policy: Policy,
    pass_at: f64,
    check: &'a mut SolutionCheck,
    why: &'a mut Why,
}

/// Grades the task untouched, runs `solution/solve.sh` as the Developer, and grades again.
pub(crate) fn check_solution(
    store: &Store,
    task: &Task,
    roles: Policy,
    grader: Policy,
    pass_at: f64,
) -> SolutionCheck {
    let mut check = SolutionCheck { task: task.name.clone(), ..SolutionCheck::default() };
    let mut why = Why::default();
    let run = || {
        let solution = task.dir.join("solution");
        let lacking = || Error::invalid("it has no solution/solve.sh");
        solution.join("solve.sh").exists().then_some(()).ok_or_else(lacking)?;
        let prepared = PreparedTask::new(store, task, &roles)?;
        let mut policy = task.solution.over(prepared.policy(roles)?)?;
        policy.build = None;
        policy.overlay = None;
        // Harbor's oracle sets it.
        policy.env.0.entry("DEBIAN_FRONTEND".into()).or_insert(Some("noninteractive".into()));
        let checker = Checker {
            store,
            grader: prepared.grader(grader)?.ok_or_else(lacking)?,
            solution: freeze_whole(store, &solution)?,
            prepared,
            policy,
            pass_at,
            check: &mut check,
            why: &mut why,
        };
        match checker.prepared.machine.clone() {
            Some(machine) => checker.on_machine(&machine),
            None => checker.on_workspace(),
        }
    };
    if let Err(error) = run() {
        why.errors.push(error.to_string());
    }
    let is_sound = check.untouched.is_some_and(|reward| reward < pass_at)
        && check.solved.is_some_and(|reward| reward >= pass_at);
    SolutionCheck { why: (!is_sound).then_some(why), ..check }
}

impl Checker<'_> {
    /// As Harbor's oracle: the tests run in the solution's own machine, whatever it exited with.
    fn on_machine(mut self, first: &TaskMachine) -> Result<()> {
        let digest = &first.image.details.digest;
        self.grade_untouched(Subject::Snapshot(digest))?;
        let policy = self.policy.clone().image(digest);
        let timeout = policy.timeout.map(Into::into);
        let spec = RunSpec { policy, ..RunSpec::new(Role::Developer, "") };
        let machine = self.solve(|checker, log| {
            let invocation = Invocation { log: Some(log.clone()), ..Invocation::new(spec) };
            let (mut machine, _) = Machine::start(checker.store, invocation)?;
            machine.install(&checker.solution, "solution", "solve.sh")?;
            let report = machine.run(script_in_machine(SCRIPT), timeout, Some(log))?;
            Ok((report, machine))
        })?;
        if self.grader.can_run_in(&machine) {
            return self.grade_solved(Subject::Live(Box::new(machine)));
        }
        if self.grader.machine.is_some() && machine.has_processes()? {
            self.why.errors.push(
                "the solution left processes, which the grader did not meet: its grants differ"
                    .into(),
            );
        }
        let snapshot = machine.snapshot()?;
        drop(machine);
        let solved = snapshot.details.digest.clone();
        let graded = self.grade_solved(Subject::Snapshot(&solved));
        drop(snapshot);
        snapshots::discard(self.store, [&solved]);
        graded
    }

    fn on_workspace(mut self) -> Result<()> {
        let temp = tempfile::tempdir().cannot("create a temporary folder")?;
        let workspace = temp.path().join("workspace");
        let copy = temp.path().join("solution");
        let selection = self.policy.selection()?;
        let store = self.store;
        let freeze = || store.freeze_selected(&workspace, &selection).map(|it| it.candidate);
        self.prepared.lay_out(&workspace)?;
        self.grade_untouched(Subject::Tree(&freeze()?))?;
        self.solution.checkout(&copy)?;
        self.solve(|checker, log| {
            let sandbox = Sandbox::new(Role::Developer, &workspace)
                .store(store)
                .policy(checker.policy.clone())
                .mount(&copy, "/solution", Access::Write)
                .log(log);
            Ok((sandbox.command(script_command(SCRIPT)).run()?, ()))
        })?;
        self.grade_solved(Subject::Tree(&freeze()?))
    }

    /// Makes the solution's run a run in the store, which keeps its output.
    fn solve<T>(&mut self, run: impl FnOnce(&Self, Log) -> Result<(Report, T)>) -> Result<T> {
        let mut journal = Journal::create(self.store.path(), "solve")?;
        journal.append(&Record::Started { command: &[SCRIPT] })?;
        let (report, left) = run(self, journal.log())?;
        let trace = Trace::keep(&journal, &report)?;
        journal.append_with(&Record::Ended { report: report.clone().into() }, [&trace.log])?;
        journal.finish()?;
        self.why.solution = Some(trace);
        Ok(left)
    }

    fn grade_untouched(&mut self, subject: Subject) -> Result<()> {
        let (reward, trace) = self.grader.try_out(subject)?;
        self.check.untouched = self.note(reward, "untouched");
        if self.check.untouched.is_none_or(|reward| reward >= self.pass_at) {
            self.why.untouched = Some(trace);
        }
        Ok(())
    }

    fn grade_solved(&mut self, subject: Subject) -> Result<()> {
        let (reward, trace) = self.grader.try_out(subject)?;
        self.check.solved = self.note(reward, "solved");
        self.why.grader = Some(trace);
        Ok(())
    }

    fn note(&mut self, reward: Result<f64>, state: &str) -> Option<f64> {
        let complain = |error: &Error| format!("{state}: {}", error.message());
        reward.inspect_err(|error| self.why.errors.push(complain(error))).ok()
    }
}

/// Says why the check failed, or nothing.
impl fmt::Display for SolutionCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(why) = &self.why else { return Ok(()) };
        write!(f, "{}:", printable(&self.task))?;
        for error in &why.errors {
            write!(f, "\n  {}", printable_lines(error).replace('\n', "\n    "))?;
        }
        for (who, trace) in [
            ("on the untouched task, the grader", &why.untouched),
            ("the solution", &why.solution),
            ("then the grader", &why.grader),
        ] {
            trace.iter().try_for_each(|trace| write!(f, "\n  {who} {trace}"))?;
        }
        Ok(())
    }
}
