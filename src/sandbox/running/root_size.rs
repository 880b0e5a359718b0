//! Enforces `root_size` with no quota: it measures the root whenever the disk has lost enough room.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use coldroom_jail::{Channel, Namespaces, Query, Request};

use crate::host_path::disk_usage;
use crate::policy::units::Size;
use crate::store::FileLock;

const USUAL_LIMIT: u64 = 32 << 30;
/// In bytes a second. The disk is looked at before a writer this fast could reach the limit.
const FASTEST_WRITER: f64 = (4u64 << 30) as f64;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A disk with less room than this counts as full.
const NEARLY_FULL: u64 = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(5);
const ATTEMPTS_TO_SEAL: u32 = 250;

/// A file that exists once the limit was reached. Each command's supervisor looks for it.
pub(in crate::sandbox) fn marker(upper: &Path) -> PathBuf {
    upper.join("full")
}

/// Whether the limit was reached. This waits while it is being enforced, so that the command after
/// a killed one finds the root read-only, and is not killed in its turn.
pub(in crate::sandbox) fn was_reached(marker: &Path) -> bool {
    let Ok(file) = File::open(marker) else { return false };
    let started = Instant::now();
    while file.try_lock_shared().is_err() && started.elapsed() < PATIENCE {
        std::thread::sleep(SHORTEST_PAUSE);
    }
    true
}

/// One machine leaves a quarter of the disk's free space.
pub(crate) fn default_for(upper: &Path) -> rustix::io::Result<u64> {
    Ok((free_space(upper)? / 4 * 3).min(USUAL_LIMIT))
}

fn free_space(path: &Path) -> rustix::io::Result<u64> {
    rustix::fs::statvfs(path).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub(super) struct Watch {
    pub(super) upper: PathBuf,
    pub(super) limit: u64,
    /// Whether the root starts empty.
    pub(super) is_new: bool,
    pub(super) init: Arc<Channel>,
    pub(super) namespaces: Namespaces,
}

impl Watch {
    /// Returns its warnings once the limit is reached, or the sender of `stopped` is dropped.
    pub(super) fn run(&self, stopped: &Receiver<()>) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut free = free_space(&self.upper).unwrap_or(0);
        // The last measurement, and all that the disk has lost since, to whomever.
        let mut estimate = if self.is_new { 0 } else { self.limit };
        let mut measured_at = Instant::now();
        let mut cost = Duration::ZERO;
        let mut has_changed = false;
        loop {
            let room = self.limit.saturating_sub(estimate) as f64;
            let pause =
                Duration::from_secs_f64(room / FASTEST_WRITER).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                return warnings;
            }
            let before = std::mem::replace(&mut free, free_space(&self.upper).unwrap_or(0));
            estimate = estimate.saturating_add(before.saturating_sub(free));
            has_changed |= free != before;
            if free < NEARLY_FULL && free < before && warnings.is_empty() {
                warnings.push("the store's disk was nearly full while this machine ran".into());
            }
            // What another program frees can hide what the machine takes.
            let is_stale = has_changed && measured_at.elapsed() > (pause * 10).max(cost * 50);
            if is_stale || estimate >= self.limit && measured_at.elapsed() > cost {
                let started = Instant::now();
                let Some(used) = self.measure() else { continue };
                if used >= self.limit {
                    warnings.push(self.enforce());
                    return warnings;
                }
                estimate = used;
                cost = started.elapsed();
                measured_at = Instant::now();
                has_changed = false;
            }
        }
    }

    fn measure(&self) -> Option<u64> {
        let processes = self.init.ask(Query::Proc { signal_all: None }, Some(PATIENCE)).ok();
        let measured = self.namespaces.inspect(|| {
            let deleted = processes.as_ref().map_or(0, disk_usage::of_deleted_files);
            disk_usage::of_tree(&self.upper).saturating_add(deleted)
        });
        measured.ok()
    }

    /// The machine stays up for its files to be read, unless the host needs the room back.
    fn enforce(&self) -> String {
        let marked =
            File::create(marker(&self.upper)).and_then(|file| FileLock::on(file, File::lock));
        let has_room = free_space(&self.upper).is_ok_and(|free| free >= NEARLY_FULL);
        let what = if marked.is_ok() && has_room && self.kill_and_seal() {
            "its processes were killed, and it became read-only"
        } else {
            _ = self.init.request(Request::Kill);
            "the machine was ended"
        };
        format!("the machine's root reached its size of {}, so {what}", Size(self.limit))
    }

    fn kill_and_seal(&self) -> bool {
        for _ in 0..ATTEMPTS_TO_SEAL {
            let kill = Query::Proc { signal_all: Some(libc::SIGKILL) };
            if self.init.ask(kill, Some(PATIENCE)).is_err() {
                return false;
            }
            if self.namespaces.seal_root().is_ok() {
                return true;
            }
            std::thread::sleep(SHORTEST_PAUSE);
        }
        false
    }
}
