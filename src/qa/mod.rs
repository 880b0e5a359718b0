//! Hash, run the Tester, hash again, and sign what happened.

mod changes;
mod layout;
mod prepared;
mod prover;
mod review;
mod trials;
mod unused;
mod variant_runs;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::prepared::PreparedCandidate;
pub(crate) use self::prover::Prover;
pub(crate) use self::review::Base;
use self::review::Review;
pub(crate) use self::trials::TrialSearch;
pub(crate) use self::variant_runs::{Probe, VariantRuns, Watch};
use self::view::TesterView;
use crate::audit::{Recorder, Tested};
use crate::policy::{Blueprint, Policy, Role, RunSpec};
use crate::proof::Reaction;
use crate::sandbox::{Invocation, PreparedSandbox, Purpose, Report, builder_methods};
use crate::store::{Candidate, Rehash};
use crate::{Error, Result};

/// One Tester's command on a frozen candidate.
///
/// A policy's `exclude` and `include` act at the freeze, by way of [`Policy::selection`]. If the
/// candidate is not as they say, the report has a warning.
///
/// ```
/// use coldroom::{Qa, Store, Verdict};
///
/// # let project = tempfile::tempdir()?;
/// # let store = tempfile::tempdir()?;
/// # std::fs::write(project.path().join("test.sh"), "true")?;
/// let candidate = Store::open(store.path())?.freeze(project.path())?;
/// let report = Qa::new(&candidate).command(["sh", "test.sh"]).run()?;
/// assert_eq!(report.verdict(), Some(Verdict::Pass));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Qa {
    candidate: Candidate,
    prepared: Option<Arc<PreparedCandidate>>,
    evidence: Option<PathBuf>,
    pub(crate) base: Option<Base>,
    /// Hears of each run that a proof makes.
    pub(crate) on_progress: Option<fn(&str)>,
    pub(crate) invocation: Invocation,
}

impl Qa {
    /// A Tester of `candidate`.
    pub fn new(candidate: &Candidate) -> Self {
        let workspace = candidate.origin().unwrap_or("/workspace".as_ref());
        let invocation = Invocation::new(RunSpec::new(Role::Tester, workspace));
        Self {
            candidate: candidate.clone(),
            prepared: None,
            evidence: None,
            base: None,
            on_progress: None,
            invocation,
        }
    }

    /// A Tester that starts from a build already made.
    pub(crate) fn on(prepared: &Arc<PreparedCandidate>, invocation: Invocation) -> Self {
        Self { prepared: Some(Arc::clone(prepared)), invocation, ..Self::new(prepared.candidate()) }
    }

    /// The path at which the candidate appears. By default that is where it was frozen, or
    /// `/workspace` for one that was imported.
    pub fn workspace(mut self, path: impl Into<PathBuf>) -> Self {
        self.invocation.spec.workspace = path.into();
        self
    }

    /// A folder outside the project that the Tester may write, as `$COLDROOM_EVIDENCE`. The receipt
    /// binds the files that it holds at the end.
    pub fn evidence(mut self, folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        let absolute = std::path::absolute(&folder).unwrap_or(folder);
        self.evidence = Some(absolute.clone());
        self.policy(Policy::new().rw(&absolute).env("COLDROOM_EVIDENCE", absolute))
    }

    /// Asks for a proof: that the command fails when the code that differs from `base` is disabled.
    /// [`Report::proven`] has the answer. The base must be in the candidate's store.
    ///
    /// The command runs again for that, with no input and with its output dropped. Source is parsed
    /// by the `coldroom` program of this version, which must be on PATH or in `COLDROOM_BIN`.
    pub fn base(mut self, base: &Candidate) -> Self {
        self.base = Some(Base { tree: base.clone(), untracked: Vec::new() });
        self
    }

    builder_methods!();

    /// The sandbox that [`Self::run`] would make, but for what a build adds. Nothing is run.
    pub(crate) fn blueprint(&self) -> Result<Arc<Blueprint>> {
        self.blueprint_of(&self.invocation.spec)
    }

    pub(crate) fn blueprint_of(&self, spec: &RunSpec) -> Result<Arc<Blueprint>> {
        PreparedCandidate::new(&self.candidate, spec)?.blueprint(spec)
    }

