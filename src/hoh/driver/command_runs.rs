//! The commands that Coldroom runs itself, each in a fresh Tester sandbox.

use std::collections::{BTreeMap, BTreeSet};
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
use crate::hoh::hidden::HiddenFiles;
use crate::hoh::ledger::Witness;
use crate::hoh::record::Evidence;
use crate::policy::{Access, Mount, Policy, Role, RunSpec};
use crate::qa::{PreparedCandidate, Probe, Qa, Watch};
use crate::sandbox::{Invocation, Report};
use crate::store::{Candidate, CandidateId};
use crate::text::printable_lines;
use crate::{Error, Result, parallel};

/// How much of the end of each stream goes into the log, and into a failure's record.
const LOGGED: usize = 64 << 10;
const RECORDED: usize = 1000;

#[derive(Clone)]
pub(super) struct CommandSpec<'a> {
    /// The check or claim that it is for.
    pub label: &'a str,
    pub run: &'a str,
    pub extra: Extra<'a>,
    pub timeout: Duration,
}

/// What a command sees besides the candidate.
#[derive(Clone)]
pub(super) enum Extra<'a> {
    Nothing,
    /// A frozen evidence folder, in the run's, with the digest of its files.
    Evidence {
        folder: &'a str,
        digest: String,
    },
    Hidden(&'a HiddenFiles),
}

impl CommandSpec<'_> {
    /// The same for commands that would do the same on one tree.
    pub(super) fn key(&self) -> String {
        let files = match &self.extra {
            Extra::Evidence { digest, .. } if *digest != Evidence::default().digest() => {
                digest.clone()
            }
            Extra::Hidden(files) => format!("hidden {}", files.id),
            _ => String::new(),
        };
        format!("{:?} {files}\n{}", self.timeout, self.run)
    }

    pub(super) fn hidden_id(&self) -> Option<CandidateId> {
        match self.extra {
            Extra::Hidden(files) => Some(files.id),
            _ => None,
        }
    }
}

/// The output of one step's commands. The file is made when there is some.
#[derive(Clone)]
pub(super) struct CommandLog {
    name: String,
    path: PathBuf,
    file: Arc<Mutex<Option<File>>>,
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

    /// Keeps the runs on controls too.
    pub(super) fn watch(&self) -> Watch {
        let log = self.clone();
        Box::new(move |heading, report| {
            log.keep(heading, report.command().last().map_or("", String::as_str), report).map(drop)
        })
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
        Ok(CommandLog { path: self.run.dir.join(&name), name, file: Arc::default() })
    }

