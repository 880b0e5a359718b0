//! Keeps hidden and protected paths so while the command runs.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::process::Pid;

use crate::Result;
use crate::policy::Blueprint;

pub(crate) struct Guard {}

impl Guard {
    /// Runs before anything is mounted.
    pub(super) fn before(_: &Blueprint) -> Result<Self> {
        Ok(Self {})
    }

    /// Runs while init's namespaces can still be opened through /proc.
    pub(super) fn attach(&mut self, _init: Pid) -> Result<()> {
        Ok(())
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        None
    }

    /// Runs when the descriptor is readable or the time has come. An error stops the run.
    pub(super) fn check(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs once nothing is left inside, and returns warnings.
    pub(super) fn after(self, _warnings: &mut Vec<String>) -> Result<()> {
        Ok(())
    }
}
