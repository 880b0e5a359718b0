//! Lists a workspace, and stores the files that changed.
//!
//! An unchanged tree costs one `stat` for each path: a directory with its old stamp has its old
//! names, and a file with its old stamp has its old bytes.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use coldroom_jail::User;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::roots::Roots;
use super::{Scope, git};
use crate::error::Context;
use crate::host_path::{Actor, Rights, add_rights, set_mode};
use crate::policy::selection::{Selection, Selector};
use crate::store::history::{Blobs, Content, Directory, Listing, Node, Writer};
use crate::store::stamps::{self, Stamp};
use crate::store::{Progress, Store, join};
use crate::text::printable;
use crate::{Error, Result, parallel};

const MAX_ENTRIES: usize = 2_000_000;
const MAX_BYTES: u64 = 64 << 30;
/// A directory's path leaves room for one more name within the kernel's limit.
const MAX_FOLDER_PATH: usize = 3800;
/// How often a file that is being written is read.
const ATTEMPTS: usize = 3;

/// What is known of the workspace before a scan.
#[derive(Clone, Copy)]
pub(super) enum Known<'a> {
    /// The last checkpoint of another run. A tree past a limit is refused.
    Before(&'a Listing),
    /// Checkpoints of this run, the latest last. They decide what is scratch, so that a command
    /// cannot hide a directory by writing a marker file. What is past a limit stays unread.
    During(&'a [&'a Listing]),
}

pub(super) fn scan(
    store: &Store,
    blobs: &mut Blobs,
    scope: &Scope,
    known: Known,
) -> Result<Listing> {
    let roots = Roots::open(scope)?;
    let selection = Selection::default();
    let scanner = Scanner {
        scope,
        roots: &roots,
        known,
        projects: selection.at(&scope.workspace),
        tracked: git::Tracked::default(),
        start: stamps::now(),
        entries: AtomicUsize::new(0),
        opened: Mutex::default(),
        rights: Rights::default(),
        shut_before: OnceLock::new(),
    };
    let (mut listing, unread) = match known {
        // A power cut may have kept a listing and lost its files.
        Known::Before(_) => scanner.walk(&blobs.presence()?)?,
        Known::During(_) => scanner.walk(&|_| true)?,
    };
    let unread = scanner.within_limit(&listing, unread)?;
    let progress = store.progress("checkpoint", unread.iter().map(|file| file.size).sum());
    let nodes = blobs.add_all(&unread, |to, file| scanner.read(file, to, &progress))?;
    for (file, node) in unread.iter().zip(nodes) {
        let directory = file.path.parent().and_then(|path| listing.directories.get_mut(path));
        if let Some((directory, node)) = directory.zip(node) {
            Arc::make_mut(directory).entries[file.index].1 = node;
        }
    }
    Ok(listing)
}

struct Scanner<'a> {
    scope: &'a Scope,
    roots: &'a Roots,
    known: Known<'a>,
    projects: Selector<'a>,
    tracked: git::Tracked,
    start: i64,
    entries: AtomicUsize,
    /// The directories that their owner had shut, with their modes, from the top down.
    opened: Mutex<Vec<(PathBuf, Mode)>>,
    rights: Rights,
    /// The inodes that the run's first checkpoint could not read.
    shut_before: OnceLock<HashSet<[i64; 2]>>,
}

type IsStored<'a> = dyn Fn(&[u8; 32]) -> bool + Sync + 'a;

struct Visit {
    path: PathBuf,
    /// The scratch directories of the projects above, that lie further down.
    scratch: Vec<PathBuf>,
}

struct Visited {
    directory: Arc<Directory>,
    below: Vec<Visit>,
}

struct UnreadFile {
    path: PathBuf,
    /// Among its directory's entries.
    index: usize,
    size: u64,
    stamp: Stamp,
}

