//! The checkpoints of one run. Each amends the one before it, and the first amends the base.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::History;
use super::encoding::{amend, encode};
use super::listing::Listing;
use crate::Result;
use crate::error::Context;
use crate::store::layout::series::{ALIVE, BASE, FINISHED, KILLED, SCOPE};
use crate::store::{FileLock, Store, header, remove_tree, versioned};

const SCOPE_FORMAT: &str = "coldroom-scope";

#[derive(Clone)]
pub(crate) struct Series {
    store: Store,
    pub(super) dir: PathBuf,
    number: u64,
    pub(crate) run: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum State {
    Running,
    /// It was killed, and nothing has yet dealt with what it left.
    Abandoned,
    Killed,
    Finished,
}

/// A workspace's last checkpoint, which spares the next one most of its work.
#[derive(Default)]
pub(crate) struct Latest {
    pub(crate) listing: Listing,
    base: Listing,
    base_file: Option<PathBuf>,
}

impl History {
    /// Damage only makes the next checkpoint read every file.
    pub(crate) fn latest(&self) -> Latest {
        let load = || {
            let series = self.series().ok()?.pop()?;
            let base = series.base().ok()?;
            let mut listing = base.clone();
            (0..series.count()).try_for_each(|n| series.amend(&mut listing, n)).ok()?;
            Some(Latest { listing, base, base_file: Some(series.dir.join(BASE)) })
        };
        load().unwrap_or_default()
    }

    /// Starts a series with its first checkpoints. It is running for as long as the lock is held.
    pub(crate) fn begin(
        &self,
        run: &str,
        scope: &[u8],
        latest: &Latest,
        first: &Listing,
    ) -> Result<(Series, FileLock)> {
        let temp = self.store.temp_dir()?;
        let write = |name: &str, bytes: &[u8]| {
            let path = temp.path().join(name);
            fs::write(&path, bytes).cannot_at("write", &path)
        };
        let mut amendment = encode(&latest.base, first);
        let is_near = |base: &&PathBuf| {
            base.metadata().is_ok_and(|status| amendment.len() as u64 <= status.len() / 4)
        };
        let base = latest.base_file.as_ref().filter(is_near);
        if base.is_none_or(|base| fs::hard_link(base, temp.path().join(BASE)).is_err()) {
            write(BASE, &encode(&Listing::default(), first))?;
            amendment = encode(first, first);
        }
        write("0", &amendment)?;
        write(SCOPE, &[header(SCOPE_FORMAT).as_bytes(), scope].concat())?;
        write(ALIVE, b"")?;
        let alive = FileLock::new(&temp.path().join(ALIVE), File::lock)?;

        let number = self.series()?.last().map_or(0, |last| last.number + 1);
        let dir = self.dir.join(format!("{number:010}.{run}"));
        fs::rename(temp.path(), &dir).cannot_at("create", &dir)?;
        Ok((Series { store: self.store.clone(), dir, number, run: run.into() }, alive))
    }
}

impl Series {
    pub(super) fn at(store: &Store, history: &Path, name: &str) -> Option<Self> {
        let (number, run) = name.split_once('.')?;
        let dir = history.join(name);
        Some(Self { store: store.clone(), dir, number: number.parse().ok()?, run: run.into() })
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn scope(&self) -> Result<Vec<u8>> {
        let path = self.dir.join(SCOPE);
        Ok(versioned(&fs::read(&path).cannot_at("read", &path)?, SCOPE_FORMAT, &path)?.to_vec())
    }

    pub(crate) fn count(&self) -> usize {
        (0..).take_while(|&number| self.file(number).exists()).count()
    }

    pub(crate) fn taken_at(&self, number: usize) -> Result<SystemTime> {
        modified(&self.file(number))
    }

    /// All its checkpoints. There is at least one.
    pub(crate) fn checkpoints(&self) -> Result<Vec<Listing>> {
        let mut listing = self.base()?;
        let next = |number| self.amend(&mut listing, number).map(|()| listing.clone());
        (0..self.count().max(1)).map(next).collect()
    }

    /// Adds the checkpoint that follows `last`.
    pub(crate) fn append(&self, last: &Listing, next: &Listing) -> Result<()> {
        let path = self.file(self.count());
        let draft = self.dir.join("draft");
        fs::write(&draft, encode(last, next))
            .and_then(|()| fs::rename(&draft, &path))
            .cannot_at("write", &path)
    }

    pub(crate) fn state(&self) -> Result<State> {
        let ended = || {
            let marks = [(FINISHED, State::Finished), (KILLED, State::Killed)];
            marks.into_iter().find(|(name, _)| self.dir.join(name).exists()).map(|(_, state)| state)
        };
        if let Some(state) = ended() {
            return Ok(state);
        }
        // Shared, so that one who looks is not taken for the run.
        let path = self.dir.join(ALIVE);
        match FileLock::on(File::open(&path).cannot_at("open", &path)?, File::try_lock_shared) {
            Ok(_) => Ok(ended().unwrap_or(State::Abandoned)),
            Err(fs::TryLockError::WouldBlock) => Ok(State::Running),
            Err(error) => Err(error).cannot_at("lock", &path),
        }
    }

    pub(crate) fn last_seen_alive(&self) -> Result<SystemTime> {
        modified(&self.dir.join(ALIVE))
    }

    pub(crate) fn mark_finished(&self) -> Result<()> {
        self.mark(FINISHED)
    }

    pub(crate) fn mark_killed(&self) -> Result<()> {
        self.mark(KILLED)
    }

    /// By way of `tmp/`, so that a kill leaves no half of a series. The caller keeps `gc` waiting.
    pub(crate) fn discard(&self) -> Result<()> {
        let aside = crate::store::layout::tmp(&self.store.path).join(&self.run);
        fs::rename(&self.dir, &aside).cannot_at("remove", &self.dir)?;
        remove_tree(aside)
    }

    fn mark(&self, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        fs::write(&path, b"").cannot_at("write", &path)
    }

    pub(super) fn file(&self, number: usize) -> PathBuf {
        self.dir.join(number.to_string())
    }

    fn base(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        amend_from(&mut listing, &self.dir.join(BASE)).map(|()| listing)
    }

    fn amend(&self, listing: &mut Listing, number: usize) -> Result<()> {
        amend_from(listing, &self.file(number))
    }
}

pub(super) fn amend_from(listing: &mut Listing, path: &Path) -> Result<()> {
    amend(listing, &fs::read(path).cannot_at("read", path)?, path)
}

fn modified(path: &Path) -> Result<SystemTime> {
    path.metadata().and_then(|status| status.modified()).cannot_at("examine", path)
}
