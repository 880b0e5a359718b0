//! The report of one command, in a sandbox that goes on afterwards.

use std::ffi::OsString;

use super::invocation::report_of;
use super::report::Enforced;
use super::running::{Remains, RunningSandbox};
use super::{Ended, PreparedSandbox, Report};
use crate::audit::{Log, Violations};

/// What such a report needs of a sandbox that has started.
pub(crate) struct Interim {
    blueprint: PreparedSandbox,
    enforced: Enforced,
    violations: Violations,
}

impl Interim {
    pub(super) fn of(running: &RunningSandbox, blueprint: &PreparedSandbox) -> Self {
        Self {
            blueprint: blueprint.clone(),
            enforced: Enforced::new(blueprint, &running.jail.applied),
            violations: running.violations.clone(),
        }
    }

    /// Sends the violations from now on to `log`.
    pub(crate) fn log_to(&self, log: Option<Log>) {
        self.violations.log_to(log);
    }

    /// It has the violations since the last report. No log gets those that follow.
    pub(crate) fn report(&self, command: &[OsString], ended: Ended) -> Report {
        let denied = self.violations.finish();
        self.log_to(None);
        let warnings = [self.blueprint.warnings.clone(), ended.warnings()].concat();
        let so_far = Remains {
            used: Default::default(),
            enforced: self.enforced.clone(),
            blueprint: self.blueprint.blueprint.clone(),
            published: Vec::new(),
            granted: Vec::new(),
        };
        report_of(&self.blueprint, command, ended, so_far, denied, warnings)
    }
}