impl Scanner<'_> {
    fn walk(&self, is_stored: &IsStored) -> Result<(Listing, Vec<UnreadFile>)> {
        let mut listing = Listing::default();
        listing.directories.reserve(self.cache().directories.len());
        let mut unread = Vec::new();
        let top = |path| Visit { path, scratch: Vec::new() };
        let mut level: Vec<Visit> = self.roots.paths().into_iter().map(top).collect();
        while !level.is_empty() {
            let (found, _) = parallel::map(&level, || (), |(), at| self.visit(at, is_stored))?;
            for (Visit { path, .. }, found) in std::mem::take(&mut level).into_iter().zip(found) {
                let Some(Visited { directory, below }) = found else { continue };
                for (index, (name, node)) in directory.entries.iter().enumerate() {
                    if matches!(node.content, Content::Unread) {
                        let Node { size, stamp, .. } = *node;
                        unread.push(UnreadFile { path: join(&path, name), index, size, stamp });
                    }
                }
                level.extend(below);
                listing.directories.insert(path, directory);
            }
        }
        Ok((listing, unread))
    }

    fn cache(&self) -> &Listing {
        match self.known {
            Known::Before(listing) => listing,
            Known::During(listings) => listings.last().expect("a run has a first checkpoint"),
        }
    }

    /// Does `work`, also on what a machine has shut during the run. What was shut before it, such as
    /// a container's volume, stays unread wherever it has been moved, and so no undo touches it.
    fn with_rights<T>(&self, stamp: Stamp, work: impl Fn(Actor) -> io::Result<T>) -> io::Result<T> {
        let Known::During([first, ..]) = self.known else { return work(Actor::Caller) };
        let shut_before = || {
            let paths = first.paths_with(&Content::Unread);
            paths.iter().filter_map(|path| Some(first.any(path)?.stamp.identity())).collect()
        };
        self.rights.retry(|actor| {
            let is_barred = actor == Actor::Steward
                && self.shut_before.get_or_init(shut_before).contains(&stamp.identity());
            if is_barred { Err(Errno::ACCESS.into()) } else { work(actor) }
        })
    }

    /// `None` if the directory has just gone.
    fn visit(&self, visit: &Visit, is_stored: &IsStored) -> Result<Option<Visited>> {
        let path = &visit.path;
        let failed = |error| Err(error).cannot_at("list", self.scope.workspace.join(path));
        let opened = self.rights.retry(|_| self.roots.folder(path));
        let opened = opened.and_then(|at| Ok((rustix::fs::fstat(&at)?, at)));
        let (status, folder) = match opened {
            Ok(opened) => opened,
            Err(error) if is_gone(&error) => return Ok(None),
            Err(error) => return failed(error),
        };
        let node = self.node(&status, Content::Folder);
        let unread = || {
            let node = Node { content: Content::Unread, ..node.clone() };
            let directory = Arc::new(Directory { node, entries: Vec::new() });
            Ok(Some(Visited { directory, below: Vec::new() }))
        };
        if path.as_os_str().len() > MAX_FOLDER_PATH {
            return unread();
        }
        if status.st_mode & 0o500 != 0o500 && is_bound_by_mode(&status) {
            let mode = add_rights(&folder, Mode::RUSR | Mode::XUSR).ok().flatten();
            let mut opened = self.opened.lock().expect("a worker panicked");
            opened.extend(mode.map(|mode| (path.clone(), mode)));
        }

        let old = self.cache().directories.get(path);
        let list = |actor| self.entries(actor, &folder, &node, old.map(|old| &**old), is_stored);
        let mut entries = match self.with_rights(node.stamp, list) {
            Ok(entries) => entries,
            Err(error) if is_gone(&error) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return unread(),
            Err(error) => return failed(error),
        };
        if self.entries.fetch_add(entries.len(), Relaxed) + entries.len() > MAX_ENTRIES {
            self.entries.fetch_sub(entries.len(), Relaxed);
            return self.past_limit("2,000,000 paths").and_then(|()| unread());
        }
        let below = self.leave_out(visit, &mut entries);
        let directory = Directory { node, entries };
        let directory =
            old.filter(|old| ***old == directory).cloned().unwrap_or_else(|| directory.into());
        Ok(Some(Visited { directory, below }))
    }

    fn entries(
        &self,
        actor: Actor,
        folder: &OwnedFd,
        node: &Node,
        old: Option<&Directory>,
        is_stored: &IsStored,
    ) -> io::Result<Vec<(Arc<OsStr>, Node)>> {
        let examine = |name: &OsStr, old| match self.examine(actor, folder, name, old, is_stored) {
            Err(Errno::NOENT | Errno::INVAL) => Ok(Node::default()),
            examined => examined,
        };
        let mut entries = Vec::with_capacity(old.map_or(0, |old| old.entries.len()));
        // Its old names may be known only because a steward listed them.
        let may_be_shut = actor == Actor::Caller && node.mode & 0o005 != 0o005 && is_anothers(node);
        if let Some(old) =
            old.filter(|old| old.node.is_settled && old.node == *node && !may_be_shut)
        {
            for (name, old) in &old.entries {
                let node = match old.content {
                    Content::Folder | Content::Scratch => Node::bare(Content::Folder),
                    _ => examine(name, Some(old))?,
                };
                entries.push((Arc::clone(name), node));
            }
            return Ok(entries);
        }
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        for entry in Dir::new(rustix::fs::openat(folder, c".", flags, Mode::empty())?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                entries.push((name.into(), examine(name, old.and_then(|old| old.entry(name)))?));
            }
        }
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        entries.dedup_by(|(a, _), (b, _)| a == b);
        Ok(entries)
    }

    /// A file that has to be read is `Unread` for now.
    fn examine(
        &self,
        actor: Actor,
        folder: &OwnedFd,
        name: &OsStr,
        old: Option<&Node>,
        is_stored: &IsStored,
    ) -> rustix::io::Result<Node> {
        let mut status = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        User { uid: status.st_uid, gid: status.st_gid } =
            actor.to_host(User { uid: status.st_uid, gid: status.st_gid });
        if let Some(old) = old
            && old.is_settled
            && old.stamp == Stamp::of(&status)
            && (old.mode, old.size) == (status.st_mode, status.st_size as u64)
            && old.digest().is_none_or(is_stored)
        {
            return Ok(old.clone());
        }
        let content = match FileType::from_raw_mode(status.st_mode) {
            FileType::Directory => return Ok(Node::bare(Content::Folder)),
            FileType::RegularFile => Content::Unread,
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(folder, name, Vec::new())?;
                Content::Link(Path::new(OsStr::from_bytes(target.to_bytes())).into())
            }
            FileType::Fifo | FileType::Socket => Content::Special,
            _ => return Ok(Node::bare(Content::Hidden)),
        };
        Ok(self.node(&status, content))
    }

    fn node(&self, status: &Stat, content: Content) -> Node {
        let stamp = Stamp::of(status);
        Node {
            content,
            mode: status.st_mode,
            uid: status.st_uid,
            gid: status.st_gid,
            size: status.st_size as u64,
            stamp,
            is_settled: stamp.if_settled(self.start) == stamp,
        }
    }

    /// Marks the hidden entries and the scratch directories, and gives the other directories.
    fn leave_out(&self, visit: &Visit, entries: &mut [(Arc<OsStr>, Node)]) -> Vec<Visit> {
        let Visit { path, scratch } = visit;
        let is_here = |hidden: &&PathBuf| {
            hidden.parent().is_some_and(|parent| parent.as_os_str() == path.as_os_str())
        };
        for name in self.scope.hidden.iter().filter(is_here).filter_map(|path| path.file_name()) {
            if let Ok(index) = entries.binary_search_by(|(other, _)| (**other).cmp(name)) {
                entries[index].1 = Node::bare(Content::Hidden);
            }
        }
        if !entries.iter().any(|(_, node)| node.is_folder()) {
            return Vec::new();
        }
        let mut scratch = scratch.clone();
        for (name, node) in &*entries {
            let is_marker = FileType::from_raw_mode(node.mode).is_file()
                && !self.projects.scratch_beside(Path::new(name)).is_empty();
            if is_marker && !git::is_internal(path) {
                scratch.extend(self.projects.scratch_beside(&join(path, name)));
            }
        }
        let mut below = Vec::new();
        for (name, node) in entries.iter_mut().filter(|(_, node)| node.is_folder()) {
            let path = join(path, name);
            if self.is_scratch(&path, &scratch) {
                node.content = Content::Scratch;
            } else {
                let scratch = scratch.iter().filter(|other| other.starts_with(&path));
                below.push(Visit { scratch: scratch.cloned().collect(), path });
            }
        }
        below
    }

    fn is_scratch(&self, path: &PathBuf, by_marker: &[PathBuf]) -> bool {
        if let Known::During(listings) = self.known {
            if listings.iter().any(|listing| listing.get(path).is_some()) {
                return false;
            }
            let mut nodes = listings.iter().filter_map(|listing| listing.any(path));
            if nodes.any(|node| node.content == Content::Scratch) {
                return true;
            }
        }
        let is_untracked = || !self.tracked.has_files_in(&self.scope.workspace.join(path));
        (self.scope.scratch.contains(path) || by_marker.contains(path) && is_untracked())
            && !self.scope.include.iter().any(|kept| kept.starts_with(path))
    }

    /// Drops the largest of the files to read, until the tree is within the limit.
    fn within_limit(&self, tree: &Listing, mut unread: Vec<UnreadFile>) -> Result<Vec<UnreadFile>> {
        let entries = tree.directories.values().flat_map(|directory| &directory.entries);
        let mut total: u128 = entries.map(|(_, node)| u128::from(node.size)).sum();
        if total > MAX_BYTES.into() {
            self.past_limit("64 GiB")?;
            unread.sort_by_key(|file| file.size);
            while let Some(largest) = unread.pop_if(|_| total > MAX_BYTES.into()) {
                total -= u128::from(largest.size);
            }
        }
        Ok(unread)
    }

    fn past_limit(&self, limit: &str) -> Result<()> {
        let Known::Before(_) = self.known else { return Ok(()) };
        let workspace = printable(&self.scope.workspace);
        Err(Error::refused(format!("{workspace} has more than a checkpoint's limit of {limit}"))
            .with_help(
                "leave a directory out with `--scratch DIR`, or give `agent` `--no-checkpoint`",
            ))
    }

    /// `None` if the file may not be read. One that keeps changing is stored as it was last read.
    fn read(
        &self,
        unread: &UnreadFile,
        to: &mut Writer,
        progress: &Progress,
    ) -> Result<Option<Node>> {
        let path = &unread.path;
        let shown = self.scope.workspace.join(path);
        let mut node = Node::default();
        for _ in 0..ATTEMPTS {
            let (file, status) = match self.open(unread) {
                Ok((_, status)) if !FileType::from_raw_mode(status.st_mode).is_file() => break,
                Ok((_, status)) if status.st_size as u64 > MAX_BYTES => return Ok(None),
                Ok(opened) => opened,
                Err(error) if is_gone(&error) => break,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
                Err(error) => return Err(error).cannot_at("read", &shown),
            };
            let source = (&file).take(status.st_size as u64);
            let (digest, size) = to.add(source, &shown, |count| progress.advance(count))?;
            node = Node { size, ..self.node(&status, Content::File(digest)) };
            let after = rustix::fs::fstat(&file).cannot_at("examine", &shown)?;
            if Stamp::of(&after).is_unwritten_since(node.stamp) {
                break;
            }
            node.is_settled = false;
        }
        if node.digest().is_some_and(|digest| git::is_placeholder(path, digest)) {
            node.content = Content::Nothing;
        }
        Ok(Some(node))
    }

    fn open(&self, unread: &UnreadFile) -> io::Result<(File, Stat)> {
        let file = self.with_rights(unread.stamp, |_| self.open_whatever_its_mode(&unread.path))?;
        let status = rustix::fs::fstat(&file)?;
        Ok((file, status))
    }

    fn open_whatever_its_mode(&self, path: &Path) -> io::Result<File> {
        let open = || self.roots.at(path, OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from);
        match open() {
            Err(denied) if denied.kind() == io::ErrorKind::PermissionDenied => {
                let handle = self.roots.at(path, OFlags::PATH)?;
                let Ok(Some(mode)) = add_rights(&handle, Mode::RUSR) else { return Err(denied) };
                let file = open();
                set_mode(&handle, mode)?;
                file
            }
            file => file,
        }
    }
}

impl Drop for Scanner<'_> {
    fn drop(&mut self) {
        let Ok(opened) = self.opened.get_mut() else { return };
        for (path, mode) in opened.iter().rev() {
            // A command that is still running may have chosen another mode meanwhile.
            if let Ok(folder) = self.roots.folder(path)
                && let Ok(status) = rustix::fs::fstat(&folder)
                && Mode::from_raw_mode(status.st_mode) == *mode | Mode::RUSR | Mode::XUSR
            {
                _ = set_mode(&folder, *mode);
            }
        }
    }
}

fn is_bound_by_mode(status: &Stat) -> bool {
    let user = rustix::process::geteuid();
    !user.is_root() && user.as_raw() == status.st_uid
}

fn is_anothers(node: &Node) -> bool {
    let user = rustix::process::geteuid();
    !user.is_root() && user.as_raw() != node.uid
}

/// Whether a path is no longer what it was listed as.
fn is_gone(error: &io::Error) -> bool {
    let gone = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NXIO];
    Errno::from_io_error(error).is_some_and(|errno| gone.contains(&errno))
}
