//! A candidate laid out for testing, with what its build added. Many Testers can share one.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::view::{TesterView, Tree};
use crate::Result;
use crate::error::Context;
use crate::policy::host::ResolvedPath;
use crate::policy::{Blueprint, RunSpec};
use crate::sandbox::report::{Build, QaReport};
use crate::sandbox::{Invocation, Output, Purpose, Report, Verdict};
use crate::store::{Candidate, Rehash, View};

pub(crate) struct PreparedCandidate {
    workspace: PathBuf,
    /// The candidate, and then what the build added.
    pub(super) layers: Vec<FrozenTree>,
    pub(super) scratch: Vec<Scratch>,
    pub(super) built: Option<Built>,
}

pub(super) struct Scratch {
    pub(super) path: PathBuf,
    /// The outermost entries of the candidate in it. They are there because they are protected.
    pub(super) protected: Vec<PathBuf>,
}

pub(super) struct FrozenTree {
    pub(super) candidate: Candidate,
    pub(super) view: View,
    /// The hash that was taken in laying the view out, which serves the first command after it.
    unused_hash: Mutex<Option<Rehash>>,
}

pub(super) struct Built {
    /// It holds the build's scratch folders.
    pub(super) view: TesterView,
    report: Report,
}

impl FrozenTree {
    fn new(candidate: Candidate) -> Result<Self> {
        let (view, hash) = candidate.checked_view()?;
        Ok(Self { candidate, view, unused_hash: Mutex::new(Some(hash)) })
    }

    fn hash(&self) -> Result<Rehash> {
        let unused = self.unused_hash.lock().ok().and_then(|mut hash| hash.take());
        unused.map_or_else(|| self.view.rehash(), Ok)
    }
}

impl PreparedCandidate {
    /// Lays the candidate out, and builds nothing.
    pub(crate) fn new(candidate: &Candidate, spec: &RunSpec) -> Result<Self> {
        let RunSpec { workspace, policy, .. } = spec;
        let workspace = ResolvedPath::of(workspace).cannot_at("find", workspace)?.real;
        let selection = policy.selection()?;
        let selector = selection.at(&workspace);
        let mut scratch = Vec::new();
        for path in candidate.scratch_folders(&selector)? {
            let mut protected: Vec<PathBuf> =
                candidate.entries_in(&path).map(|entry| entry.path.clone()).collect();
            protected.retain(|path| selector.is_protected(path));
            protected.dedup_by(|inner, outer| inner.starts_with(outer));
            scratch.push(Scratch { path, protected });
        }
        Ok(Self {
            workspace,
            scratch,
            layers: vec![FrozenTree::new(candidate.clone())?],
            built: None,
        })
    }

    /// Lays the candidate out, and runs the policy's `build` with the log and the audience of
    /// `tester`. If that fails, so does every Tester that starts from here, with the build's report.
    pub(crate) fn build(candidate: &Candidate, tester: &Invocation) -> Result<Self> {
        let mut prepared = Self::new(candidate, &tester.spec)?;
        let Some(command) = &tester.spec.policy.build else { return Ok(prepared) };
        let mut invocation = Invocation {
            command: ["sh", "-c", command].map(Into::into).into(),
            cancel: tester.cancel.clone(),
            log: tester.log.clone(),
            foreground: tester.foreground,
            on_warning: tester.on_warning,
            ..Invocation::new(RunSpec { extra: Vec::new(), ..tester.spec.clone() })
        };
        if tester.foreground {
            // Standard output is the Tester's alone.
            invocation.streams.stdout = Output::to(std::io::stderr());
            invocation.streams.stderr = Output::Inherit;
        }
        let view = TesterView::new(&prepared, &invocation.spec, Tree::Writable, Purpose::Run)?;
        let mut report = prepared.judge(&view, invocation)?;
        let mut build = Build { command: command.clone(), outcome: report.outcome, layer: None };
        if report.success() {
            let layer = view.freeze_additions(candidate.store())?;
            build.layer = Some(layer.id());
            prepared.layers.push(FrozenTree::new(layer)?);
        }
        report.qa.iter_mut().for_each(|qa| qa.build = Some(build.clone()));
        prepared.built = Some(Built { view, report });
        Ok(prepared)
    }

    pub(crate) fn candidate(&self) -> &Candidate {
        &self.layers[0].candidate
    }

    pub(crate) fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// The candidate, and then what the build added.
    pub(crate) fn trees(&self) -> impl Iterator<Item = &Candidate> {
        self.layers.iter().map(|layer| &layer.candidate)
    }

    /// The report of the build, if there was one.
    pub(crate) fn build_report(&self) -> Option<&Report> {
        self.built.as_ref().map(|built| &built.report)
    }

    pub(crate) fn set_up(&self, spec: &RunSpec, purpose: Purpose) -> Result<TesterView> {
        let is_overlay = spec.policy.overlay == Some(true);
        TesterView::new(
            self,
            spec,
            if is_overlay { Tree::Writable } else { Tree::ReadOnly },
            purpose,
        )
    }

    /// The sandbox that a Tester on this bench would have. Nothing is run.
    pub(crate) fn blueprint(&self, spec: &RunSpec) -> Result<Arc<Blueprint>> {
        Ok(self.set_up(spec, Purpose::Explain)?.blueprint.blueprint)
    }

    pub(super) fn test(&self, invocation: Invocation) -> Result<Report> {
        if let Some(failed) = self.build_report().filter(|build| !build.success()) {
            return Ok(failed.clone());
        }
        self.judge(&self.set_up(&invocation.spec, Purpose::Run)?, invocation)
    }

    fn judge(&self, view: &TesterView, invocation: Invocation) -> Result<Report> {
        let before = self.hashes()?;
        let overlay = invocation.spec.policy.overlay == Some(true);
        let mut report = invocation.run(&view.blueprint)?;
        self.conclude(view, before, overlay, &mut report)?;
        Ok(report)
    }

    pub(crate) fn hashes(&self) -> Result<Vec<Rehash>> {
        self.layers.iter().map(FrozenTree::hash).collect()
    }

    /// Hashes again, once nothing is left in the sandbox, and adds the verdict to its report.
    pub(crate) fn conclude(
        &self,
        view: &TesterView,
        before: Vec<Rehash>,
        overlay: bool,
        report: &mut Report,
    ) -> Result<()> {
        let after: Vec<Rehash> =
            self.layers.iter().map(|layer| layer.view.rehash()).collect::<Result<_>>()?;
        let mut changed = view.changes(self)?;
        changed.extend(before.iter().chain(&after).flat_map(|hash| hash.changed.clone()));
        changed.sort();
        changed.dedup();
        let is_intact = |hashes: &[Rehash]| {
            hashes.iter().map(|hash| hash.id).eq(self.trees().map(Candidate::id))
        };
        let verdict = match changed.is_empty() && is_intact(&before) && is_intact(&after) {
            false => Verdict::Void,
            true if report.outcome.success() => Verdict::Pass,
            true => Verdict::Fail,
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
            overlay,
            build: build.and_then(|build| build.qa.as_ref()?.build.clone()),
        });
        Ok(())
    }
}
