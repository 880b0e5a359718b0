//! Answers the commonest calls without following their paths: those that make or remove one name in
//! a directory that was found a moment ago to be writable.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags};
use rustix::path::DecInt;

use super::calls::{Attempt, Intent};
use super::files::Inspector;
use super::task::Task;
use crate::host_path::LastLink;
use crate::policy::{Access, Blueprint, Kind};

/// The user may put a symlink in a directory's place, from outside.
const LASTS: Duration = Duration::from_millis(100);
const MOST: usize = 32;

#[derive(Default)]
pub(super) struct Shortcut {
    /// The last names of the paths at which another rule than their directory's may begin.
    edges: Option<BTreeSet<OsString>>,
    is_writable: BTreeMap<Directory, bool>,
    since: Option<Instant>,
    /// The last caller's /proc/ID/fd.
    caller: Option<(u32, OwnedFd)>,
}

/// A directory, as a call names it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Directory {
    /// The mount and the inode from which a relative path starts. With no path, only the mount counts.
    start: Option<(u64, u64)>,
    path: Vec<u8>,
}

impl Shortcut {
    /// For a call that may change where a path leads.
    pub(super) fn forget(&mut self) {
        self.is_writable.clear();
    }

    /// True only if no rule denies the attempt. False says nothing.
    pub(super) fn allows(&mut self, files: &Inspector, attempt: &Attempt) -> bool {
        self.look(files, attempt).unwrap_or(false)
    }

    fn look(&mut self, files: &Inspector, attempt: &Attempt) -> Option<bool> {
        let Attempt { intent, start, address, follow } = *attempt;
        let may_follow = follow && address != 0;
        if may_follow || !matches!(intent, Intent::Make | Intent::Remove | Intent::Change) {
            return None;
        }
        let mut path = Vec::new();
        if address != 0 {
            path = files.task.path(address)?.into_os_string().into_vec();
            let name_at = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
            let name = OsStr::from_bytes(&path[name_at..]);
            let edges = self.edges.get_or_insert_with(|| edges_of(files.blueprint));
            if edges.contains(name) {
                return None;
            }
            path.truncate(name_at);
        }
        let mut directory = Directory { start: None, path };
        if !directory.path.starts_with(b"/") {
            let (mount, inode) = self.identify(files.task, start)?;
            directory.start = Some((mount, if directory.path.is_empty() { 0 } else { inode }));
        }
        if self.since.is_none_or(|since| since.elapsed() > LASTS) || self.is_writable.len() == MOST
        {
            self.forget();
            self.since = Some(Instant::now());
        }
        if let Some(&known) = self.is_writable.get(&directory) {
            return Some(known);
        }
        let is_writable = is_writable(files, start, OsStr::from_bytes(&directory.path).as_ref())?;
        self.is_writable.insert(directory, is_writable);
        Some(is_writable)
    }

    /// The mount and the inode of a descriptor, or of the working directory.
    fn identify(&mut self, task: &Task, start: i32) -> Option<(u64, u64)> {
        let descriptors = match self.caller.take() {
            Some((id, descriptors)) if id == task.id => descriptors,
            _ => rustix::fs::open(task.entry("fd"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                .ok()?,
        };
        let number = DecInt::new(start);
        let entry = if start == libc::AT_FDCWD { c"../cwd" } else { number.as_c_str() };
        let wanted = StatxFlags::MNT_ID | StatxFlags::INO;
        let found =
            rustix::fs::statx(&descriptors, entry, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
        self.caller = Some((task.id, descriptors));
        let is_told = StatxFlags::from_bits_retain(found.stx_mask).contains(wanted);
        is_told.then_some((found.stx_mnt_id, found.stx_ino))
    }
}

fn edges_of(blueprint: &Blueprint) -> BTreeSet<OsString> {
    let paths = blueprint.mounts.iter().flat_map(|mount| mount.pins.iter().chain([&mount.target]));
    paths
        .filter_map(|path| path.file_name())
        .chain(["", ".", ".."].map(OsStr::new))
        .map(Into::into)
        .collect()
}

/// Gives nothing if the answer would not hold for the next call that names the same.
fn is_writable(files: &Inspector, start: i32, path: &Path) -> Option<bool> {
    let target = files.view.resolve(files.task, start, path, LastLink::Follow)?;
    let mount = files.blueprint.mounts.deciding(&target.path);
    let found = target.found?;
    let names: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    // A symlink may lead elsewhere for another caller, by way of /proc/self.
    let is_direct =
        path.as_os_str().is_empty() || found == FileType::Directory && target.path.ends_with(names);
    // These are no mounts to the kernel.
    let is_mount = !matches!(mount.kind, Kind::File { .. } | Kind::Link { .. });
    Some(is_direct && is_mount && mount.access == Access::Write)
}
