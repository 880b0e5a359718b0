//! The flags that every command takes.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::host_path::Destination;
use crate::session::reach;
use crate::store::Store;

/// Options of every command.
#[derive(clap::Args)]
pub(crate) struct Global {
    /// The store [default: $COLDROOM_STORE, else coldroom in XDG_STATE_HOME or ~/.local/state]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    store: Option<PathBuf>,
    /// Log each step on stderr
    #[arg(short, long, global = true, display_order = 101)]
    pub(super) verbose: bool,
}

impl Global {
    /// The folder of the store that the user chose, which may not exist yet.
    pub(crate) fn store_dir(&self) -> Result<PathBuf> {
        self.store.clone().map_or_else(Store::default_dir, Ok)
    }

    pub(crate) fn store(&self) -> Result<Store> {
        Store::open(self.store_dir()?).map(Store::with_progress)
    }

    /// The file that a flag names, for a command that works on a started sandbox.
    pub(super) fn destination_for(
        &self,
        sandbox: &str,
        path: Option<&Path>,
    ) -> Result<Option<Destination>> {
        let Some(path) = path else { return Ok(None) };
        Destination::choose(path, &reach::writable(&self.store_dir()?, sandbox)?).map(Some)
    }
}
