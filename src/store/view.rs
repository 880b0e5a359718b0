//! A candidate as a plain folder, for a Tester's read-only mount.
//!
//! A view lies in `views/<id>.<unique>/tree`. Its users share a lock on the outer folder. An idle
//! view of the same workspace is taken over and patched, so a small edit costs a small write.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::view::{DAMAGED, TREE};
use super::pack::{BUFFER, hash};
use super::tree::{self, Entry};
use super::walk::walk;
use super::write::Stamping;
use super::{Candidate, CandidateId, FileLock, Folder, TempDir, diff, layout, names_in, parallel};
use crate::Result;
use crate::error::Context;
use crate::policy::selection::Selection;

/// How many idle views are weighed for taking over. Each costs reading a record.
const MAX_WEIGHED: usize = 8;

/// A folder that holds exactly a candidate, and stays in place while this value lives.
#[derive(Debug)]
pub(crate) struct View {
    candidate: Candidate,
    path: PathBuf,
    _hold: Hold,
}

/// What keeps a view in place.
#[derive(Debug)]
enum Hold {
    Shared {
        _lock: FileLock,
    },
    /// A variant's view, which goes with its user.
    Private {
        _folder: TempDir,
    },
}

/// What reading every byte of a view showed.
#[derive(Debug, Clone)]
pub(crate) struct Rehash {
    /// The id of what is there now.
    pub(crate) id: CandidateId,
    /// The paths that differ from the candidate. A planted FIFO shows here, and not in the id.
    pub(crate) changed: Vec<PathBuf>,
}

#[derive(PartialEq)]
enum OldViews {
    Reuse,
    Ignore,
}

impl Candidate {
    /// A view that was right when it was written. [`View::rehash`] shows whether it still is.
    pub(crate) fn view(&self) -> Result<View> {
        self.find_or_write_view(OldViews::Reuse)
    }

    /// A view and its rehash. One that was damaged while it lay idle is written anew first.
    pub(crate) fn checked_view(&self) -> Result<(View, Rehash)> {
        let view = self.view()?;
        if let Ok(rehash) = view.rehash()
            && rehash.changed.is_empty()
        {
            return Ok((view, rehash));
        }
        drop(view);
        let view = self.find_or_write_view(OldViews::Ignore)?;
        view.rehash().map(|rehash| (view, rehash))
    }

    fn find_or_write_view(&self, old_views: OldViews) -> Result<View> {
        if self.is_variant() {
            return self.write_private_view();
        }
        let reuse = old_views == OldViews::Reuse;
        let views = layout::views(&self.store().path);
        let _no_gc = self.store().hold()?;
        if reuse && let Some(view) = self.existing_view(&views)? {
            return Ok(view);
        }
        // One writer at a time, so that Testers which start together share one view.
        let _writing = FileLock::new(&views, File::lock)?;
        if reuse && let Some(view) = self.existing_view(&views)? {
            return Ok(view);
        }
        let temp = self.store().temp_dir()?;
        let draft = temp.path().join("view");
        let old = if reuse { self.take_idle_view(&views, &draft)? } else { None };
        let patched = old.is_some_and(|old| {
            self.write(&draft.join(TREE), old.entries(), Stamping::Fixed).is_ok()
        });
        if !patched {
            super::remove_tree(&draft)?;
            fs::create_dir_all(draft.join(TREE)).cannot_at("create", &draft)?;
            self.write(&draft.join(TREE), &[], Stamping::Fixed)?;
        }
        tracing::debug!(patched, "wrote a view");
        let lock = FileLock::new(&draft, File::lock_shared)?;
        let outer = views.join(format!("{}.{}", self.id().hex(), temp.name()));
        fs::rename(&draft, &outer).cannot_at("create", &outer)?;
        Ok(View {
            candidate: self.clone(),
            path: outer.join(TREE),
            _hold: Hold::Shared { _lock: lock },
        })
    }

