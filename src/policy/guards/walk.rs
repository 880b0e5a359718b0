//! One pass over a tree, for globs, repositories, hard links and tools' settings.
//! It follows no link.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::globs::Search;
use super::quiet::{QuietFolder, QuietFolders, Stamper};
use super::repository::is_repository;
use super::unasked::known;
use crate::text::printable;
use crate::{Error, Result, parallel};

/// Fewer entries than this are read sooner than threads start.
const SMALL_TREE: usize = 2000;

#[derive(Debug, Clone, Default)]
pub(super) struct Found {
    /// Each `.git`, of whatever type.
    pub(super) entries: Vec<PathBuf>,
    /// Each folder that git would take for a repository.
    pub(super) git_folders: Vec<PathBuf>,
    /// Folders that cannot be searched, though a command could enter them, if need be after a `chmod`.
    pub(super) shut: Vec<PathBuf>,
    /// Links that git would follow inside its own folder.
    pub(super) unknown: Vec<PathBuf>,
    /// Files with more than one name.
    pub(super) linked: Vec<Linked>,
    /// Entries that may be, or hold, what the user's tools run unasked.
    pub(super) unasked: Vec<PathBuf>,
    pub(super) quiet: QuietFolders,
}

/// A device, and an inode number on it.
pub(super) type Inode = (u64, u64);

#[derive(Debug, Clone)]
pub(super) struct Linked {
    pub(super) path: PathBuf,
    pub(super) inode: Inode,
}

enum Pass<'a> {
    Before(Stamper),
    /// The command started at this second.
    After(i64, &'a QuietFolders),
    Links,
}

#[derive(Clone)]
struct Folder<'a> {
    path: PathBuf,
    /// Whether more than globs are looked for.
    is_scanned: bool,
    is_git_internal: bool,
    is_in_packages: bool,
    /// Each glob that may match here, with this folder's path as that glob sees it.
    globs: Vec<(&'a Search, PathBuf)>,
}

pub(super) struct Walk<'a> {
    pass: Pass<'a>,
    roots: Vec<Folder<'a>>,
}

impl<'a> Walk<'a> {
    fn new(pass: Pass<'a>, roots: &[PathBuf]) -> Self {
        Self { pass, roots: roots.iter().map(|root| Folder::scanned(root)).collect() }
    }

    pub(super) fn before(roots: &[PathBuf], searches: impl Iterator<Item = &'a Search>) -> Self {
        let mut by_path: BTreeMap<&Path, Folder> =
            roots.iter().map(|root| (root.as_path(), Folder::scanned(root))).collect();
        for search in searches {
            for root in &search.roots {
                let new = || Folder::for_globs(&root.directory);
                let folder = by_path.entry(&root.directory).or_insert_with(new);
                folder.globs.push((search, root.prefix.clone()));
            }
        }
        Self { pass: Pass::Before(Stamper::new(roots)), roots: by_path.into_values().collect() }
    }

    pub(super) fn after(roots: &[PathBuf], start: i64, quiet: &'a QuietFolders) -> Self {
        Self::new(Pass::After(start, quiet), roots)
    }

    /// Looks at every file, and a root may be one.
    pub(super) fn links(roots: &[PathBuf]) -> Result<Vec<Linked>> {
        let mut folders = Vec::new();
        let mut linked = Vec::new();
        for root in roots {
            match root.symlink_metadata() {
                Ok(found) if found.is_dir() => folders.push(root.clone()),
                found => linked.extend(Linked::of(found, || root.clone())),
            }
        }
        linked.extend(Self::new(Pass::Links, &folders).run()?.linked);
        Ok(linked)
    }

    pub(super) fn run(self) -> Result<Found> {
        let mut found = Found::default();
        let mut level = self.roots;
        let mut entries = 0;
        while !level.is_empty() {
            let visit = |folder: &Folder<'a>| folder.visit(&self.pass);
            // A folder is seldom empty, so the width of a level foretells its work.
            let visits: Result<Vec<Visit>> = if entries + 8 * level.len() < SMALL_TREE {
                level.iter().map(visit).collect()
            } else {
                parallel::map(&level, || (), |(), folder| visit(folder)).map(|(visits, _)| visits)
            };
            for (folder, visit) in std::mem::take(&mut level).into_iter().zip(visits?) {
                found.quiet.0.extend(visit.quiet.map(|quiet| (folder.path.into(), quiet)));
                entries += visit.entries;
                level.extend(visit.below);
                found.entries.extend(visit.found.entries);
                found.git_folders.extend(visit.found.git_folders);
                found.shut.extend(visit.found.shut);
                found.unknown.extend(visit.found.unknown);
                found.linked.extend(visit.found.linked);
                found.unasked.extend(visit.found.unasked);
            }
        }
        Ok(found)
    }
}

#[derive(Default)]
struct Visit<'a> {
    found: Found,
    below: Vec<Folder<'a>>,
    entries: usize,
    /// Whether one of its names means something only together with what that file holds.
    has_head: bool,
    quiet: Option<QuietFolder>,
}

impl<'a> Folder<'a> {
    fn scanned(path: &Path) -> Self {
        Self { is_scanned: true, ..Self::for_globs(path) }
    }

    fn for_globs(path: &Path) -> Self {
        let is_git_internal = is_repository(path) && !path.join(".git").exists();
        Self {
            path: path.to_owned(),
            is_scanned: false,
            is_git_internal,
            is_in_packages: false,
            globs: Vec::new(),
        }
    }

