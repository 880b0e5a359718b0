//! Turns the errors of libc and nix into those of rustix.

use rustix::io::{Errno, Result};

/// Turns libc's -1 into the error.
pub(super) fn check(result: impl Into<i64>) -> Result<i64> {
    match result.into() {
        -1 => Err(from_nix(nix::errno::Errno::last())),
        value => Ok(value),
    }
}

pub(crate) fn from_nix(errno: nix::errno::Errno) -> Errno {
    // nix gives 0 for a number that it does not know.
    Errno::from_raw_os_error((errno as i32).max(1))
}