    fn write_private_view(&self) -> Result<View> {
        let folder = self.store().temp_dir()?;
        let path = folder.path().join(TREE);
        fs::create_dir(&path).cannot_at("create", &path)?;
        self.write(&path, &[], Stamping::Fixed)?;
        Ok(View { candidate: self.clone(), path, _hold: Hold::Private { _folder: folder } })
    }

    fn existing_view(&self, views: &Path) -> Result<Option<View>> {
        let names = names_in(views)?;
        let mut own = names.iter().filter(|name| CandidateId::leading(name) == Some(self.id()));
        Ok(own.find_map(|name| {
            let outer = views.join(name);
            let lock = FileLock::on(File::open(&outer).ok()?, File::try_lock_shared).ok()?;
            // Looked at under the lock, since it may have been taken over just before.
            let path = outer.join(TREE);
            (path.is_dir() && !outer.join(DAMAGED).exists()).then(|| View {
                candidate: self.clone(),
                path,
                _hold: Hold::Shared { _lock: lock },
            })
        }))
    }

    /// Moves the latest idle view of the same workspace to `draft`, and gives what it holds.
    fn take_idle_view(&self, views: &Path, draft: &Path) -> Result<Option<Candidate>> {
        let mut names = names_in(views)?;
        names.retain(|name| !views.join(name).join(DAMAGED).exists());
        names.sort_by_cached_key(|name| {
            fs::metadata(views.join(name)).map(|status| (status.ctime(), status.ctime_nsec())).ok()
        });
        for name in names.iter().rev().take(MAX_WEIGHED) {
            let outer = views.join(name);
            if let Some(_lock) = FileLock::if_idle(&outer)?
                && let Some(old) =
                    CandidateId::leading(name).and_then(|id| self.store().load(id).ok())
                && old.origin() == self.origin()
            {
                fs::rename(&outer, draft).cannot_at("reuse", &outer)?;
                return Ok(Some(old));
            }
        }
        Ok(None)
    }
}

/// Takes an idle view out of use, so that a kill during its removal leaves no half of one.
pub(super) fn retire(outer: &Path) -> Result<()> {
    match fs::rename(outer.join(TREE), outer.join(DAMAGED)) {
        Err(_) if outer.join(DAMAGED).exists() || !outer.join(TREE).exists() => Ok(()),
        renamed => renamed.cannot_at("remove", outer),
    }
}

impl View {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Reads every byte, and trusts no cache. A view that differs is not handed out again.
    pub(crate) fn rehash(&self) -> Result<Rehash> {
        let rehash = self.read_all();
        if !rehash.as_ref().is_ok_and(|rehash| rehash.changed.is_empty()) {
            // If even this fails, the next user's own rehash still finds the damage.
            let _ = File::create(self.path.with_file_name(DAMAGED));
        }
        rehash
    }

    fn read_all(&self) -> Result<Rehash> {
        let root = Folder::open(&self.path)?;
        let mut found = walk(&root, &self.path, &Selection::everything())?;
        let progress = self.candidate.store().progress("hashing", tree::size(&found.entries));
        let digest = |buffer: &mut Vec<u8>, entry: &Entry| {
            if !entry.kind.is_file() {
                return Ok(entry.digest);
            }
            let file = root.read(&entry.path).cannot_at("read the frozen", &entry.path)?;
            hash(file.take(entry.size), &entry.path, buffer, |data| {
                progress.advance(data.len());
                Ok(())
            })
        };
        let (digests, _) = parallel::map(&found.entries, || vec![0; BUFFER], digest)?;
        found.entries.iter_mut().zip(digests).for_each(|(entry, digest)| entry.digest = digest);
        let changes = diff::between(self.candidate.entries(), &found.entries);
        let mut changed: Vec<PathBuf> = changes.into_iter().map(|change| change.path).collect();
        changed.append(&mut found.skipped);
        changed.sort();
        changed.dedup();
        Ok(Rehash { id: tree::id(&found.entries), changed })
    }
}
