//! A machine's upper directory, on the store's disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use coldroom_jail::{Channel, Namespaces};

use super::root_size::{self, Watch};
use crate::Result;
use crate::error::Context;
use crate::policy::Blueprint;
use crate::store::{self, Store, TempDir};

/// In a temporary directory of the store, whose lock is taken before this is made.
const NAME: &str = "machine";

/// Dropping it removes all that the machine wrote. `gc` does that after a kill, and so does the
/// start of the next machine.
pub(super) struct MachineRoot {
    /// For [`coldroom_jail::Machine::upper`].
    pub(super) upper: PathBuf,
    /// In bytes.
    pub(super) limit: u64,
    is_new: bool,
    /// The watch ends when its sender is dropped, and gives its warnings.
    watch: Option<(Sender<()>, JoinHandle<Vec<String>>)>,
    /// A container has none: its engine keeps its root.
    directory: Option<TempDir>,
}

impl MachineRoot {
    pub(super) fn new(blueprint: &Blueprint) -> Result<Self> {
        let (upper, directory) = match blueprint.container.as_ref().and_then(|it| it.upper.clone())
        {
            Some(upper) => {
                // Overlayfs will not use the work directory of a `volatile` mount again.
                store::remove_tree(upper.join("work"))?;
                store::remove_tree(root_size::marker(&upper))?;
                (upper, None)
            }
            None => {
                let store =
                    blueprint.stores.first().cloned().map_or_else(Store::default_dir, Ok)?;
                let directory = Store::open(store)?.temp_dir()?;
                (directory.path().join(NAME), Some(directory))
            }
        };
        let is_new = !upper.exists();
        fs::create_dir_all(&upper).cannot_at("create", &upper)?;
        let limit = match blueprint.limits.root_size {
            Some(size) => size.into(),
            None => root_size::default_for(&upper).cannot_at("examine", &upper)?,
        };
        Ok(Self { upper, limit, is_new, watch: None, directory })
    }

    /// Starts to enforce the limit.
    pub(super) fn watch(&mut self, init: Arc<Channel>, namespaces: Namespaces) -> Result<()> {
        let upper = self.upper.clone();
        let watch = Watch { upper, limit: self.limit, is_new: self.is_new, init, namespaces };
        let sweeps = self.directory.is_some();
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("root-size".into()).spawn(move || {
            thread::scope(|scope| {
                // This can take long, and the limit holds meanwhile.
                if sweeps {
                    _ = thread::Builder::new().spawn_scoped(scope, || sweep_beside(&watch.upper));
                }
                watch.run(&stopped)
            })
        });
        self.watch = Some((stop, thread.cannot("start a thread")?));
        Ok(())
    }

    /// Ends the watch, and gives its warnings.
    pub(super) fn finish(&mut self) -> Vec<String> {
        let Some((stop, thread)) = self.watch.take() else { return Vec::new() };
        drop(stop);
        thread.join().unwrap_or_else(|_| vec!["the watch on `root_size` failed".into()])
    }
}

impl Drop for MachineRoot {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Removes the roots of machines that were killed. `upper` is STORE/tmp/NAME/d/machine.
fn sweep_beside(upper: &Path) {
    let Some(own) = upper.ancestors().nth(2) else { return };
    let (Some(all), Ok(within)) = (own.parent(), upper.strip_prefix(own)) else { return };
    for other in store::names_in(all).unwrap_or_default().iter().map(|name| all.join(name)) {
        if other.join(within).exists()
            && let Ok(Some(_lock)) = store::lock_if_idle(&other)
            && let Err(error) = store::remove_tree(&other)
        {
            tracing::debug!(%error, "left for gc");
        }
    }
}
