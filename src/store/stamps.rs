//! The stat cache: which files of a workspace are as they were at its last freeze.
//!
//! It names that freeze's candidate and holds one stamp for each entry. Digests come from the
//! candidate, so a hit also shows that the store has the bytes, and damage only causes misses.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::Stat;
use rustix::time::{ClockId, clock_gettime};

use super::manifest::take;
use super::{CandidateId, Store, TempDir, header, layout, names_in, remove_tree, versioned};
use crate::Result;
use crate::error::Context;

const FORMAT: &str = "coldroom-stamps";
const SECOND: i64 = 1_000_000_000;

/// Device, inode, mtime and ctime. No program can choose a file's ctime. The default matches no file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp(pub(super) [i64; 4]);

impl Stamp {
    pub(crate) fn of(status: &Stat) -> Self {
        Self([
            status.st_dev as i64,
            status.st_ino as i64,
            nanoseconds(status.st_mtime, status.st_mtime_nsec as i64),
            nanoseconds(status.st_ctime, status.st_ctime_nsec as i64),
        ])
    }

    /// The device and the inode.
    pub(crate) fn identity(self) -> [i64; 2] {
        [self.0[0], self.0[1]]
    }

    /// When the inode last changed, in nanoseconds since 1970.
    pub(crate) fn changed_at(self) -> i64 {
        self.0[3]
    }

    /// Whether both are of one inode, with no write between them. A new link or mode is no write.
    pub(crate) fn is_unwritten_since(self, earlier: Self) -> bool {
        self.0[..3] == earlier.0[..3]
    }

    /// The stamp, if any write after `start` is sure to move it. A file's clock ticks coarsely, so
    /// a second write within one tick would not.
    pub(crate) fn if_settled(self, start: i64) -> Self {
        let [.., ctime] = self.0;
        let tick = if ctime % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
        if ctime.saturating_add(tick) < start { self } else { Self::default() }
    }
}

/// The time on the clock that stamps files.
pub(crate) fn now() -> i64 {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    nanoseconds(time.tv_sec, time.tv_nsec)
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.wrapping_mul(SECOND).wrapping_add(fraction)
}

/// The cache of one workspace.
pub(super) struct StampCache(pub(super) PathBuf);

impl StampCache {
    pub(super) fn of(store: &Store, workspace: &Path) -> Self {
        Self(layout::stamps_of(&store.path, workspace))
    }

    pub(super) fn read(&self) -> Option<(CandidateId, Vec<Stamp>)> {
        let encoded = fs::read(&self.0).ok()?;
        let mut rest = versioned(&encoded, FORMAT, &self.0).ok()?;
        let id = CandidateId(take(&mut rest)?);
        let stamps = rest.as_chunks().0.as_chunks().0.iter();
        Some((id, stamps.map(|fields| Stamp(fields.map(i64::from_le_bytes))).collect()))
    }

    pub(super) fn write(&self, temp: &TempDir, id: CandidateId, stamps: &[Stamp]) -> Result<()> {
        let mut encoded = header(FORMAT).into_bytes();
        encoded.reserve(32 + size_of_val(stamps));
        encoded.extend(id.0);
        for stamp in stamps {
            encoded.extend_from_slice(stamp.0.map(i64::to_le_bytes).as_flattened());
        }
        let draft = temp.path().join("stamps");
        fs::write(&draft, encoded).cannot_at("write", &draft)?;
        // Renaming over a file makes ext4 flush the new one first, which a cache is not worth.
        let _ = fs::remove_file(&self.0);
        fs::rename(&draft, &self.0).cannot_at("write", &self.0)
    }

    /// Makes the next freeze of every workspace read its files, and so restore lost objects.
    pub(super) fn clear_all(store: &Store) -> Result<()> {
        let dir = layout::stamps(&store.path);
        names_in(&dir)?.iter().try_for_each(|name| remove_tree(dir.join(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_written_within_a_tick_of_the_freeze_is_not_cached() {
        let kept = |ctime, start| Stamp([1, 2, 3, ctime]).if_settled(start) != Stamp::default();
        assert!(!kept(SECOND + 1, SECOND + 1) && !kept(SECOND + 1, SECOND + SECOND / 100));
        assert!(kept(SECOND + 1, 2 * SECOND));
        // Whole seconds suggest a file system that keeps nothing finer.
        assert!(!kept(SECOND, 2 * SECOND) && kept(SECOND, 4 * SECOND));
    }
}
