//! The steps that call no agent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::branch;
use super::context::{LoopDriver, POLICY, REPORT};
use crate::audit::files::{self, Digests};
use crate::audit::{Time, receipt};
use crate::error::Context;
use crate::harness::AgentRole;
use crate::hoh::live::Activity;
use crate::hoh::record::{
    BUILD, Baseline, CheckResult, Closing, Event, FreezeRecord, StartingPoint,
};
use crate::hoh::rules::suspect::{self, Edit};
use crate::hoh::summary::LoopSummary;
use crate::hoh::workspace;
use crate::policy::Version;
use crate::qa::{Prover, Qa};
use crate::source::FileKind;
use crate::store::{Candidate, Entry, diff};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

const RESTORE_PASSES: usize = 3;
/// How many changed tests are compared line by line, and up to which size.
const COMPARED_TESTS: usize = 200;
const LARGEST_TEST: u64 = 256 << 10;

/// What a loop's receipt says of its candidate.
#[derive(Serialize)]
struct Predicate<'a> {
    version: Version,
    coldroom: &'a str,
    run: &'a str,
    time: Time,
    #[serde(rename = "loop")]
    summary: LoopSummary<'a>,
    /// The blueprint that the last Tester call ran under, or with none, the last checks.
    policy: serde_json::Value,
    /// Of each Tester call: its outcome, protections, violations, and hashes before and after.
    reports: Vec<serde_json::Value>,
    /// The loop's prompts, transcripts, logs and evidence.
    digests: Digests,
}

