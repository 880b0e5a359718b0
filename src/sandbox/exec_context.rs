//! What every command of a sandbox starts with.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use coldroom_jail::Jail;
use coldroom_jail::cgroup::Counter;
use serde::{Deserialize, Serialize};

use super::running::root_size;
use crate::policy::Blueprint;
use crate::policy::blueprint::Account;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ExecContext {
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) folder: OsString,
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_output: Option<u64>,
    /// The id that must own a pipe for the command to reopen it, if that is not the caller's.
    pub(crate) pipe_owner: Option<u32>,
    /// The uids that a command may have.
    pub(crate) uids: std::ops::Range<u32>,
    pub(crate) counters: Vec<Counter>,
    /// Who a machine's commands are, unless that is uid 0.
    #[serde(default)]
    pub(crate) account: Option<Account>,
    /// For a machine, a file that exists once its root has reached `root_size`.
    #[serde(default)]
    pub(crate) root_marker: Option<OsString>,
}

impl ExecContext {
    pub(super) fn new(blueprint: &Blueprint, jail: &Jail) -> Self {
        Self {
            env: blueprint.env.clone().into_iter().collect(),
            folder: blueprint.folder.clone().into(),
            timeout: blueprint.limits.timeout.map(Duration::from),
            max_output: blueprint.limits.max_output.map(u64::from),
            pipe_owner: jail.applied.pipe_owner,
            uids: jail.applied.uids.clone(),
            counters: jail.cgroup.counters(),
            account: blueprint.machine.as_ref().and_then(|machine| machine.account.clone()),
            root_marker: jail.applied.upper.as_deref().map(|upper| root_size::marker(upper).into()),
        }
    }

    pub(crate) fn is_root_full(&self) -> bool {
        self.root_marker.as_ref().is_some_and(|marker| root_size::was_reached(marker.as_ref()))
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.folder.clone().into()
    }
}
