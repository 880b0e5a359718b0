//! What becomes of a run's snapshots once they are graded.

use crate::audit::runs;
use crate::hoh::Run;
use crate::store::Store;
use crate::{Result, image};

/// Keeps those of its candidates for as long as the run exists.
pub(super) fn keep_candidates(store: &Store, run: &Run) -> Result<()> {
    let mut digests = run.state.results().filter_map(|(_, round)| round.snapshot());
    digests.try_for_each(|digest| image::keep_for(store, &image::open(store, digest)?, &run.dir))
}

/// Removes the snapshots of a finished run, unless something else keeps them.
pub(super) fn discard_those_of(store: &Store, run: &str) {
    let Ok(run) = runs::find(store.path(), run).and_then(|dir| Run::load(&dir)) else { return };
    let calls = run.state.loops.iter().flat_map(|each| each.calls());
    let first = run.state.start.snapshot.as_ref();
    let digests = calls.filter_map(|call| call.snapshot.as_ref()).filter(|it| Some(*it) != first);
    discard(store, digests.collect::<Vec<_>>().into_iter().rev());
}

/// A failure is no reason to lose a score, and `gc` removes what is left.
pub(super) fn discard<'a>(store: &Store, digests: impl IntoIterator<Item = &'a String>) {
    for digest in digests {
        if let Err(error) = image::discard(store, digest) {
            tracing::debug!("{error}");
        }
    }
}
