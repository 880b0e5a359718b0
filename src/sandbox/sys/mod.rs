//! The system calls that no crate wraps safely. This folder is the only home of `unsafe`.
//!
//! Unless it says otherwise, each function here allocates nothing and takes no lock, so the child
//! of a threaded program may call it.

#![allow(unsafe_code)]

mod calls;
mod exec;
pub(crate) mod notify;
mod process;

pub(crate) use calls::*;
pub(crate) use exec::{CommandLine, spawn};
pub(crate) use process::*;

use rustix::io::{Errno, Result};

/// Turns libc's -1 into the error.
fn check(result: impl Into<i64>) -> Result<i64> {
    match result.into() {
        -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        value => Ok(value),
    }
}
