//! What a run is doing at this moment. The journal has only what has finished.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::audit::Time;
use crate::harness::{AgentRole, Usage};
use crate::policy::{Version, words};

const FILE: &str = "live.json";

words! {
    pub(crate) enum Activity {
        Planner = "planner",
        Baseline = "baseline",
        Developer = "developer",
        Checks = "checks",
        Replay = "replay",
        Tester = "tester",
        Judging = "judging",
        Trials = "trials",
    }
}

impl From<AgentRole> for Activity {
    fn from(role: AgentRole) -> Self {
        match role {
            AgentRole::Planner => Self::Planner,
            AgentRole::Developer => Self::Developer,
            AgentRole::Tester => Self::Tester,
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LiveStatus {
    pub version: Version,
    #[serde(rename = "loop")]
    pub index: u32,
    pub activity: Activity,
    pub since: Time,
    /// The same moment by the clock that cannot step. 0.1.0 did not write it.
    #[serde(default)]
    pub since_boot_ms: Option<u64>,
    /// Of the whole run, with the call under way.
    pub usage: Usage,
}

fn since_boot() -> Duration {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::try_from(now).unwrap_or_default()
}

impl LiveStatus {
    pub(super) fn begin(index: u32, activity: Activity, usage: Usage) -> Self {
        let since_boot_ms = Some(since_boot().as_millis() as u64);
        Self { version: Version, index, activity, since: Time::now(), since_boot_ms, usage }
    }

    /// How long the activity has gone on.
    pub(crate) fn elapsed(&self) -> Duration {
        match self.since_boot_ms {
            Some(start) => since_boot().saturating_sub(Duration::from_millis(start)),
            None => self.since.0.elapsed().unwrap_or_default(),
        }
    }

    pub(crate) fn read(run: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(run.join(FILE)).ok()?).ok()
    }

    /// A failure only leaves `status` behind, and the next record reports its cause.
    pub(super) fn write(&self, run: &Path) {
        let draft = run.join(FILE).with_extension("new");
        let json = serde_json::to_vec(self).expect("plain data");
        _ = fs::write(&draft, json).and_then(|()| fs::rename(&draft, run.join(FILE)));
    }

    pub(super) fn clear(run: &Path) {
        _ = fs::remove_file(run.join(FILE));
    }
}
