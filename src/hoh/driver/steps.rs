//! The steps that call no agent.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;

use super::branch;
use super::command_runs::Job;
use super::context::{Driver, POLICY, REPORT};
use crate::Result;
use crate::audit::files::{self, Digests};
use crate::audit::{Time, receipt};
use crate::error::Context;
use crate::harness::AgentRole;
use crate::hoh::live::Activity;
use crate::hoh::record::{
    Answer, BUILD, Baseline, CheckResult, Closing, Event, Frozen, Origin, Replay,
};
use crate::hoh::rules::judge::{self, Court, Retried, Seen};
use crate::hoh::rules::suspect::{self, Edit};
use crate::hoh::summary::LoopSummary;
use crate::hoh::{preview, workspace};
use crate::policy::Version;
use crate::store::{Candidate, Entry, diff};
use crate::text::printable;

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

impl Driver<'_> {
    /// Freezes the workspace, and keeps the candidate for as long as the run exists.
    fn snapshot(&self) -> Result<Candidate> {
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

    /// A snapshot that also leaves room for the Tester's scratch folders.
    fn snapshot_for_testing(&self) -> Result<Candidate> {
        let candidate = self.snapshot()?;
        let selection = self.config.tester.policy.selection()?;
        candidate.scratch_folders(&selection.at(self.workspace()))?;
        Ok(candidate)
    }

    pub(super) fn restore(&mut self, origin: Origin) -> Result<()> {
        let now = self.snapshot()?;
        self.record(Event::Saved { candidate: now.id() })?;
        // Only the user changes what a role guards, and such a change is meant for the loops to come.
        let policies = AgentRole::ALL.map(|role| self.config.policy(role));
        self.load(origin.candidate)?.restore(self.workspace(), &now, &policies)?;
        self.record(Event::Restored)
    }

    pub(super) fn baseline(&mut self) -> Result<()> {
        self.begin(Activity::Baseline);
        let candidate = self.snapshot()?;
        let settings = &self.config.settings;
        let id = Some(candidate.id());
        let same = self.run.state.results().rfind(|(_, round)| round.candidate() == id);
        let known = same.and_then(|(_, round)| round.checks.clone()).filter(|results| {
            let ran = results.iter().filter(|result| result.id != BUILD);
            let configured = settings.checks.iter().map(|check| (&check.id, &check.run));
            ran.map(|result| (&result.id, &result.trial.run)).eq(configured)
        });
        let (checks, logs) = match known {
            Some(checks) => (checks, Vec::new()),
            // Only a Developer with a plan is shown the baseline.
            None if !settings.mode.has_roles() => Default::default(),
            None => self.run_checks(&candidate, "baseline")?,
        };
        self.record_with(Event::Baseline(Baseline { candidate: candidate.id(), checks }), &logs)
    }

    pub(super) fn freeze(&mut self) -> Result<()> {
        let new = match self.snapshot_for_testing() {
            Err(error)
                if self.current().round().unfrozen.is_none()
                    && workspace::is_cause_of(self.workspace(), &error) =>
            {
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
        let suspect = suspect::describe(edits);
        self.record(Event::Frozen(Frozen { candidate: new.id(), changed: changes.len(), suspect }))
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
        let config = self.config;
        let log = self.trial_log(name)?;
        let built = self.build(of, &log)?;
        let mut results =
            Vec::from_iter(built.map(|trial| CheckResult { id: BUILD.into(), trial }));
        if self.prepared.is_some() {
            let checks = &config.settings.checks;
            let jobs = checks.iter().map(|check| Job {
                label: &check.id,
                run: &check.run,
                evidence: None,
                timeout: check.timeout.map_or(config.check_timeout, |span| span.0),
            });
            let trials = self.trials(self.prepared(), config.jobs, jobs, &log)?;
            let named = checks.iter().zip(trials);
            results.extend(named.map(|(check, trial)| CheckResult { id: check.id.clone(), trial }));
        }
        Ok((results, log.written()))
    }

    pub(super) fn replay(&mut self) -> Result<()> {
        self.begin(Activity::Replay);
        self.need_prepared()?;
        let claims = &self.run.state.ledger.claims;
        let log = self.trial_log("replay")?;
        let mut jobs = Vec::new();
        for (label, standing) in claims {
            for witness in &standing.witnesses {
                jobs.extend(
                    witness.commands.iter().map(|run| self.job(label, run, &witness.evidence)),
                );
            }
        }
        let first = self.trials(self.prepared(), self.config.jobs, jobs.iter().copied(), &log)?;
        let failed: Vec<_> =
            jobs.into_iter().zip(first).filter(|(_, trial)| !trial.passed()).collect();
        // One at a time, so that the load of the others is not taken for a regression.
        let second = self.trials(self.prepared(), 1, failed.iter().map(|(job, _)| *job), &log)?;
        let mut failures = BTreeMap::<&str, Vec<Retried>>::new();
        for ((job, first), second) in failed.into_iter().zip(second) {
            failures.entry(job.label).or_default().push(Retried { first, second });
        }
        let mut replay = Replay::default();
        for (id, standing) in claims.iter().filter(|(_, standing)| !standing.witnesses.is_empty()) {
            let failures = failures.remove(id.as_str()).unwrap_or_default();
            judge::record_replay(&mut replay, self.current().index, id, standing, &failures);
        }
        self.record_with(Event::Replayed(replay), &log.written())
    }

    pub(super) fn judge(&mut self) -> Result<()> {
        self.begin(Activity::Judging);
        self.need_prepared()?;
        let round = self.current().round();
        let log = self.trial_log("claims")?;
        let call = round.tester_calls.last().expect("a judgement follows a call");
        let (Answer::Assessment(answer), Some(evidence), Some(replay)) =
            (&call.answer, &call.evidence, &round.replay)
        else {
            unreachable!("only a Tester's valid answer is judged, and replay comes before it");
        };
        let cited = answer.verified_records.iter().flat_map(|claim| {
            claim.commands().map(|run| (run, self.job(&claim.claim_id, run, &evidence.folder)))
        });
        let jobs: BTreeMap<&str, Job> = cited.collect();
        let trials =
            self.trials(self.prepared(), self.config.jobs, jobs.values().copied(), &log)?;
        let unproven = trials.into_iter().map(|trial| Seen { trial, passes_on_empty: false });
        let mut seen: BTreeMap<_, _> = jobs.keys().copied().zip(unproven).collect();

        let passed: Vec<_> = jobs.values().filter(|job| seen[job.run].trial.passed()).collect();
        if !passed.is_empty() {
            log.note("Those that passed, again on an empty project:")?;
        }
        let empty = self.prepare_empty()?;
        let controls =
            self.trials(&empty, self.config.jobs, passed.iter().map(|job| **job), &log)?;
        for (job, control) in passed.iter().zip(controls) {
            seen.entry(job.run).and_modify(|seen| seen.passes_on_empty = control.passed());
        }
        let require_witnessed = self.config.settings.require_witnessed;
        let judgement = Court { evidence, seen: &seen, replay, require_witnessed }
            .judge(answer, round.judgement.as_ref());
        self.record_with(Event::Judged(judgement), &log.written())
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
                let blueprint =
                    preview::blueprint(self.store, self.config, AgentRole::Tester, candidate)?;
                serde_json::to_value(&*blueprint).cannot("write the policy")
            }
        }
    }
}

fn read_json(path: &Path) -> Result<serde_json::Value> {
    let bytes = std::fs::read(path).cannot_at("read", path)?;
    serde_json::from_slice(&bytes).cannot_at("read", path)
}
