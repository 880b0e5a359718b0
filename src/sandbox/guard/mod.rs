//! Keeps hidden and protected paths so while the command runs, and looks for what it planted.

mod late;
mod locks;
mod own_copies;
mod placeholders;
pub(super) mod unadopted;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Instant;

use coldroom_jail::Namespaces;

pub(super) use self::late::{LateWatch, ReadyWatch};
use self::placeholders::Placeholders;
use self::watch::Watch;
use crate::Result;
use crate::policy::Blueprint;
use crate::policy::guards::{OwnChange, PostRunScan};
use crate::text::printable;

const MOST_WARNINGS: usize = 50;

pub(crate) struct Guard {
    watch: Watch,
    namespaces: Option<Namespaces>,
    scan: PostRunScan,
    copied: Option<String>,
    _placeholders: Placeholders,
}

/// What became of git's attempts to replace a protected config.
#[derive(Default)]
pub(super) struct ConfigSaves {
    /// By git folder.
    pub(super) done: BTreeMap<PathBuf, OwnChange>,
    pub(super) refused: BTreeSet<PathBuf>,
}

impl Guard {
    /// Runs before anything is mounted.
    pub(super) fn before(blueprint: &Blueprint) -> Result<Self> {
        let guards = &blueprint.guards;
        let names = guards.shared_files.iter().flat_map(|file| &file.names);
        let compared = names.filter(|name| guards.scan.compares(name)).cloned();
        let changes: Vec<OwnChange> = compared.map(OwnChange::begin).collect();
        let copied = own_copies::make(&guards.shared_files)?;
        let mut scan = guards.scan.clone();
        changes.into_iter().for_each(|change| scan.excuse(&change.done()));
        Ok(Self {
            _placeholders: Placeholders::make(&guards.placeholders)?,
            watch: Watch::new(&guards.watched),
            namespaces: None,
            scan,
            copied,
        })
    }

    /// The observer knows what the watch can only guess.
    pub(super) fn hear(&mut self, saves: &ConfigSaves) {
        saves.done.values().for_each(|change| self.scan.excuse(change));
        self.watch.unsaved.clone_from(&saves.refused);
    }

    /// The jail keeps its namespaces if any path is watched.
    pub(super) fn attach(&mut self, namespaces: Option<Namespaces>) {
        self.namespaces = namespaces;
    }

    /// For a container, which may have borrowed a mount just when one of its masks was off.
    pub(super) fn confirm_masks(&self) -> Result<()> {
        self.namespaces.as_ref().map_or(Ok(()), |namespaces| self.watch.mask_all(namespaces))
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.watch.descriptor()
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        self.watch.wake_at()
    }

    /// Runs when the descriptor is readable or the time has come. An error stops the run.
    pub(super) fn check(&mut self) -> Result<()> {
        match &self.namespaces {
            Some(namespaces) => self.watch.check(namespaces),
            None => Ok(()),
        }
    }

    /// Runs once nothing is left inside, however the run ended.
    pub(super) fn after(mut self, warnings: &mut Vec<String>) -> Result<()> {
        warnings.extend(self.copied.take());
        let held = self.watch.finish();
        let scanned = self.scan.finish()?;
        // Without the record they are protected, like any other repository.
        _ = scanned.unadopted.as_ref().map(unadopted::write);
        let mut changes = scanned.changes;
        changes.extend(self.watch.notes());
        let shown = changes.iter().take(MOST_WARNINGS);
        warnings.extend(shown.map(|(path, what)| format!("{} {what}", printable(path))));
        if changes.len() > MOST_WARNINGS {
            let more = changes.len() - MOST_WARNINGS;
            warnings.push(format!("{more} more paths changed, and may be repositories: do not run git before you have looked"));
        }
        warnings.extend(scanned.unasked);
        warnings.extend(self.scan.due_warnings());
        warnings.extend(self.watch.shortfall());
        held
    }
}
