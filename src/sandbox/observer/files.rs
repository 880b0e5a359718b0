//! Whether the mounts deny an attempt on a file.
//!
//! An attempt that would fail under any policy, such as making a folder that exists, is no
//! violation.

use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::calls::{Attempt, Intent};
use super::task::Task;
use super::view::{Target, View};
use crate::host_path::LastLink;
use crate::policy::explain::advice::{self, UNGRANTED};
use crate::policy::explain::{Grant, Op};
use crate::policy::{Access, Audit, Blueprint, Kind, Origin};

pub(super) struct Denial {
    pub(super) op: Op,
    pub(super) target: PathBuf,
    pub(super) rule: String,
    /// What would allow a connection. For a path that is worked out later, and only once.
    pub(super) grant: Option<Grant>,
    /// Whether it is the removal of a name that is not there.
    pub(super) removes_nothing: bool,
}

impl Denial {
    pub(super) fn new(op: Op, target: impl Into<PathBuf>, rule: impl Into<String>) -> Self {
        Self { op, target: target.into(), rule: rule.into(), grant: None, removes_nothing: false }
    }
}

pub(super) struct Inspector<'a> {
    pub(super) blueprint: &'a Blueprint,
    pub(super) view: &'a View,
    pub(super) task: &'a Task,
}

impl Inspector<'_> {
    pub(super) fn attempt(&self, attempt: Attempt) -> Option<Denial> {
        match attempt.intent {
            Intent::Read if self.blueprint.audit != Audit::All => None,
            Intent::Read => self.unseen(Op::Read, self.target(&attempt)?),
            intent => self.change(intent, self.target(&attempt)?),
        }
    }

    pub(super) fn target(&self, attempt: &Attempt) -> Option<Target> {
        let Attempt { intent, start, address, follow } = *attempt;
        let path = if address == 0 { PathBuf::new() } else { self.task.path(address)? };
        if path.as_os_str().is_empty() && (intent != Intent::Change || start == libc::AT_FDCWD) {
            return None;
        }
        let last = if follow { LastLink::Follow } else { LastLink::Keep };
        self.view.resolve(self.task, start, &path, last)
    }

    /// Denies the use of something that the host has, and that the sandbox does not see.
    pub(super) fn unseen(&self, op: Op, Target { path, found }: Target) -> Option<Denial> {
        let mount = self.blueprint.mounts.deciding(&path);
        let rule = advice::why_unseen(self.blueprint, mount)?;
        let is_missed = found.is_none() || mount.kind == Kind::Hidden;
        (is_missed && self.on_host(&path).is_some()).then(|| Denial::new(op, path, rule))
    }

    pub(super) fn change(&self, intent: Intent, Target { path, found }: Target) -> Option<Denial> {
        let mount = self.blueprint.mounts.deciding(&path);
        let parent = path.parent().unwrap_or(&path);
        let has_parent = || self.view.kind(self.task, parent) == Ok(FileType::Directory);
        // This gives EROFS, which stops a program that is ready only for ENOENT.
        let removes_nothing = (intent, found) == (Intent::Remove, None)
            && mount.access == Access::Read
            && mount.target == self.blueprint.folder
            && has_parent();
        let rule = if removes_nothing {
            mount.origin.to_string()
        } else if mount.access == Access::Read {
            // A path of the host's that the sandbox lacks gives ENOENT, and is denied all the same.
            let is_masked =
                found.is_none() && matches!(mount.kind, Kind::Tmpfs { .. } | Kind::Hidden);
            let would_work = can_work(intent, found, has_parent)
                || is_masked
                    && can_work(intent, self.on_host(&path), || self.on_host(parent).is_some());
            if !would_work {
                return None;
            }
            mount.origin.to_string()
        } else if matches!(intent, Intent::Remove | Intent::Move | Intent::Replace)
            && mount.origin == Origin::Scratch
            && mount.target == path
        {
            "a scratch folder is a mount point, except with --overlay and no --build".into()
        } else if matches!(intent, Intent::Move | Intent::Replace) && mount.pins.contains(&path) {
            // Such a folder is never empty, so removing it would fail under any policy.
            "it holds a path that the role cannot change".into()
        } else {
            // The private /tmp shares its names with the host's, so only a clear aim counts.
            let is_aimed_at_host = matches!(mount.kind, Kind::Tmpfs { .. })
                && matches!((intent, found), (Intent::Write | Intent::Put, None))
                && !has_parent()
                && self.on_host(&path) == Some(FileType::RegularFile);
            if !is_aimed_at_host {
                return None;
            }
            UNGRANTED.into()
        };
        Some(Denial { removes_nothing, ..Denial::new(Op::Write, &path, rule) })
    }

    /// What the host has at a path. Nothing is opened.
    fn on_host(&self, path: &Path) -> Option<FileType> {
        let status = rustix::fs::lstat(advice::host_path(self.blueprint, path)).ok()?;
        Some(FileType::from_raw_mode(status.st_mode))
    }
}

/// Whether an attempt could succeed if the policy allowed it.
fn can_work(intent: Intent, found: Option<FileType>, has_parent: impl Fn() -> bool) -> bool {
    match (intent, found) {
        (Intent::Make, Some(_)) | (Intent::Write | Intent::Put, Some(FileType::Directory)) => false,
        (_, Some(_)) => true,
        (Intent::Make | Intent::Put | Intent::Replace, None) => has_parent(),
        (_, None) => false,
    }
}
