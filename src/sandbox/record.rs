//! The record of a run in the store: its violations, its checkpoints and its report.

use std::sync::Arc;

use super::Report;
use crate::audit::{Log, Recorder};
use crate::checkpoint::{Scope, Tracker};
use crate::policy::{Blueprint, Policy};
use crate::store::Store;
use crate::{Error, Result};

pub(crate) struct RunRecord {
    recorder: Recorder,
    tracker: Option<Arc<Tracker>>,
    on_warning: Option<fn(&str)>,
    /// Those that the report has yet to get.
    warnings: Vec<String>,
}

impl RunRecord {
    pub(crate) fn new(recorder: Recorder, on_warning: Option<fn(&str)>) -> Self {
        Self { recorder, tracker: None, on_warning, warnings: Vec::new() }
    }

    /// Takes the checkpoint before the run.
    pub(crate) fn checkpoint(
        &mut self,
        store: &Store,
        blueprint: &Blueprint,
        policy: &Policy,
    ) -> Result<()> {
        let tracker =
            Tracker::begin(store, Scope::new(blueprint, policy)?, &self.recorder.name()?)?;
        self.warn(tracker.shortfall());
        self.tracker = Some(Arc::new(tracker));
        Ok(())
    }

    pub(crate) fn log(&self) -> Log {
        self.recorder.log()
    }

    pub(crate) fn tracker(&self) -> Option<Arc<Tracker>> {
        self.tracker.clone()
    }

    /// The command has run, so a failure to record it is only a warning.
    pub(crate) fn finish(mut self, report: &mut Report) {
        let mut warnings = Vec::new();
        report.enforced.checkpoints = self.tracker.take().map(|it| it.finish(&mut warnings));
        self.warn(warnings);
        report.warnings.append(&mut self.warnings);
        match self.recorder.finish(report) {
            Ok(run) => report.run = run,
            Err(error) => {
                let warning = format!("this run's violations are not kept: {error}");
                self.on_warning.inspect(|hear| hear(&warning));
                report.warnings.push(warning);
            }
        }
    }

    /// Ends a run that failed. It can be undone if it got as far as changing anything.
    pub(crate) fn abandon(mut self, error: Error) -> Error {
        let Some(tracker) = self.tracker.take() else { return error };
        let mut warnings = Vec::new();
        let checkpoints = tracker.finish(&mut warnings);
        if checkpoints.changed() == Some(0) && checkpoints.count() == 2 {
            _ = tracker.discard();
            return error;
        }
        self.recorder.keep();
        let undo = &checkpoints.undo_command;
        warnings.push(format!("the run changed the workspace: `{undo}` reverts that"));
        self.warn(warnings);
        error
    }

    fn warn(&mut self, warnings: impl IntoIterator<Item = String>) {
        for warning in warnings {
            self.on_warning.inspect(|hear| hear(&warning));
            self.warnings.push(warning);
        }
    }
}
