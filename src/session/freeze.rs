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

    fn freeze(&mut self, store: &Store, workspace: &Path, selection: &Selection) -> Result<Frozen> {
        self.while_still("freeze", |_| store.freeze_selected(workspace, selection))
    }

    /// A process can have a timer send it SIGCONT, so a result counts only if nothing ran meanwhile.
    fn while_still<T>(&mut self, action: &str, work: impl Fn(&Self) -> Result<T>) -> Result<T> {
        for _ in 0..ATTEMPTS {
            let result = work(self);
            if self.has_stayed_still()? {
                return result;
            }
            self.settle()?;
        }
        let cause = "a process in the sandbox keeps waking from the pause";
        Err(Error::failed(format!("cannot {action}: {cause}")).with_help("end that process"))
    }
}
