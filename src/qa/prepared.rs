//! A candidate laid out for testing, with what its build added. Many Testers can share one.

use std::path::Path;
use std::sync::Arc;

use super::layout::{FrozenTree, Layout};
use super::view::{TesterView, Tree};
use crate::Result;
use crate::policy::{Blueprint, RunSpec};
use crate::sandbox::report::{BuildReport, QaReport};
use crate::sandbox::{Invocation, Output, Purpose, Report, Verdict};
use crate::store::{Candidate, Rehash};

pub(crate) struct PreparedCandidate {
    layout: Layout,
    built: Option<Built>,
}

struct Built {
    /// It keeps the build's scratch folders.
    _view: TesterView,
    report: Report,
}

impl PreparedCandidate {
    /// Lays the candidate out, and builds nothing.
    pub(crate) fn new(candidate: &Candidate, spec: &RunSpec) -> Result<Self> {
        Ok(Self { layout: Layout::new(candidate, spec)?, built: None })
    }

    /// Lays the candidate out, and runs the policy's `build` with the log and the audience of
    /// `tester`. If that fails, so does every Tester that starts from here, with the build's report.
    pub(crate) fn build(candidate: &Candidate, tester: &Invocation) -> Result<Self> {
        let mut prepared = Self::new(candidate, &tester.spec)?;
        let Some(command) = &tester.spec.policy.build else { return Ok(prepared) };
        let spec = RunSpec { extra: Vec::new(), warnings: Vec::new(), ..tester.spec.clone() };
        let mut invocation = Invocation {
            command: ["sh", "-c", command].map(Into::into).into(),
            cancel: tester.cancel.clone(),
            log: tester.log.clone(),
            foreground: tester.foreground,
            on_warning: tester.on_warning,
            ..Invocation::new(spec)
        };
        if tester.foreground {
            // Standard output is the Tester's alone.
            invocation.streams.stdout = Output::to(std::io::stderr());
            invocation.streams.stderr = Output::Inherit;
        }
        let view =
            TesterView::new(&prepared.layout, &invocation.spec, Tree::Writable, Purpose::Run)?;
        let mut report = prepared.run_between_hashes(&view, invocation)?;
        let mut additions = None;
        if report.success() {
            let added = view.freeze_additions(candidate.store())?;
            additions = Some(added.id());
            prepared.layout.trees.push(FrozenTree::new(added)?);
        }
        if let Some(qa) = &mut report.qa {
            qa.build =
                Some(BuildReport { command: command.clone(), outcome: report.outcome, additions });
        }
        prepared.layout.build_folder = Some(view.folder().to_owned());
        prepared.built = Some(Built { _view: view, report });
        Ok(prepared)
    }

    pub(crate) fn candidate(&self) -> &Candidate {
        &self.layout.candidate().candidate
    }

    pub(crate) fn workspace(&self) -> &Path {
        &self.layout.workspace
    }

    /// The candidate, and then what the build added.
    pub(crate) fn trees(&self) -> impl Iterator<Item = &Candidate> {
        self.layout.trees.iter().map(|tree| &tree.candidate)
    }

    /// The report of the build, if there was one.
    pub(crate) fn build_report(&self) -> Option<&Report> {
        self.built.as_ref().map(|built| &built.report)
    }

    pub(super) fn set_up(&self, spec: &RunSpec, purpose: Purpose) -> Result<TesterView> {
        let tree = if spec.policy.overlay == Some(true) { Tree::Writable } else { Tree::ReadOnly };
        TesterView::new(&self.layout, spec, tree, purpose)
    }

    /// The sandbox that a Tester of this candidate would have. Nothing is run.
    pub(crate) fn blueprint(&self, spec: &RunSpec) -> Result<Arc<Blueprint>> {
        Ok(self.set_up(spec, Purpose::Explain)?.blueprint.blueprint)
    }

    pub(super) fn test(&self, invocation: Invocation) -> Result<Report> {
        if let Some(failed) = self.build_report().filter(|build| !build.success()) {
            return Ok(failed.clone());
        }
        self.run_between_hashes(&self.set_up(&invocation.spec, Purpose::Run)?, invocation)
    }

    fn run_between_hashes(&self, view: &TesterView, invocation: Invocation) -> Result<Report> {
        let before = self.hashes()?;
        let mut report = invocation.run(&view.blueprint)?;
        self.conclude(view, before, &mut report)?;
        Ok(report)
    }

    pub(super) fn hashes(&self) -> Result<Vec<Rehash>> {
        self.layout.trees.iter().map(FrozenTree::hash).collect()
    }

    /// Hashes again, once nothing is left in the sandbox, and adds the verdict to its report.
    pub(super) fn conclude(
        &self,
        view: &TesterView,
        before: Vec<Rehash>,
        report: &mut Report,
    ) -> Result<()> {
        let after: Vec<Rehash> =
            self.layout.trees.iter().map(|tree| tree.view.rehash()).collect::<Result<_>>()?;
        let mut changed = view.changes(&self.layout)?;
        changed.extend(before.iter().chain(&after).flat_map(|hash| hash.changed.clone()));
        changed.sort();
        changed.dedup();
        let is_intact = |hashes: &[Rehash]| {
            hashes.iter().map(|hash| hash.id).eq(self.trees().map(Candidate::id))
        };
        let verdict = if !changed.is_empty() || !is_intact(&before) || !is_intact(&after) {
            Verdict::Void
        } else if report.outcome.success() {
            Verdict::Pass
        } else {
            Verdict::Fail
        };
        let build = self.build_report();
        if let Some(build) = build {
            report.denied.violations.splice(..0, build.denied.violations.iter().cloned());
            report.denied.dropped += build.denied.dropped;
        }
        report.qa = Some(QaReport {
            candidate: self.candidate().id(),
            hash_before: before[0].id,
            hash_after: after[0].id,
            verdict,
            changed: changed.iter().map(|path| path.display().to_string()).collect(),
            overlay: view.is_overlay_mode,
            build: build.and_then(|build| build.qa.as_ref()?.build.clone()),
            proven: None,
            proof: None,
        });
        Ok(())
    }
}
