//! What `gc` does to checkpoints.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use super::series::amend_from;
use super::{Listing, Series, State};
use crate::error::Context;
use crate::store::gc::{Collected, GcMode};
use crate::store::id::Digest;
use crate::store::{Store, layout, remove_tree};
use crate::{ErrorKind, Result};

impl Store {
    /// Removes the runs with checkpoints that ended at least `retention` ago, and the checkpoints of
    /// runs that the user removed. Gives the files that the other checkpoints hold.
    pub(in crate::store) fn expire_series(
        &self,
        retention: Option<Duration>,
        mode: GcMode,
        collected: &mut Collected,
    ) -> Result<HashSet<Digest>> {
        let mut live = HashSet::new();
        for history in self.histories()? {
            let mut bases = HashSet::new();
            for series in history.series()? {
                let run = layout::runs(&self.path).join(&series.run);
                let age = series.last_seen_alive()?.elapsed().unwrap_or_default();
                let is_wanted = retention.is_none_or(|retention| age < retention)
                    && run.try_exists().unwrap_or(true);
                if is_wanted || series.state()? == State::Running {
                    add_files(&series, &mut bases, &mut live)?;
                    continue;
                }
                if mode == GcMode::Remove {
                    remove_tree(&run)?;
                    series.discard()?;
                }
                collected.runs.push(series.run);
            }
            if mode == GcMode::Remove {
                // It goes only if it is empty.
                _ = fs::remove_dir(&history.dir);
            }
        }
        Ok(live)
    }
}

/// `bases` are the inodes of those that have been read.
fn add_files(series: &Series, bases: &mut HashSet<u64>, live: &mut HashSet<Digest>) -> Result<()> {
    let base = series.dir.join(layout::series::BASE);
    let is_new = bases.insert(base.metadata().cannot_at("examine", &base)?.ino());
    let amendments = (0..series.count()).map(|number| series.file(number));
    for path in is_new.then_some(base).into_iter().chain(amendments) {
        let mut listing = Listing::default();
        match amend_from(&mut listing, &path) {
            // Nothing can be restored through a damaged listing.
            Err(error) if error.kind() == ErrorKind::Corrupt => {}
            read => read?,
        }
        let entries = listing.directories.values().flat_map(|directory| &directory.entries);
        live.extend(entries.filter_map(|(_, node)| node.digest()));
    }
    Ok(())
}