    fn child(&self, name: &OsStr) -> Self {
        Self {
            path: self.path.join(name),
            is_scanned: self.is_scanned,
            is_git_internal: self.is_git_internal || name.eq_ignore_ascii_case(".git"),
            is_in_packages: self.is_in_packages || known::holds_packages(name),
            globs: Vec::new(),
        }
    }

    fn visit(&self, pass: &Pass) -> Result<Visit<'a>> {
        let mut visit = Visit::default();
        let may_be_quiet = self.is_scanned && !self.is_git_internal;
        let mut stamp = None;
        match pass {
            Pass::Before(stamper) if may_be_quiet => stamp = stamper.stamp(&self.path),
            Pass::After(_, quiet) if may_be_quiet => {
                if let Some(names) = quiet.folders_in(&self.path) {
                    visit.below = names.iter().map(|name| self.child(name)).collect();
                    return Ok(visit);
                }
            }
            _ => {}
        }
        // With the dot, this also fails for a folder whose names can be listed but not looked up.
        let listed =
            fs::read_dir(self.path.join(".")).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        match (listed, self.globs.first()) {
            (Ok(entries), _) => {
                visit.entries = entries.len();
                for entry in entries {
                    self.look_at(&entry, pass, &mut visit)?;
                }
                let found = &visit.found;
                if !visit.has_head && found.entries.is_empty() && found.unasked.is_empty() {
                    let names = visit.below.iter().filter_map(|folder| folder.path.file_name());
                    let folders = names.map(OsStr::to_owned).collect();
                    visit.quiet = stamp.map(|stamp| QuietFolder { stamp, folders });
                }
            }
            (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {}
            (Err(error), _) if is_foreign(&self.path, &error) => {}
            (Err(error), Some((glob, _))) => {
                let name = &glob.name;
                let path = printable(&self.path);
                return Err(Error::refused(format!("cannot {name}: cannot list {path}: {error}"))
                    .with_help("make that folder readable, or use a glob that does not reach it")
                    .caused_by(error));
            }
            (Err(_), None) => visit.found.shut.push(self.path.clone()),
        }
        Ok(visit)
    }

    fn look_at(&self, entry: &DirEntry, pass: &Pass, visit: &mut Visit<'a>) -> Result<()> {
        let Ok(kind) = entry.file_type() else { return Ok(()) };
        let name = entry.file_name();
        let own_path = || self.path.join(&name);
        // Some file systems ignore case.
        let is_git = name.eq_ignore_ascii_case(".git");
        let mut globs = Vec::new();
        for (glob, folder) in &self.globs {
            let path = folder.join(&name);
            let is_match = glob.offer(&path)?;
            let may_hold_matches =
                kind.is_dir() && !is_git && path.iter().count() < glob.glob.depth;
            if !is_match && may_hold_matches {
                globs.push((*glob, path));
            }
        }
        if self.is_scanned {
            let is_head = name.eq_ignore_ascii_case("HEAD");
            visit.has_head |= is_head;
            let found = &mut visit.found;
            if is_git {
                found.entries.push(own_path());
            } else if is_head && is_repository(&self.path) {
                found.git_folders.push(self.path.clone());
            } else if self.is_git_internal && kind.is_symlink() && own_path().is_dir() {
                found.unknown.push(own_path());
            }
            if !self.is_git_internal && !self.is_in_packages && known::is_first_name(&name) {
                found.unasked.push(own_path());
            }
            if matches!(pass, Pass::Before(_) | Pass::Links) && !kind.is_dir() {
                found.linked.extend(Linked::of(entry.metadata(), own_path));
            }
        }
        if kind.is_dir() {
            let is_scanned = self.is_scanned && !self.skips_objects(entry, pass);
            if is_scanned || !globs.is_empty() {
                visit.below.push(Self { is_scanned, globs, ..self.child(&name) });
            }
        }
        Ok(())
    }

    /// Loose objects can outnumber a project's files. After a run, their folders matter only if
    /// they changed.
    fn skips_objects(&self, entry: &DirEntry, pass: &Pass) -> bool {
        let &Pass::After(start, _) = pass else { return false };
        self.is_git_internal
            && self.path.ends_with("objects")
            && entry.file_name().len() == 2
            && entry.metadata().is_ok_and(|found| found.ctime() < start)
    }
}

impl Linked {
    fn of(found: io::Result<fs::Metadata>, path: impl FnOnce() -> PathBuf) -> Option<Self> {
        let found = found.ok().filter(|found| found.nlink() > 1)?;
        Some(Self { path: path(), inode: (found.dev(), found.ino()) })
    }
}

/// Whether this user cannot search a folder, though a command could enter it.
pub(super) fn is_shut(folder: &Path) -> bool {
    fs::read_dir(folder.join(".")).is_err_and(|error| {
        error.kind() == io::ErrorKind::PermissionDenied && !is_foreign(folder, &error)
    })
}

/// Whether a folder is another user's and private, so that no sandbox can enter it either.
fn is_foreign(folder: &Path, error: &io::Error) -> bool {
    let me = rustix::process::geteuid().as_raw();
    error.kind() == io::ErrorKind::PermissionDenied
        && folder.symlink_metadata().is_ok_and(|found| found.uid() != me)
        && access(folder, Access::EXEC_OK).is_err()
}