impl LoopDriver<'_> {
    /// Freezes the workspace, and keeps the candidate for as long as the run exists.
    fn frozen(&self) -> Result<Candidate> {
        let frozen = self.config.freeze(self.store)?;
        if let Some(first) = frozen.skipped.first() {
            let count = frozen.skipped.len();
            let first = printable(first);
            self.warn(&format!(
                "{count} sockets, FIFOs or devices were not frozen, such as {first}"
            ));
        }
        self.store.pin(&self.run.dir, frozen.candidate.id())?;
        Ok(frozen.candidate)
    }

    /// A freeze that also leaves room for the Tester's scratch folders.
    fn frozen_for_testing(&self) -> Result<Candidate> {
        let candidate = self.frozen()?;
        let selection = self.config.tester.policy.selection()?;
        candidate.scratch_folders(&selection.at(self.workspace()))?;
        Ok(candidate)
    }

    pub(super) fn restore(&mut self, origin: StartingPoint) -> Result<()> {
        if self.machine().is_some() {
            // The record names the snapshot to go back to, and the workspace follows it.
            return self.record(Event::Restored);
        }
        // Only the user changes what a role guards, and means that for the loops to come.
        let policies = AgentRole::ALL.map(|role| self.config.policy(role));
        let wanted = self.load(origin.candidate)?;
        let mut now = self.frozen_by_force()?;
        // Build output is left out only while its project's marker is there, which a pass may remove.
        for _ in 0..RESTORE_PASSES {
            self.record(Event::Saved { candidate: now.id() })?;
            wanted.restore(self.workspace(), &now, &policies)?;
            now = self.frozen_by_force()?;
            if wanted.is_restored(self.workspace(), &now, &policies)? {
                return self.record(Event::Restored);
            }
        }
        let workspace = printable(self.workspace());
        Err(Error::failed(format!("{workspace} still differs from the restored candidate"))
            .with_help("stop what writes to it, and go on with `--resume`"))
    }

    /// A freeze that no mode in the workspace prevents.
    fn frozen_by_force(&self) -> Result<Candidate> {
        self.frozen().or_else(|error| {
            if error.kind() != ErrorKind::Failed {
                return Err(error);
            }
            workspace::make_freezable(self.workspace(), &self.config.tester.policy.selection()?);
            self.frozen()
        })
    }

    pub(super) fn baseline(&mut self) -> Result<()> {
        self.begin(Activity::Baseline);
        let candidate = self.frozen()?;
        let settings = &self.config.settings;
        let id = Some(candidate.id());
        let snapshot = self.run.state.snapshot.clone();
        let same = (self.run.state.results())
            .rfind(|(_, round)| round.candidate() == id && round.snapshot() == snapshot.as_ref());
        let known = same.and_then(|(_, round)| round.checks.clone()).filter(|results| {
            let ran = results.iter().filter(|result| result.id != BUILD);
            let specs = self.check_specs();
            let configured = specs.iter().map(|spec| (spec.label, spec.run, spec.hidden_id()));
            ran.map(|result| (&*result.id, &*result.command.run, result.hidden)).eq(configured)
        });
        let (checks, logs) = match known {
            Some(checks) => (checks, Vec::new()),
            // Only a Developer with a plan is shown the baseline.
            None if !settings.mode.has_roles() => Default::default(),
            None => self.run_checks(&candidate, "baseline")?,
        };
        let baseline = Baseline { candidate: candidate.id(), snapshot, checks };
        self.record_with(Event::Baseline(baseline), &logs)
    }

    pub(super) fn freeze(&mut self) -> Result<()> {
        let new = match self.frozen_for_testing() {
            Err(error)
                if self.current().round().unfrozen.is_none()
                    && workspace::is_cause_of(self.workspace(), &error) =>
            {
                workspace::reopen_directories(self.workspace());
                return self.record(Event::Unfrozen { cause: error.to_string() });
            }
            frozen => frozen?,
        };
        let old = self.load(self.current().baseline.as_ref().expect("it comes first").candidate)?;
        let changes = diff(&old, &new);
        let changed: BTreeSet<&Path> = changes.iter().map(|change| &*change.path).collect();
        let mut edits = BTreeMap::<&Path, Edit>::new();
        let is_changed_file =
            |entry: &&Entry| entry.kind.is_file() && changed.contains(&*entry.path);
        for file in old.walk().filter(is_changed_file) {
            edits.entry(&file.path).or_default().old_size = Some(file.size);
        }
        for file in new.walk().filter(is_changed_file) {
            edits.entry(&file.path).or_default().new_size = Some(file.size);
        }
        let kinds = self.config.file_kinds()?.within(&[&old, &new]);
        let tests = edits.keys().copied().filter(|path| kinds.of(path) == FileKind::Test);
        for path in lost_a_line(&old, &new, tests.take(COMPARED_TESTS).collect())? {
            edits.entry(path).or_default().lost_a_line = true;
        }
        let suspect = suspect::describe(&kinds, edits);
        self.prover = None;
        self.prover = self.take_prover(&new)?;
        let changed_code = self.prover.as_ref().map(Prover::changed_code).unwrap_or_default();
        self.record(Event::Frozen(FreezeRecord {
            candidate: new.id(),
            snapshot: self.run.state.snapshot.clone(),
            changed: changes.len(),
            suspect,
            changed_code,
        }))
    }

    pub(super) fn check(&mut self) -> Result<()> {
        self.begin(Activity::Checks);
        let (checks, logs) = self.run_checks(&self.load(self.candidate())?, "checks")?;
        self.record_with(Event::Checked { checks }, &logs)
    }

    /// Builds the candidate and runs the user's checks. Also gives the logs that it wrote.
    fn run_checks(
        &mut self,
        of: &Candidate,
        name: &str,
    ) -> Result<(Vec<CheckResult>, Vec<String>)> {
        let log = self.command_log(name)?;
        let built = self.build(of, &log)?;
        let mut results = Vec::from_iter(built.map(|command| CheckResult {
            id: BUILD.into(),
            command,
            hidden: None,
        }));
        if self.prepared.is_some() {
            let specs = self.check_specs();
            for (spec, command) in
                specs.iter().zip(self.run_commands(self.prepared(), &specs, &log)?)
            {
                results.push(CheckResult {
                    id: spec.label.into(),
                    command,
                    hidden: spec.hidden_id(),
                });
            }
        }
        Ok((results, log.written()))
    }

    pub(super) fn close(&mut self) -> Result<()> {
        let current = self.current();
        let candidate = self.load(self.candidate())?;
        let summary = LoopSummary::of(current, current.round()).expect("the loop has a candidate");
        let mut commit = None;
        if let Some(name) = &self.config.branch {
            // The candidate is safe in the store, so days of work do not stop for a copy of it.
            commit =
                branch::commit(self.store, self.config, name, &candidate, &self.run.name, &summary)
                    .inspect_err(|error| self.warn(&printable(error.to_string())))
                    .ok();
        }
        let calls = &current.round().tester_calls;
        let reports = calls.iter().map(|call| read_json(&self.file_of(call, REPORT)));
        let predicate = Predicate {
            version: Version,
            coldroom: env!("CARGO_PKG_VERSION"),
            run: &self.run.name,
            time: Time::now(),
            summary: LoopSummary { commit: commit.as_deref(), ..summary },
            policy: self.tester_policy(&candidate)?,
            reports: reports.collect::<Result<_>>()?,
            digests: files::digests(&self.run.dir, format!("loop-{}", current.index).as_ref())?,
        };
        let path = self.journal.receipt(receipt::Kind::Loop, candidate.id(), &predicate)?;
        let receipt = path.strip_prefix(&self.run.dir).unwrap_or(&path).display().to_string();
        self.record_with(Event::Closed(Closing { receipt: receipt.clone(), commit }), &[receipt])
    }

    fn tester_policy(&self, candidate: &Candidate) -> Result<serde_json::Value> {
        let current = self.current();
        let folder = self.run.dir.join(format!("loop-{}", current.index));
        let checks = (1..).map(|number| folder.join(format!("checks-{number}.log")));
        let checks = checks.take_while(|log| log.exists()).last();
        let call = current.round().tester_calls.last().map(|call| self.file_of(call, POLICY));
        match call.or(checks.map(|log| log.with_extension(POLICY))).filter(|path| path.exists()) {
            Some(path) => read_json(&path),
            // Nothing tested this candidate, or release 0.1.0 did, which kept no blueprint.
            None => {
                let tester = Qa::new(candidate).workspace(self.workspace());
                let blueprint = tester.policy(self.policy(AgentRole::Tester)).blueprint()?;
                serde_json::to_value(&*blueprint).cannot("write the policy")
            }
        }
    }
}

fn lost_a_line<'p>(
    old: &Candidate,
    new: &Candidate,
    paths: Vec<&'p Path>,
) -> Result<Vec<&'p Path>> {
    fn lines(text: &[u8]) -> BTreeSet<&[u8]> {
        text.split(|&byte| byte == b'\n')
            .map(<[u8]>::trim_ascii)
            .filter(|line| !line.is_empty())
            .collect()
    }
    let texts =
        old.read_each(&paths, LARGEST_TEST)?.into_iter().zip(new.read_each(&paths, LARGEST_TEST)?);
    let edited = paths
        .into_iter()
        .zip(texts)
        .filter_map(|(path, (old, new))| (!lines(&old?).is_subset(&lines(&new?))).then_some(path));
    Ok(edited.collect())
}

fn read_json(path: &Path) -> Result<serde_json::Value> {
    let bytes = std::fs::read(path).cannot_at("read", path)?;
    serde_json::from_slice(&bytes).cannot_at("read", path)
}
