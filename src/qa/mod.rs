//! Hash, run the Tester, hash again, and sign what happened.

mod bench;
mod changes;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use self::bench::Bench;
use self::view::Setup;
use crate::audit::{Recorder, Tested};
use crate::policy::{Blueprint, Policy};
use crate::sandbox::{Order, Prepared, Purpose, Report, order_methods};
use crate::store::{Candidate, Rehash};
use crate::{Error, Result};

/// One Tester's command on a frozen candidate.
///
/// ```no_run
/// use coldroom::{Qa, Store, Verdict};
///
/// let candidate = Store::open(Store::default_dir()?)?.freeze("my-app")?;
/// let report = Qa::new(&candidate).command(["cargo", "test"]).run()?;
/// assert_eq!(report.verdict(), Some(Verdict::Pass));
/// # Ok::<(), coldroom::Error>(())
/// ```
#[must_use]
pub struct Qa {
    candidate: Candidate,
    bench: Option<Arc<Bench>>,
    workspace: Option<PathBuf>,
    evidence: Option<PathBuf>,
    pub(crate) order: Order,
}

impl Qa {
    /// A Tester of `candidate`.
    pub fn new(candidate: &Candidate) -> Self {
        let (candidate, order) = (candidate.clone(), Order::default());
        Self { candidate, bench: None, workspace: None, evidence: None, order }
    }

    /// A Tester that starts from a build already made. It needs its own policy.
    pub(crate) fn on(bench: &Arc<Bench>) -> Self {
        Self { bench: Some(Arc::clone(bench)), ..Self::new(bench.candidate()) }
    }

    /// The path at which the candidate appears. By default that is where it was frozen, or
    /// `/workspace` for one that was imported.
    pub fn workspace(mut self, path: impl Into<PathBuf>) -> Self {
        self.workspace = Some(path.into());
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

    order_methods!();

    fn place(&self) -> PathBuf {
        let origin = || self.candidate.origin().map(PathBuf::from);
        self.workspace.clone().or_else(origin).unwrap_or_else(|| "/workspace".into())
    }

    /// The sandbox that [`Self::run`] would make, but for what a build adds. Nothing is run.
    pub(crate) fn blueprint(&self) -> Result<Arc<Blueprint>> {
        Bench::new(&self.candidate, &self.place(), &self.order.policy)?.blueprint(&self.order)
    }

    /// Runs the build, if the policy has one, and then the command. Both hashes read every byte.
    pub fn run(mut self) -> Result<Report> {
        let recorder = self.recorder();
        let mut report = match &self.bench {
            Some(bench) => bench.test(self.order)?,
            None => Bench::build(&self.candidate, &self.place(), &self.order)?.test(self.order)?,
        };
        sign(recorder, &self.candidate, self.evidence.as_deref(), &mut report)?;
        Ok(report)
    }

    /// Makes this a run of its own, unless it logs to another.
    pub(crate) fn recorder(&mut self) -> Option<Recorder> {
        self.order.record(self.candidate.store().path(), "qa").inspect(Recorder::begin)
    }

    /// Builds, and takes the first hash, for a sandbox that is to stay up.
    pub(crate) fn trial(&self) -> Result<Trial> {
        let bench = Bench::build(&self.candidate, &self.place(), &self.order)?;
        if let Some(build) = bench.build_report().filter(|build| !build.success()) {
            let words = String::from_utf8_lossy(build.stderr());
            return Err(Error::failed(format!(
                "the build {}, or changed the candidate
{words}",
                build.outcome
            )));
        }
        let (setup, before) = (bench.set_up(&self.order, Purpose::Run)?, bench.hashes()?);
        let (evidence, overlay) = (self.evidence.clone(), self.order.policy.overlay == Some(true));
        Ok(Trial { setup, bench, before, evidence, overlay })
    }
}

/// A test that has begun.
pub(crate) struct Trial {
    setup: Setup,
    bench: Bench,
    before: Vec<Rehash>,
    evidence: Option<PathBuf>,
    overlay: bool,
}

impl Trial {
    pub(crate) fn blueprint(&self) -> &Prepared {
        &self.setup.blueprint
    }

    pub(crate) fn candidate(&self) -> &Candidate {
        self.bench.candidate()
    }

    /// Adds the verdict and the receipt to the report of the sandbox, which has ended.
    pub(crate) fn conclude(self, report: &mut Report, recorder: Option<Recorder>) -> Result<()> {
        self.bench.conclude(&self.setup, self.before, self.overlay, report)?;
        let candidate = self.bench.candidate();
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
    (report.run, report.receipt) = (Some(run), Some(receipt));
    Ok(())
}
