//! Who may loop on a workspace.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// Keeps other loops off a workspace. The lock is on the folder itself, so it leaves no file
/// there, holds across stores, and ends with the process.
pub(super) struct Lock(File);

impl Lock {
    pub(super) fn take(workspace: &Path) -> Result<Self> {
        let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(workspace);
        let folder = folder.cannot_at("open the workspace", workspace)?;
        // The sandbox of a loop that was just killed may hold the lock for an instant more.
        for _ in 0..50 {
            match folder.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                locked => return locked.map(|()| Self(folder)).cannot_at("lock", workspace),
            }
        }
        Err(Error::refused(format!("another loop is running in {}", printable(workspace)))
            .with_help("`coldroom status` shows it; for a second loop, use a copy of the project"))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread forked may share the descriptor.
        _ = self.0.unlock();
    }
}
