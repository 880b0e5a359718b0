//! The way to run a Planner's or a Developer's command.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::invocation::{Invocation, builder_methods};
use super::{PreparedSandbox, Purpose, Report, RunRecord};
use crate::Result;
use crate::audit::Recorder;
use crate::policy::unused::{self, Freezing};
use crate::policy::{Access, Blueprint, Mount, Project, Role, RunSpec};
use crate::store::Store;

/// One command in a sandbox of its own. Any thread may run one.
///
/// ```
/// use coldroom::{Policy, Role, Sandbox};
///
/// # let project = tempfile::tempdir()?;
/// # std::fs::create_dir(project.path().join("tests"))?;
/// let report = Sandbox::new(Role::Developer, project.path())
///     .policy(Policy::new().protect("tests"))
///     .command(["touch", "notes.txt"])
///     .run()?;
/// assert!(report.success());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Sandbox {
    pub(crate) invocation: Invocation,
}

impl Sandbox {
    /// A sandbox on the live project. A Tester needs a candidate, and so [`Qa`](crate::Qa).
    pub fn new(role: Role, workspace: impl Into<PathBuf>) -> Self {
        Self { invocation: Invocation::new(RunSpec::new(role, workspace)) }
    }

    /// The store that records violations, and that the command may not see. The default store is
    /// kept out of sight in any case.
    pub fn store(self, store: &Store) -> Self {
        self.store_dir(store.path())
    }

    /// Like [`Self::store`], for a store that need not exist.
    pub(crate) fn store_dir(mut self, dir: &Path) -> Self {
        self.invocation.spec.store = Some(dir.to_owned());
        self
    }

    /// Shows an empty, read-only folder in place of the project.
    pub fn without_project(mut self) -> Self {
        self.invocation.spec.project = Project::Absent;
        self
    }

    builder_methods!();

    /// Shows a host path elsewhere inside. No rule for grants applies, so it may be in the store.
    pub(crate) fn mount(
        mut self,
        host: impl AsRef<Path>,
        inside: impl Into<PathBuf>,
        access: Access,
    ) -> Self {
        self.invocation.spec.extra.push(Mount::own(host.as_ref(), inside.into(), access));
        self
    }

    pub(crate) fn has_project(&self) -> bool {
        matches!(self.invocation.spec.project, Project::Live)
    }

    pub(crate) fn prepare(&self, purpose: Purpose) -> Result<PreparedSandbox> {
        PreparedSandbox::new(&self.invocation.spec, purpose)
    }

    /// The sandbox that [`Self::run`] would make.
    pub(crate) fn blueprint(&self) -> Result<Arc<Blueprint>> {
        Ok(self.prepare(Purpose::Explain)?.blueprint)
    }

    /// The request for one command, with a warning for each setting that it leaves unused.
    pub(crate) fn checked_spec(&self) -> RunSpec {
        let mut spec = self.invocation.spec.clone();
        // A step of a larger run has that run's log, and shares its policy with the other steps.
        if self.invocation.log.is_none() || spec.policy.attended {
            let mut rest = spec.policy.clone();
            if self.has_checkpoints() {
                rest.checkpoint = None;
                rest.scratch.clear();
                rest.include.clear();
            }
            spec.warnings = unused::without_candidate(&rest, Freezing::Never);
            if !self.has_project() {
                spec.warnings.extend(unused::without_project(&spec.policy));
            }
        }
        spec
    }

    fn has_checkpoints(&self) -> bool {
        let RunSpec { role, policy, .. } = &self.invocation.spec;
        policy.checkpoint == Some(true) && role.writes_project() && self.has_project()
    }

    /// Runs the command to its end. Nothing that it started is left.
    pub fn run(mut self) -> Result<Report> {
        let blueprint = PreparedSandbox::new(&self.checked_spec(), Purpose::Run)?;
        let store = match self.has_checkpoints() && self.invocation.log.is_none() {
            true => Some(self.invocation.spec.store.clone().map_or_else(Store::default_dir, Ok)?),
            false => None,
        };
        let Some(recorder) = self.recorder() else { return self.invocation.run(&blueprint) };
        let mut record = RunRecord::new(recorder, self.invocation.on_warning);
        if let Some(store) = store {
            let mut store = Store::open(store)?;
            if self.invocation.foreground {
                store = store.with_progress();
            }
            record.checkpoint(&store, &blueprint, &self.invocation.spec.policy)?;
        }
        match self.invocation.run(&blueprint) {
            Ok(mut report) => {
                record.finish(&mut report);
                Ok(report)
            }
            Err(error) => Err(record.abandon(error)),
        }
    }

    /// A caller with no HOME may have no store, and then only the report has the violations.
    pub(crate) fn recorder(&mut self) -> Option<Recorder> {
        let store = self.invocation.spec.store.clone().or_else(|| Store::default_dir().ok())?;
        self.invocation.record(&store, "run")
    }
}