    /// The request, with a warning for each setting that this candidate leaves unused.
    pub(crate) fn checked_spec(&self) -> Result<RunSpec> {
        let mut spec = self.invocation.spec.clone();
        // Testers that start from one build share their policy with the other steps of a loop.
        if self.prepared.is_none() {
            spec.warnings.extend(unused::warnings(&self.candidate, &self.invocation.spec)?);
            if self.base.is_none() {
                spec.warnings.extend(crate::policy::unused::without_base(&spec.policy));
            }
        }
        Ok(spec)
    }

    /// Runs the build, if the policy has one, and then the command. Both hashes read every byte.
    pub fn run(mut self) -> Result<Report> {
        self.invocation.spec = self.checked_spec()?;
        let recorder = self.recorder();
        let review = self.prepare_review()?;
        let mut report = match &self.prepared {
            Some(prepared) => prepared.test(self.invocation)?,
            None => PreparedCandidate::build(&self.candidate, &self.invocation)?
                .test(self.invocation)?,
        };
        if let Some(review) = review {
            let proof = report.success().then(|| review.run(report.duration())).transpose()?;
            if let Some(qa) = &mut report.qa {
                qa.proven =
                    Some(proof.as_ref().is_some_and(|it| it.control.result == Reaction::Noticed));
                qa.proof = proof;
            }
        }
        sign(recorder, &self.candidate, self.evidence.as_deref(), &mut report)?;
        Ok(report)
    }

    fn prepare_review(&mut self) -> Result<Option<Review>> {
        let Some(base) = self.base.take() else { return Ok(None) };
        if base.tree.store().path() != self.candidate.store().path() {
            return Err(Error::invalid("the base and the candidate are in different stores"));
        }
        let mut review =
            Review::prepare(base, &self.candidate, &self.invocation, self.evidence.as_deref())?;
        if let Some(progress) = self.on_progress {
            review.watch(progress);
        }
        Ok(Some(review))
    }

    /// Makes this a run of its own, unless it logs to another.
    pub(crate) fn recorder(&mut self) -> Option<Recorder> {
        self.invocation.record(self.candidate.store().path(), "qa").inspect(Recorder::begin)
    }

    /// Builds, and takes the first hash, for a sandbox that is to stay up.
    pub(crate) fn begin_test(&self) -> Result<RunningTest> {
        if self.base.is_some() {
            return Err(Error::invalid("a Tester that stays up cannot have a base")
                .with_help("a proof runs one command again, so use `run`"));
        }
        let prepared = PreparedCandidate::build(&self.candidate, &self.invocation)?;
        if let Some(build) = prepared.build_report().filter(|build| !build.success()) {
            let words = String::from_utf8_lossy(build.stderr());
            return Err(Error::failed(format!(
                "the build {}, or changed the candidate\n{words}",
                build.outcome
            )));
        }
        let view = prepared.set_up(&self.invocation.spec, Purpose::Run)?;
        let before = prepared.hashes()?;
        let evidence = self.evidence.clone();
        Ok(RunningTest { view, prepared, before, evidence })
    }
}

/// A test that has begun.
pub(crate) struct RunningTest {
    view: TesterView,
    prepared: PreparedCandidate,
    before: Vec<Rehash>,
    evidence: Option<PathBuf>,
}

impl RunningTest {
    pub(crate) fn blueprint(&self) -> &PreparedSandbox {
        &self.view.blueprint
    }

    pub(crate) fn candidate(&self) -> &Candidate {
        self.prepared.candidate()
    }

    /// Adds the verdict and the receipt to the report of the sandbox, which has ended.
    pub(crate) fn conclude(self, report: &mut Report, recorder: Option<Recorder>) -> Result<()> {
        self.prepared.conclude(&self.view, self.before, report)?;
        let candidate = self.prepared.candidate();
        sign(recorder, candidate, self.evidence.as_deref(), report)
    }
}

fn sign(
    recorder: Option<Recorder>,
    candidate: &Candidate,
    evidence: Option<&Path>,
    report: &mut Report,
) -> Result<()> {
    let Some(recorder) = recorder else { return Ok(()) };
    let (run, receipt) = recorder.finish_qa(Tested {
        candidate: candidate.id().to_string(),
        blueprint: &report.blueprint,
        report: &*report,
        stdout: report.stdout.digest.clone(),
        stderr: report.stderr.digest.clone(),
        evidence,
    })?;
    candidate.store().pin(&run, candidate.id())?;
    if let Some(proof) = report.qa().and_then(|qa| qa.proof()) {
        candidate.store().pin(&run, proof.base())?;
    }
    report.run = Some(run);
    report.receipt = Some(receipt);
    Ok(())
}
