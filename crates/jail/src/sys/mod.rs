//! The system calls that no crate wraps safely. This directory is the only home of `unsafe`.
//!
//! Unless it says otherwise, each function here allocates nothing and takes no lock, so the child
//! of a threaded program may call it.

mod calls;
mod errno;
mod exec;
pub(crate) mod notify;
mod process;
mod stand_in;

pub use calls::unread_by_peer;
pub(crate) use calls::*;
pub(crate) use errno::from_nix;
pub use exec::CommandLine;
pub(crate) use exec::{SpawnError, spawn};
pub(crate) use process::*;
pub use process::{is_ignored, reaped_status};
pub(crate) use stand_in::in_user_namespace;
