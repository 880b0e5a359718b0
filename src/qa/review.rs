//! Compares a candidate with a base: whether a command notices the change, which part of it the
//! command misses, and whether the tests of the base still pass.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::prover::Prover;
use super::trials::TrialSearch;
use super::variant_runs::{Probe, VariantRuns};
use crate::Result;
use crate::error::Context;
use crate::policy::host::ResolvedPath;
use crate::policy::{Access, Mount, Selection};
use crate::proof::{BaseTests, ProofReport};
use crate::sandbox::Invocation;
use crate::source::{self, FileKind, FileKinds, Parser};
use crate::store::{Candidate, Edit, TempDir};

pub(crate) struct Base {
    pub tree: Candidate,
    /// What a base from git cannot have: ignored files, and submodules. It counts as unchanged.
    pub untracked: Vec<PathBuf>,
}

pub(super) struct Review {
    base: Candidate,
    candidate: Candidate,
    kinds: FileKinds,
    probe: Probe,
    runs: VariantRuns,
    /// The runs on variants write here, and leave the real evidence alone.
    _evidence_copy: Option<TempDir>,
}

impl Review {
    /// Comes before the Tester's own run, which uses up `tester`.
    pub(super) fn prepare(
        base: Base,
        candidate: &Candidate,
        tester: &Invocation,
        evidence: Option<&Path>,
    ) -> Result<Self> {
        let kinds = FileKinds::new(&tester.spec.policy)?;
        // An ignored conftest.py must not get into the run of the base's tests.
        let is_dependency = |path: &PathBuf| kinds.of(path) != FileKind::TestSettings;
        let untracked: Vec<PathBuf> = base.untracked.into_iter().filter(is_dependency).collect();

        let mut spec = tester.spec.clone();
        spec.warnings.clear();
        spec.policy.publish.clear();
        spec.policy.network_aliases.clear();
        let mut evidence_copy = None;
        if let Some(folder) = evidence {
            let store = candidate.store();
            let copy = evidence_copy.insert(store.temp_dir()?).path();
            if folder.is_dir() {
                store
                    .freeze_selected(folder, &Selection::everything())?
                    .candidate
                    .checkout(copy)?;
            }
            let real = ResolvedPath::of(folder).cannot_at("find", folder)?.real;
            spec.policy.rw.retain(|path| path != folder);
            spec.extra.push(Mount::own(copy, real, Access::Write));
        }
        let builder = Invocation {
            log: tester.log.clone(),
            cancel: tester.cancel.clone(),
            ..Invocation::new(spec.clone())
        };
        let label = "the command".to_owned();
        Ok(Self {
            base: base.tree,
            candidate: candidate.clone(),
            kinds: kinds.with_foreign(untracked),
            probe: Probe { key: label.clone(), label, command: tester.command.clone(), spec },
            runs: VariantRuns::new(&builder, 1),
            _evidence_copy: evidence_copy,
        })
    }

    /// `progress` hears one line for each run.
    pub(super) fn watch(&mut self, progress: fn(&str)) {
        self.runs.watch = Box::new(move |heading, report| {
            progress(&format!("{heading}: it {}", report.outcome()));
            Ok(())
        });
    }

    /// For a command that passed on the candidate, in the time `took`.
    pub(super) fn run(mut self, took: Duration) -> Result<ProofReport> {
        let policy = self.probe.spec.policy.clone();
        let parser = Arc::new(Parser::new(self.candidate.store(), &policy));
        let command = self.probe.command.join(" ".as_ref());
        let pinned = source::pin(
            &parser,
            &self.kinds,
            &self.base,
            &self.candidate,
            command.as_encoded_bytes(),
        )?;
        let base_tests = if pinned.changed.is_empty() {
            BaseTests::Unchanged
        } else if self.pinned_passes(&pinned.tree)? {
            BaseTests::Pass
        } else if pinned.keeps_named_test || self.base_passes()? {
            BaseTests::Fail
        } else {
            BaseTests::Unknown
        };

        let probe = self.probe.limited(took);
        let mut prover = Prover::new(parser, self.kinds, &[self.base], &self.candidate, self.runs)?;
        let control = prover.prove(&[&probe])?.control;
        let mut search = TrialSearch::new(&mut prover, &policy);
        search.try_with(&[&probe])?;
        let trials = search.finish();
        Ok(ProofReport { control, trials, base_tests, changed_tests: pinned.changed })
    }

    fn pinned_passes(&mut self, tree: &Candidate) -> Result<bool> {
        self.runs.passes("the candidate with the tests of the base", tree, &self.probe)
    }

    /// The base borrows the candidate's dependencies. A lock file that git ignores is for the new
    /// version, so it is left out, and the command may write another.
    fn base_passes(&mut self) -> Result<bool> {
        let kinds = self.kinds.within(&[&self.candidate]);
        let is_borrowed = |path: &&PathBuf| {
            self.base.kind_at(path).is_none()
                && kinds.of(path) == FileKind::Foreign
                && path.extension().is_none_or(|extension| extension != "lock")
        };
        let borrowed = self.candidate.walk().map(|entry| &entry.path).filter(is_borrowed);
        let tree = self
            .base
            .variant(borrowed.map(|path| (path.clone(), Edit::AsIn(self.candidate.clone()))));
        let mut probe = self.probe.clone();
        if probe.spec.policy.scratch_size.is_none() {
            probe.spec.policy.overlay = Some(true);
        }
        self.runs.passes("the base", &tree, &probe)
    }
}
