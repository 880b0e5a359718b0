//! Checks the view after `pivot_root`, so that a mistake in building it stops the run.

use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::{CWD, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use super::failure::{During, Outcome};
use crate::mount::{self, copy, open};
use crate::plan::{Operation, Plan};
use crate::step::Step;

/// What a mismatch is reported as. No call here fails with it.
const MISMATCH: Errno = Errno::NOTRECOVERABLE;

pub(super) fn view<'a>(plan: &'a Plan, old_root: BorrowedFd) -> Outcome<'a> {
    old_root_is_gone(plan, old_root).during(Step::ConfirmOldRootGone)?;
    for operation in &plan.operations {
        is_as_planned(operation).during_at(Step::ConfirmMount, &operation.target.absolute)?;
    }
    Ok(())
}

fn old_root_is_gone(plan: &Plan, old_root: BorrowedFd) -> Result<()> {
    // A path that starts with `/` misses a mount that is stacked on the root, and `..` finds it.
    let top = mount::id(CWD, c"/..")?;
    // The kernel copies only a mount that is in this namespace.
    let is_detached = copy(old_root, c"").err() == Some(Errno::INVAL);
    check(is_detached && Some(top) == plan.operations[0].mount_id.get())
}

fn is_as_planned(operation: &Operation) -> Result<()> {
    let Some(planned) = operation.mount_id.get() else { return Ok(()) };
    let found = open(CWD, &operation.target.absolute)?;
    check(mount::id(found.as_fd(), c"")? == planned)?;
    // A mount of a host's file system can be read-only though writing was granted.
    let flags = rustix::fs::fstatvfs(&found)?.f_flag;
    check(flags.contains(StatVfsMountFlags::NOSUID) || operation.is_machine_root())?;
    check(flags.contains(StatVfsMountFlags::RDONLY) || !operation.is_read_only())
}

fn check(holds: bool) -> Result<()> {
    if holds { Ok(()) } else { Err(MISMATCH) }
}