    /// A command that a claim cites. `digest` is that of the files in the evidence `folder`.
    pub(super) fn cited_command<'j>(
        &self,
        label: &'j str,
        run: &'j str,
        folder: &'j str,
        digest: &str,
    ) -> CommandSpec<'j> {
        let extra = Extra::Evidence { folder, digest: digest.into() };
        CommandSpec { label, run, extra, timeout: self.config.check_timeout }
    }

    pub(super) fn witnessed_commands<'j>(
        &self,
        label: &'j str,
        witness: &'j Witness,
    ) -> Vec<CommandSpec<'j>> {
        let digest = witness.evidence_digest.as_ref().unwrap_or(&witness.evidence);
        witness
            .commands
            .iter()
            .map(|run| self.cited_command(label, run, &witness.evidence, digest))
            .collect()
    }

    pub(super) fn check_specs(&self) -> Vec<CommandSpec<'_>> {
        let specs = self.config.settings.checks.iter().map(|check| CommandSpec {
            label: &check.id,
            run: &check.run,
            extra: self.hidden.get(&check.id).map_or(Extra::Nothing, Extra::Hidden),
            timeout: check.timeout.map_or(self.config.check_timeout, |span| span.0),
        });
        specs.collect()
    }

    /// Makes this the candidate under test. There is a prepared one afterwards unless the policy's
    /// `build` failed.
    pub(super) fn build(
        &mut self,
        candidate: &Candidate,
        log: &CommandLog,
    ) -> Result<Option<CommandRun>> {
        self.prepared = None;
        self.results = Mutex::default();
        let (prepared, command) = self.prepare_tree(candidate, log)?;
        self.prepared = command.as_ref().is_none_or(CommandRun::passed).then_some(prepared);
        Ok(command)
    }

    /// Lays a tree out, and runs the policy's `build` if it has one.
    pub(super) fn prepare_tree(
        &self,
        tree: &Candidate,
        log: &CommandLog,
    ) -> Result<(Arc<PreparedCandidate>, Option<CommandRun>)> {
        let builder = self.builder();
        let prepared = PreparedCandidate::build(tree, &builder)?;
        let built = builder.spec.policy.build.as_ref().zip(prepared.build_report());
        let command = built.map(|(run, report)| log.keep("build", run, report)).transpose()?;
        Ok((Arc::new(prepared), command))
    }

    pub(super) fn builder(&self) -> Invocation {
        Invocation { log: Some(self.journal.log()), ..Invocation::new(self.tester_spec()) }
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

    fn tester_spec(&self) -> RunSpec {
        let policy = self.policy(AgentRole::Tester);
        RunSpec { policy, ..RunSpec::new(Role::Tester, self.workspace()) }
    }

    /// The command with the sandbox that it needs.
    pub(super) fn probe(&self, command: &CommandSpec) -> Probe {
        let mut spec = self.tester_spec();
        // Commands that run side by side cannot share a port of the host.
        spec.policy.publish.clear();
        spec.policy.network_aliases.clear();
        spec.policy = spec.policy.merge(Policy::new().timeout(command.timeout));
        match command.extra {
            Extra::Nothing => {}
            Extra::Evidence { folder, .. } => {
                spec.policy = spec.policy.merge(Policy::new().env("COLDROOM_EVIDENCE", EVIDENCE));
                spec.extra.push(Mount::own(
                    &self.run.dir.join(folder),
                    EVIDENCE.into(),
                    Access::Read,
                ));
            }
            Extra::Hidden(files) => files.show_in(&mut spec),
        }
        let words = ["sh", "-c", command.run].map(Into::into).into();
        Probe { key: command.key(), label: command.label.into(), command: words, spec }
    }

    /// Gives the results in order. A command that has run on this tree in this round does not run again.
    pub(super) fn run_commands(
        &self,
        prepared: &Arc<PreparedCandidate>,
        specs: &[CommandSpec],
        log: &CommandLog,
    ) -> Result<Vec<CommandRun>> {
        let key = |spec: &CommandSpec| (prepared.candidate().id(), spec.key());
        let mut results = self.results.lock().expect("no run panics");
        let new: Vec<_> = specs.iter().filter(|spec| !results.contains_key(&key(spec))).collect();
        let ran = self.run_distinct(prepared, self.config.jobs, new, log)?;
        results.extend(ran.into_iter().map(|(key, run)| ((prepared.candidate().id(), key), run)));
        Ok(specs.iter().map(|spec| results[&key(spec)].clone()).collect())
    }

    /// One at a time, so that the load of the others is not taken for a regression.
    pub(super) fn run_again_alone(
        &self,
        prepared: &Arc<PreparedCandidate>,
        specs: &[CommandSpec],
        log: &CommandLog,
    ) -> Result<Vec<CommandRun>> {
        let ran = self.run_distinct(prepared, 1, specs.iter().collect(), log)?;
        Ok(specs.iter().map(|spec| ran[&spec.key()].clone()).collect())
    }

    /// By their keys.
    fn run_distinct(
        &self,
        prepared: &Arc<PreparedCandidate>,
        jobs: usize,
        mut specs: Vec<&CommandSpec>,
        log: &CommandLog,
    ) -> Result<BTreeMap<String, CommandRun>> {
        let mut keys = BTreeSet::new();
        specs.retain(|spec| keys.insert(spec.key()));
        let jobs_to_do: Vec<_> = specs.into_iter().map(|spec| (spec, self.probe(spec))).collect();
        let violations = self.journal.log();
        let ran = parallel::map_with_threads(jobs, &jobs_to_do, |(spec, probe)| {
            let qa = Qa::on(prepared, Invocation::new(probe.spec.clone()));
            let report = qa.log(violations.clone()).command(&probe.command).run()?;
            log.keep_policy(&report)?;
            let mut command = log.keep(spec.label, spec.run, &report)?;
            // Records reach prompts, pages and GitHub.
            if spec.hidden_id().is_some() {
                command.output.clear();
            }
            Ok((probe.key.clone(), command))
        })?;
        Ok(ran.into_iter().collect())
    }
}
