//! One cgroup that Coldroom made. Its maker holds a lock on it, which the kernel drops at a kill.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{Access, access};

use crate::error::{Context, Result};

const PREFIX: &str = "coldroom-run-";
/// How long killed processes get to leave a group. After that, it is left to a sweep.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    One = 1,
    Two = 2,
}

pub(super) struct Group {
    pub(super) path: PathBuf,
    pub(super) version: Version,
    _lock: File,
}

impl Group {
    pub(super) fn create(parent: &Path, version: Version) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        loop {
            let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
            let path = parent.join(format!("{PREFIX}{}-{serial}", std::process::id()));
            match fs::create_dir(&path) {
                // Process ids repeat across PID namespaces.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                made => made.cannot_at("make a cgroup in", parent)?,
            }
            // Until it is locked, another Coldroom's sweep may take the group for a dead one.
            let lock = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened.cannot_at("open", &path)?,
            };
            match lock.try_lock() {
                Err(fs::TryLockError::WouldBlock) => continue,
                locked => locked.cannot_at("lock", &path)?,
            }
            if path.exists() {
                return Ok(Self { path, version, _lock: lock });
            }
        }
    }

    pub(super) fn has(&self, file: &str) -> bool {
        self.path.join(file).exists()
    }

    pub(super) fn write(&self, file: &str, value: impl Display) -> Result<()> {
        let path = self.path.join(file);
        fs::write(&path, value.to_string()).cannot_at("write", path)
    }

    pub(super) fn number(&self, file: &str) -> Option<u64> {
        read(&self.path, file).trim().parse().ok()
    }

    pub(super) fn field(&self, file: &str, key: &str) -> Option<u64> {
        field(&self.path, file, key)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let start = Instant::now();
        while fs::remove_dir(&self.path).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
            && start.elapsed() < PATIENCE
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Moving a process takes the right to write `cgroup.procs` of a group that holds both ends.
pub(super) fn is_writable(group: &Path) -> bool {
    [group, &group.join("cgroup.procs")].iter().all(|path| access(*path, Access::WRITE_OK).is_ok())
}

/// A file of a group. That of a controller which is off reads as empty.
pub(super) fn read(group: &Path, file: &str) -> String {
    fs::read_to_string(group.join(file)).unwrap_or_default()
}

/// A value in a file of `key value` lines.
pub(super) fn field(group: &Path, file: &str, key: &str) -> Option<u64> {
    let text = read(group, file);
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// Removes the empty groups in `parent` whose makers are dead, and counts them.
pub(super) fn sweep(parent: &Path) -> usize {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    let is_removed = |path: &PathBuf| {
        File::open(path).is_ok_and(|lock| lock.try_lock().is_ok() && fs::remove_dir(path).is_ok())
    };
    ours.map(|entry| entry.path()).filter(is_removed).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_takes_the_dead_and_leaves_the_living_and_foreign_groups() {
        let parent = tempfile::tempdir().unwrap();
        let [dead, foreign] = ["coldroom-run-1-0", "other"].map(|name| parent.path().join(name));
        [&dead, &foreign].into_iter().for_each(|path| fs::create_dir(path).unwrap());
        let living = Group::create(parent.path(), Version::Two).unwrap();
        assert_eq!(sweep(parent.path()), 1);
        assert!(!dead.exists() && foreign.exists() && living.path.exists());
        drop(living);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
    }
}
