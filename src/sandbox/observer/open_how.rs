//! The arguments that `openat2` keeps in memory.

use super::calls::{Attempt, Name, Shape};
use super::task::Task;

pub(super) struct OpenHow {
    flags: u64,
    mode: u64,
    resolve: u64,
}

impl OpenHow {
    pub(super) fn read(task: &Task, args: &[u64; 6]) -> Option<Self> {
        let bytes = task.bytes(args[2], 3 * size_of::<u64>())?;
        let (&[flags, mode, resolve], _) = bytes.as_chunks().0.split_first_chunk()?;
        let [flags, mode, resolve] = [flags, mode, resolve].map(u64::from_ne_bytes);
        Some(Self { flags, mode, resolve })
    }

    pub(super) fn sets_id(&self) -> bool {
        self.mode & u64::from(libc::S_ISUID | libc::S_ISGID) != 0
    }

    /// That of the `openat` with these flags. Under a root of its own the path means something else.
    pub(super) fn attempt(&self, args: &[u64; 6]) -> Option<Attempt> {
        let as_openat = [args[0], args[1], self.flags, 0, 0, 0];
        let [attempt, _] = Shape::Open(Name::At(0), 2).attempts(&as_openat);
        attempt.filter(|_| self.resolve & libc::RESOLVE_IN_ROOT == 0)
    }
}
