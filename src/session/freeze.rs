//! Freezes the workspace of a sandbox that is up, at a moment when nothing in it runs.

use std::path::Path;

use crate::policy::selection::Selection;
use crate::store::{Frozen, Store};
use crate::{Error, Result};

const ATTEMPTS: usize = 5;

/// A sandbox that takes no new command, and that goes on when this is dropped.
pub(crate) trait Paused {
    /// Stops again whatever has woken.
    fn settle(&mut self) -> Result<()>;

    /// Whether no process has run since the sandbox was paused or settled.
    fn has_stayed_still(&self) -> Result<bool>;

    /// A process can have a timer send it SIGCONT, so a result counts only if nothing ran meanwhile.
    fn freeze(&mut self, store: &Store, workspace: &Path, selection: &Selection) -> Result<Frozen> {
        for _ in 0..ATTEMPTS {
            let frozen = store.freeze_selected(workspace, selection);
            if self.has_stayed_still()? {
                return frozen;
            }
            self.settle()?;
        }
        Err(Error::failed("cannot freeze: a process in the sandbox keeps waking from the pause")
            .with_help("end it, or stop the sandbox and freeze its workspace"))
    }
}
