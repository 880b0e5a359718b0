//! Verifies a run.

use std::path::Path;

use serde::Serialize;

use super::PublicKey;
use super::chain::{self, Chain};
use super::entry::State;
use super::stream::Stream;
use crate::Result;

/// A run that is as it was signed.
#[derive(Debug, Serialize)]
pub(crate) struct Intact {
    pub(crate) run: String,
    pub(crate) state: State,
    pub(crate) records: usize,
    pub(crate) files: usize,
}

/// Verifies the run in `dir`. A mismatch is an error of the kind `Corrupt`.
pub(crate) fn run(dir: &Path, key: &PublicKey) -> Result<Intact> {
    let chain = Chain::read(dir, Some(key))?;
    let files = chain.check_files()?;
    for stream in Stream::ALL {
        chain.check_stream(stream)?;
    }
    Ok(Intact { run: chain.head.run, state: chain.state, records: chain.head.records, files })
}

/// How far a run has come, by its head alone.
pub(crate) fn state(dir: &Path) -> Result<State> {
    chain::read_state(dir, None).map(|(_, state)| state)
}
