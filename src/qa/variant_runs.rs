//! Runs commands that passed on a candidate again, on variants of it. None runs twice on one.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use super::prepared::PreparedCandidate;
use crate::audit::Log;
use crate::policy::{Access, Mount, Policy, RunSpec};
use crate::sandbox::{Cancel, Invocation, Report};
use crate::source::MARKS;
use crate::store::{Candidate, CandidateId};
use crate::{Error, Result, parallel};

/// Disabled code can make a command loop for ever, so it gets this many times what it took on the
/// candidate, and the margin.
const SLOWDOWN: u32 = 5;
const MARGIN: Duration = Duration::from_secs(20);
/// How many of a command's marks are read.
const MAX_MARKS: usize = 100_000;

/// A command that passed on the candidate.
#[derive(Clone)]
pub(crate) struct Probe {
    /// The same for commands that would do the same.
    pub key: String,
    /// The check or claim that it is for.
    pub label: String,
    pub command: Vec<OsString>,
    pub spec: RunSpec,
}

impl Probe {
    /// `took` is how long it ran on the candidate.
    pub(crate) fn limited(mut self, took: Duration) -> Self {
        let limit = took * SLOWDOWN + MARGIN;
        let limit = self.spec.policy.timeout.map_or(limit, |own| own.0.min(limit));
        self.spec.policy = self.spec.policy.merge(Policy::new().timeout(limit));
        self
    }
}

#[derive(Clone)]
pub(super) struct Seen {
    pub passed: bool,
    /// The targets whose guards it reached.
    pub reached: BTreeSet<usize>,
}

/// Hears of each run, with a heading that says what it was for.
pub(crate) type Watch = Box<dyn Fn(&str, &Report) -> Result<()> + Send + Sync>;

pub(crate) struct VariantRuns {
    /// The Tester whose `build` each variant needs.
    tester: RunSpec,
    log: Option<Log>,
    cancel: Option<Cancel>,
    pub(super) jobs: usize,
    pub(crate) watch: Watch,
    /// Where the image holds some of the work, the one that an empty project has in its place.
    pub(crate) empty_image: Option<String>,
    seen: HashMap<(CandidateId, String), Seen>,
    unbuildable: BTreeSet<CandidateId>,
    latest: Option<Arc<PreparedCandidate>>,
}

impl VariantRuns {
    pub(crate) fn new(tester: &Invocation, jobs: usize) -> Self {
        Self {
            tester: RunSpec { warnings: Vec::new(), ..tester.spec.clone() },
            log: tester.log.clone(),
            cancel: tester.cancel.clone(),
            jobs,
            watch: Box::new(|_, _| Ok(())),
            empty_image: None,
            seen: HashMap::new(),
            unbuildable: BTreeSet::new(),
            latest: None,
        }
    }

    /// Whether each passes on a project with nothing in it, where nothing is built.
    pub(crate) fn pass_on_empty(
        &mut self,
        like: &Candidate,
        probes: &[&Probe],
    ) -> Result<Vec<bool>> {
        let mut probes: Vec<Probe> = probes.iter().copied().cloned().collect();
        if let Some(image) = &self.empty_image {
            probes.iter_mut().for_each(|probe| probe.spec.policy.image = Some(image.clone()));
        }
        let seen = self.run("an empty project", &like.emptied(), &Vec::from_iter(&probes))?;
        Ok(seen.iter().map(|seen| seen.as_ref().is_some_and(|seen| seen.passed)).collect())
    }

    pub(super) fn passes(
        &mut self,
        name: &str,
        variant: &Candidate,
        probe: &Probe,
    ) -> Result<bool> {
        Ok(self.run(name, variant, &[probe])?.remove(0).is_some_and(|seen| seen.passed))
    }

    /// What each did. `None` if the variant does not build.
    pub(super) fn run(
        &mut self,
        name: &str,
        variant: &Candidate,
        probes: &[&Probe],
    ) -> Result<Vec<Option<Seen>>> {
        let key = |probe: &Probe| (variant.id(), probe.key.clone());
        let mut keys = BTreeSet::new();
        let mut new = probes.to_vec();
        new.retain(|probe| !self.seen.contains_key(&key(probe)) && keys.insert(&probe.key));
        if !new.is_empty()
            && let Some(prepared) = self.prepare(name, variant)?
        {
            let run = |probe: &&Probe| self.run_one(name, &prepared, probe);
            let seen = parallel::map_with_threads(self.jobs, &new, run)?;
            self.seen.extend(new.into_iter().map(key).zip(seen));
        }
        Ok(probes.iter().map(|probe| self.seen.get(&key(probe)).cloned()).collect())
    }

    fn prepare(
        &mut self,
        name: &str,
        variant: &Candidate,
    ) -> Result<Option<Arc<PreparedCandidate>>> {
        if self.unbuildable.contains(&variant.id()) {
            return Ok(None);
        }
        self.latest.take_if(|latest| latest.candidate().id() != variant.id());
        if self.latest.is_some() {
            return Ok(self.latest.clone());
        }
        let prepared = match variant.walk().len() {
            0 => PreparedCandidate::new(variant, &self.tester)?,
            _ => PreparedCandidate::build(variant, &self.invocation(self.tester.clone()))?,
        };
        if let Some(build) = prepared.build_report() {
            self.hear(&format!("build, on {name}"), build)?;
            if !build.success() {
                self.unbuildable.insert(variant.id());
                return Ok(None);
            }
        }
        self.latest = Some(Arc::new(prepared));
        Ok(self.latest.clone())
    }

    fn run_one(&self, name: &str, prepared: &PreparedCandidate, probe: &Probe) -> Result<Seen> {
        let marks = prepared.candidate().store().temp_dir()?;
        let mut spec = probe.spec.clone();
        spec.extra.push(Mount::own(marks.path(), MARKS.into(), Access::Write));
        let report = prepared
            .test(Invocation { command: probe.command.clone(), ..self.invocation(spec) })?;
        self.hear(&format!("{}, on {name}", probe.label), &report)?;
        // Only names are read. A directory that the command has shut shows no mark.
        let entries = fs::read_dir(marks.path()).into_iter().flatten().take(MAX_MARKS).flatten();
        let reached = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Ok(Seen { passed: report.success(), reached: reached.collect() })
    }

    fn invocation(&self, spec: RunSpec) -> Invocation {
        Invocation { log: self.log.clone(), cancel: self.cancel.clone(), ..Invocation::new(spec) }
    }

    fn hear(&self, heading: &str, report: &Report) -> Result<()> {
        // Or the kill would count as a failure that the disabled code caused.
        if report.was_cancelled() {
            return Err(Error::failed("the proof was cancelled"));
        }
        (self.watch)(heading, report)
    }
}
