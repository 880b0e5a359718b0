//! Follows a path as the sandbox would, without ever leaving its root.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::task::Task;
use crate::policy::host::MOST_LINKS;

/// The most names followed for one path, so that a maze of links cannot hold up a sandbox's end.
const MOST_STEPS: usize = 1024;

/// The sandbox's root. No process inside can change its own, so one serves for all.
#[derive(Default)]
pub(super) struct View(OnceCell<OwnedFd>);

/// Where a path leads.
pub(super) struct Place {
    /// Absolute, and free of links but perhaps for its last name.
    pub(super) path: PathBuf,
    pub(super) found: Option<FileType>,
}

impl View {
    /// Gives nothing for a path that the kernel would reject, or that leads to a descriptor from
    /// outside, such as a redirected stdout. `start` is a descriptor or AT_FDCWD.
    pub(super) fn resolve(
        &self,
        task: &Task,
        start: i32,
        path: &Path,
        follow: bool,
    ) -> Option<Place> {
        let start = if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") };
        if path.as_os_str().is_empty() {
            return self.open_file(task, &start);
        }
        let mut done = if path.is_absolute() { PathBuf::from("/") } else { task.link(&start)? };
        let mut rest = path.to_owned();
        let mut links = 0;
        let mut steps = 0;
        loop {
            // Most paths hold no link, and take one look.
            if !rest.components().any(|part| part == Component::ParentDir) {
                let path: PathBuf = done.join(&rest).components().collect();
                match self.kind(task, &path) {
                    Ok(FileType::Symlink) if follow => {}
                    Ok(found) => return Some(Place { path, found: Some(found) }),
                    Err(Errno::NOENT) => return Some(Place { path, found: None }),
                    Err(_) => {}
                }
            }
            // Walk up to the next link or `..`, and put what it stands for in its place.
            let mut parts = rest.components();
            rest = loop {
                steps += 1;
                if steps > MOST_STEPS {
                    task.give_up();
                    return None;
                }
                match parts.next()? {
                    Component::RootDir => done = "/".into(),
                    Component::ParentDir => {
                        done.pop();
                        break parts.as_path().to_owned();
                    }
                    Component::Normal(name) => {
                        done.push(name);
                        let Some(to) = self.link_at(task, &mut done, &mut parts)? else { continue };
                        links += 1;
                        done.pop();
                        break (links <= MOST_LINKS).then(|| to.join(parts.as_path()))?;
                    }
                    _ => {}
                }
            };
        }
    }

    /// Where the link at `at` leads, if it is one. The links of /proc/self take more of `rest`.
    fn link_at(
        &self,
        task: &Task,
        at: &mut Path,
        rest: &mut std::path::Components,
    ) -> Option<Option<PathBuf>> {
        if at == Path::new("/proc/self") || at == Path::new("/proc/thread-self") {
            let mut next = || rest.next()?.as_os_str().to_str();
            let entry = match next()? {
                "fd" => format!("fd/{}", next()?),
                name @ ("root" | "cwd" | "exe") => name.into(),
                _ => return None,
            };
            return Some(Some(self.open_file(task, &entry)?.path));
        }
        let link = match self.open(task, at) {
            // What the sandbox lacks may still be a path of the host's.
            Err(Errno::NOENT) => return Some(None),
            link => link.ok()?,
        };
        let Ok(to) = fs::readlinkat(link, "", Vec::new()) else { return Some(None) };
        let to = PathBuf::from(OsStr::from_bytes(to.as_bytes()));
        if at.starts_with("/proc") && to.is_absolute() {
            let inside = at.strip_prefix("/").ok()?;
            self.same(task, &to, fs::statat(self.0.get()?, inside, fs::AtFlags::empty()).ok()?)?;
        }
        Some(Some(to))
    }

    /// The place of `cwd`, `fd/N` and their like.
    fn open_file(&self, task: &Task, entry: &str) -> Option<Place> {
        let path = task.link(entry)?;
        let found = self.same(task, &path, fs::stat(task.entry(entry)).ok()?);
        Some(Place { path, found: Some(found?) })
    }

    /// The kind of `file`, if that is what the sandbox has at `path`.
    fn same(&self, task: &Task, path: &Path, file: Stat) -> Option<FileType> {
        let there = self.open(task, path).and_then(fs::fstat).ok()?;
        let is_same = (there.st_dev, there.st_ino) == (file.st_dev, file.st_ino);
        is_same.then(|| FileType::from_raw_mode(there.st_mode))
    }

    /// What is at a path that has no link before its last name.
    pub(super) fn kind(&self, task: &Task, path: &Path) -> Result<FileType, Errno> {
        Ok(FileType::from_raw_mode(fs::fstat(self.open(task, path)?)?.st_mode))
    }

    fn open(&self, task: &Task, path: &Path) -> Result<OwnedFd, Errno> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = match self.0.get() {
            Some(root) => root,
            None => {
                let root = task.seen(fs::open(task.entry("root"), flags, Mode::empty()));
                let root = root.ok_or(Errno::ACCESS)?;
                self.0.get_or_init(|| root)
            }
        };
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        fs::openat2(root, path, flags | OFlags::NOFOLLOW, Mode::empty(), within)
    }
}
