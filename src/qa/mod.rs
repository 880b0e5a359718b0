//! Hash, run the Tester, hash again, and sign what happened.

mod changes;
mod layout;
mod prepared;
mod unused;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::prepared::PreparedCandidate;
use self::view::TesterView;
use crate::audit::{Recorder, Tested};
use crate::policy::{Blueprint, Policy, Role, RunSpec};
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
    pub(crate) invocation: Invocation,
}

impl Qa {
    /// A Tester of `candidate`.
    pub fn new(candidate: &Candidate) -> Self {
        let workspace = candidate.origin().unwrap_or("/workspace".as_ref());
        let invocation = Invocation::new(RunSpec::new(Role::Tester, workspace));
        Self { candidate: candidate.clone(), prepared: None, evidence: None, invocation }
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
        }
        Ok(spec)
    }

    /// Runs the build, if the policy has one, and then the command. Both hashes read every byte.
    pub fn run(mut self) -> Result<Report> {
        self.invocation.spec = self.checked_spec()?;
        let recorder = self.recorder();
        let mut report = match &self.prepared {
            Some(prepared) => prepared.test(self.invocation)?,
            None => PreparedCandidate::build(&self.candidate, &self.invocation)?
                .test(self.invocation)?,
        };
        sign(recorder, &self.candidate, self.evidence.as_deref(), &mut report)?;
        Ok(report)
    }

    /// Makes this a run of its own, unless it logs to another.
    pub(crate) fn recorder(&mut self) -> Option<Recorder> {
        self.invocation.record(self.candidate.store().path(), "qa").inspect(Recorder::begin)
    }

    /// Builds, and takes the first hash, for a sandbox that is to stay up.
    pub(crate) fn begin_test(&self) -> Result<RunningTest> {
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
    report.run = Some(run);
    report.receipt = Some(receipt);
    Ok(())
}
