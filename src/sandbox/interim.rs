//! The report of one command, in a sandbox that goes on afterwards.

use std::ffi::OsString;
use std::sync::{Arc, Weak};

use coldroom_jail::Applied;

use super::invocation::report_of;
use super::late::{self, SharedExtent};
use super::report::Enforced;
use super::running::{Remains, RunningSandbox};
use super::{Ended, PreparedSandbox, Report};
use crate::audit::{Log, Violations};

/// What such a report needs of a sandbox that has started.
pub(crate) struct Interim {
    blueprint: PreparedSandbox,
    applied: Applied,
    extent: Weak<SharedExtent>,
    violations: Violations,
}

impl Interim {
    pub(super) fn of(running: &RunningSandbox, blueprint: &PreparedSandbox) -> Self {
        Self {
            blueprint: blueprint.clone(),
            applied: running.jail.applied.clone(),
            extent: Arc::downgrade(&running.extent),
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
        let extent = self.extent.upgrade();
        let peers = extent.and_then(|it| Some(late::lock(&it).as_ref()?.network.peers()));
        let so_far = Remains {
            used: Default::default(),
            enforced: Enforced::new(&self.blueprint, &self.applied, peers.unwrap_or_default()),
            blueprint: self.blueprint.blueprint.clone(),
            published: Vec::new(),
            granted: Vec::new(),
        };
        report_of(&self.blueprint, command, ended, so_far, denied, warnings)
    }
}
