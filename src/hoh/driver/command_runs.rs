//! The commands that Coldroom runs itself, each in a fresh Tester sandbox.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::Mutex;
use std::time::Duration;

use super::context::{LoopDriver, POLICY};
use crate::error::Context;
use crate::harness::{AgentRole, EVIDENCE};
use crate::hoh::command_run::{CommandRun, CommandStatus};
use crate::hoh::excerpt;
use crate::policy::{Access, Policy, Role, RunSpec};
use crate::qa::{PreparedCandidate, Qa};
use crate::sandbox::{Invocation, Report};
use crate::store::Candidate;
use crate::text::printable_lines;
use crate::{Error, Result, parallel};

/// How much of the end of each stream goes into the log, and into a failure's record.
const LOGGED: usize = 64 << 10;
const RECORDED: usize = 1000;

#[derive(Clone, Copy)]
pub(super) struct CommandSpec<'a> {
    /// The check or claim that it is for.
    pub label: &'a str,
    pub run: &'a str,
    /// A frozen evidence folder, in the run's.
    pub evidence: Option<&'a str>,
    pub timeout: Duration,
}

/// The output of one step's commands. The file is made when there is some.
pub(super) struct CommandLog {
    name: String,
    path: PathBuf,
    file: Mutex<Option<File>>,
}

impl CommandLog {
    pub(super) fn note(&self, text: &str) -> Result<()> {
        let mut file = self.file.lock().expect("writing does not panic");
        let file = match &mut *file {
            Some(file) => file,
            none => none.insert(File::create(&self.path).cannot_at("create", &self.path)?),
        };
        // People read this with `cat`.
        write!(file, "{}\n\n", printable_lines(text.trim_end())).cannot_at("write", &self.path)
    }

    fn keep(&self, label: &str, run: &str, report: &Report) -> Result<CommandRun> {
        let output_tail = |limit| {
            let streams = [&report.stdout, &report.stderr].map(|stream| {
                let text = String::from_utf8_lossy(&stream.captured);
                let cut = if stream.cut { "\n[the rest was past the limit on output]" } else { "" };
                excerpt::tail(text.trim_end(), limit) + cut
            });
            streams.join("\n").trim().to_owned()
        };
        let status = CommandStatus::of(report);
        let exit = status.exit_code();
        let duration_ms = report.duration().as_millis() as u64;
        self.note(&format!(
            "== {label}: exit {exit} after {duration_ms} ms\n$ {run}\n{}",
            output_tail(LOGGED)
        ))?;
        let output = if report.success() { String::new() } else { output_tail(RECORDED) };
        Ok(CommandRun { run: run.into(), status, duration_ms, output })
    }

    /// Keeps the blueprint of the step's first command. The others differ only in their timeouts
    /// and in the temporary folders behind their mounts.
    fn keep_policy(&self, report: &Report) -> Result<()> {
        let path = self.path.with_extension(POLICY);
        match File::create_new(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
            file => {
                let json = serde_json::to_vec(&*report.blueprint).cannot_at("write", &path)?;
                file.and_then(|mut file| file.write_all(&json)).cannot_at("write", &path)
            }
        }
    }

    /// What a record should bind.
    pub(super) fn written(self) -> Vec<String> {
        let policy = Path::new(&self.name).with_extension(POLICY).display().to_string();
        let files = [(self.path.with_extension(POLICY), policy), (self.path, self.name)];
        files.into_iter().filter(|(path, _)| path.exists()).map(|(_, name)| name).collect()
    }
}

impl LoopDriver<'_> {
    pub(super) fn command_log(&self, step: &str) -> Result<CommandLog> {
        let name = self.fresh(step, ".log")?;
        Ok(CommandLog { path: self.run.dir.join(&name), name, file: Mutex::new(None) })
    }

    /// A command that a claim cites.
    pub(super) fn cited_command<'j>(
        &self,
        label: &'j str,
        run: &'j str,
        evidence: &'j str,
    ) -> CommandSpec<'j> {
        CommandSpec { label, run, evidence: Some(evidence), timeout: self.config.check_timeout }
    }

    /// Lays a candidate out and runs the policy's `build`, if it has one. There is a prepared
    /// candidate afterwards unless that failed.
    pub(super) fn build(
        &mut self,
        candidate: &Candidate,
        log: &CommandLog,
    ) -> Result<Option<CommandRun>> {
        self.prepared = None;
        let invocation =
            Invocation { log: Some(self.journal.log()), ..Invocation::new(self.tester_spec()) };
        let prepared = PreparedCandidate::build(candidate, &invocation)?;
        let built = invocation.spec.policy.build.as_ref().zip(prepared.build_report());
        let command = built.map(|(run, report)| log.keep("build", run, report)).transpose()?;
        self.prepared = command.as_ref().is_none_or(CommandRun::passed).then(|| Arc::new(prepared));
        Ok(command)
    }

    /// After a resume, builds the round's candidate again.
    pub(super) fn need_prepared(&mut self) -> Result<()> {
        let id = self.candidate();
        if self.prepared.as_ref().is_some_and(|prepared| prepared.candidate().id() == id) {
            return Ok(());
        }
        match self.build(&self.load(id)?, &self.command_log("rebuild")?)? {
            Some(command) if !command.passed() => Err(Error::failed(format!(
                "the candidate built before the resume, and now {}\n{}",
                command.describe(),
                command.output
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn prepared(&self) -> &Arc<PreparedCandidate> {
        self.prepared.as_ref().expect("the step has built it")
    }

    /// A project with nothing in it, on which a command that can fail does.
    pub(super) fn prepare_empty(&self) -> Result<Arc<PreparedCandidate>> {
        let nothing = self.store.freeze(self.store.temp_dir()?.path())?;
        PreparedCandidate::new(&nothing, &self.tester_spec()).map(Arc::new)
    }

    fn tester_spec(&self) -> RunSpec {
        let policy = self.config.policy(AgentRole::Tester);
        RunSpec { policy, ..RunSpec::new(Role::Tester, self.workspace()) }
    }

    /// Runs the commands, `jobs` at a time, and gives their results in order.
    pub(super) fn run_commands<'j>(
        &self,
        prepared: &Arc<PreparedCandidate>,
        jobs: usize,
        specs: impl Iterator<Item = CommandSpec<'j>>,
        log: &CommandLog,
    ) -> Result<Vec<CommandRun>> {
        let mut tester = self.tester_spec();
        let violations = self.journal.log();
        // Commands that run side by side cannot share a port of the host.
        tester.policy.publish.clear();
        let run_dir = &self.run.dir;
        let specs: Vec<CommandSpec> = specs.collect();
        parallel::map_with_threads(jobs, &specs, |spec| {
            let mut qa = Qa::on(prepared, Invocation::new(tester.clone()))
                .policy(Policy::new().timeout(spec.timeout));
            if let Some(folder) = spec.evidence {
                qa = qa.policy(Policy::new().env("COLDROOM_EVIDENCE", EVIDENCE));
                qa = qa.mount(run_dir.join(folder), EVIDENCE, Access::Read);
            }
            let report = qa.log(violations.clone()).command(["sh", "-c", spec.run]).run()?;
            log.keep_policy(&report)?;
            log.keep(spec.label, spec.run, &report)
        })
    }
}
