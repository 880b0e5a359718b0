//! Follows a path as the sandbox would, without ever leaving its root.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::task::{Task, entry_of};
use crate::host_path::LastLink;
use crate::host_path::symlinks::{self, Rest, Step, Tree};

/// The most names followed for one path, so that a maze of links cannot hold up a sandbox's end.
const MOST_STEPS: usize = 1024;

/// The sandbox's root. It serves for every process, even one that has called `chroot` in a machine.
#[derive(Default)]
pub(super) struct View(OnceCell<OwnedFd>);

/// Where a path leads.
pub(super) struct Target {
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
        last: LastLink,
    ) -> Option<Target> {
        let start = entry_of(start);
        if path.as_os_str().is_empty() {
            return self.open_file(task, &start);
        }
        let start = if path.is_absolute() { PathBuf::from("/") } else { task.link(&start)? };
        let mut walk = Walk { view: self, task, last, steps: 0, may_jump: true, end: None };
        let real = symlinks::resolve(&mut walk, start, path).ok()?.real;
        walk.end.take().or_else(|| walk.end_at(real))
    }

    /// Where `cwd`, `fd/N` and their like lead.
    fn open_file(&self, task: &Task, entry: &str) -> Option<Target> {
        let path = task.link(entry)?;
        let found = self.same(task, &path, fs::stat(task.entry(entry)).ok()?);
        Some(Target { path, found: Some(found?) })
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
            None if task.link("root").is_some_and(|root| root.parent().is_some()) => {
                return Err(Errno::ACCESS);
            }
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

/// The sandbox's tree, as one system call meets it.
struct Walk<'a> {
    view: &'a View,
    task: &'a Task,
    last: LastLink,
    steps: usize,
    /// Whether the rest of the path is new, and so may hold no symlink.
    may_jump: bool,
    end: Option<Target>,
}

impl Tree for Walk<'_> {
    fn enter(&mut self, path: &Path, rest: &Rest) -> io::Result<Step> {
        self.count_step()?;
        // Most paths hold no symlink, and take one look.
        if self.may_jump && !rest.goes_up() {
            self.may_jump = false;
            let mut whole = path.to_owned();
            whole.extend(rest.names());
            self.end = self.end_at(whole);
            if self.end.is_some() {
                return Ok(Step::Stop);
            }
        }
        let step = match own_proc_entry(path) {
            Some(entry) => self.step_in_proc(entry),
            None => self.step(path),
        };
        self.may_jump |= matches!(step, Some(Step::Follow(_)));
        step.ok_or_else(|| Errno::NOENT.into())
    }

    fn go_up(&mut self) -> io::Result<()> {
        self.count_step()
    }
}

impl Walk<'_> {
    fn count_step(&mut self) -> io::Result<()> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            self.task.give_up();
            return Err(Errno::LOOP.into());
        }
        Ok(())
    }

    /// What is at `path`, unless a symlink remains to be followed or the path cannot be opened.
    fn end_at(&self, path: PathBuf) -> Option<Target> {
        match self.view.kind(self.task, &path) {
            Ok(FileType::Symlink) if self.last == LastLink::Follow => None,
            Ok(found) => Some(Target { path, found: Some(found) }),
            Err(Errno::NOENT) => Some(Target { path, found: None }),
            Err(_) => None,
        }
    }

    fn step(&self, path: &Path) -> Option<Step> {
        let file = match self.view.open(self.task, path) {
            // What the sandbox lacks may still be a path of the host's.
            Err(Errno::NOENT) => return Some(Step::Continue),
            file => file.ok()?,
        };
        let Ok(target) = fs::readlinkat(file, "", Vec::new()) else { return Some(Step::Continue) };
        let target = PathBuf::from(OsStr::from_bytes(target.as_bytes()));
        if path.starts_with("/proc") && target.is_absolute() {
            let inside = path.strip_prefix("/").ok()?;
            let file = fs::statat(self.view.0.get()?, inside, fs::AtFlags::empty()).ok()?;
            self.view.same(self.task, &target, file)?;
        }
        Some(Step::Follow(target))
    }

    /// To the observer `/proc/self` is not the task, so the host's /proc is asked.
    fn step_in_proc(&self, entry: &str) -> Option<Step> {
        if matches!(entry, "" | "fd") {
            return Some(Step::Continue);
        }
        if !matches!(entry, "root" | "cwd" | "exe") && !entry.starts_with("fd/") {
            return None;
        }
        Some(Step::Follow(self.view.open_file(self.task, entry)?.path))
    }
}

/// The part of a path beneath `/proc/self` or `/proc/thread-self`.
fn own_proc_entry(path: &Path) -> Option<&str> {
    let entry = path.strip_prefix("/proc/self").or_else(|_| path.strip_prefix("/proc/thread-self"));
    entry.ok()?.to_str()
}
