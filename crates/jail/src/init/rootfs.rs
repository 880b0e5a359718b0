//! Builds the new root from the plan's operations, and moves into it.
//!
//! Every path is opened with no symlink followed, so one that is planted in the workspace, even
//! while this runs, cannot move a mount or bring in another source.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{
    MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::failure::{During, Outcome};
use super::{scaffold, verify};
use crate::mount::{
    self, DIRECTORY_MODE, FILE_MODE, Node, attach, copy, create, make_directories, make_in, open,
    take,
};
use crate::plan::{Action, FileSystem, Operation, Overlay, Plan, SandboxPath};
use crate::step::Step;
use crate::sys::{self, Depth};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;

/// The view is built in a tmpfs over the host's /proc, which Coldroom needs anyway and no grant lies
/// in. Built over `/`, whatever lay under the new root would stay stacked on the old, and the one
/// unmount after `pivot_root` would remove that instead of the old root.
const STAGING: &CStr = c"/proc";
// Names in that tmpfs, which goes with the old root.
pub(crate) const NEW_ROOT: &CStr = c"root";
const STAGED_FILE: &CStr = c"file";
const STAGED_DIRECTORY: &CStr = c"directory";

pub(super) fn enter(plan: &Plan) -> Outcome<'_> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change(c"/", private).during(Step::MakeMountsPrivate)?;
    let old_root = open(CWD, c"/").during(Step::OpenOldRoot)?;
    let umask = rustix::process::umask(Mode::empty());
    let new_root = build(plan)?;
    rustix::process::umask(umask);
    pivot(&new_root).during(Step::EnterRoot)?;
    verify::view(plan, old_root.as_fd())
}

fn pivot(new_root: &OwnedFd) -> Result<()> {
    rustix::process::fchdir(new_root)?;
    rustix::process::pivot_root(c".", c".")?;
    rustix::mount::unmount(c".", UnmountFlags::DETACH)
}

fn build(plan: &Plan) -> Outcome<'_, OwnedFd> {
    let staging = make_staging(&plan.staging).during(Step::MakeStaging)?;
    let (first, rest) = plan.operations.split_first().expect("the root is mounted first");
    let mount_point = open(staging.as_fd(), NEW_ROOT).during(Step::MakeStaging)?;
    let root = View { root: mount_point.as_fd(), staging: &staging }.apply_root(first, plan)?;
    let view = View { root: root.as_fd(), staging: &staging };
    for operation in rest {
        view.apply(operation)?;
    }
    if !first.pins.is_empty() {
        view.pin_in_root(&first.pins, &plan.root_pins).during_at(Step::Pin, c"/")?;
    }
    // A mask that is put back needs these later, when the root is read-only.
    for (path, node) in [(&plan.empty_file, Node::File), (&plan.empty_directory, Node::Directory)] {
        view.make(path, node).during_at(Step::MakeMountPoint, &path.absolute)?;
    }
    for Operation { target, .. } in plan.operations.iter().filter(|operation| operation.seal) {
        view.seal(target).during_at(Step::Seal, &target.absolute)?;
    }
    Ok(root)
}

pub(crate) fn make_staging(tmpfs: &FileSystem) -> Result<OwnedFd> {
    let staging = create(tmpfs, MountAttrFlags::empty())?;
    attach(&staging, open(CWD, STAGING)?)?;
    make_in(&staging, NEW_ROOT, Node::Directory)?;
    make_in(&staging, STAGED_DIRECTORY, Node::Directory)?;
    make_in(&staging, STAGED_FILE, Node::File)?;
    Ok(staging)
}

fn empty(staging: &OwnedFd, node: Node) -> Result<OwnedFd> {
    match node {
        Node::Directory => copy(staging.as_fd(), STAGED_DIRECTORY),
        Node::File => copy(staging.as_fd(), STAGED_FILE),
    }
}

/// Covers a mount point with an empty file or directory, and returns that mount.
pub(crate) fn hide(
    staging: &OwnedFd,
    mount_point: OwnedFd,
    attributes: MountAttrFlags,
) -> Result<OwnedFd> {
    let tree = empty(staging, Node::of(&mount_point)?)?;
    sys::set_mount_attributes(tree.as_fd(), attributes, Depth::Top, None)?;
    attach(&tree, mount_point)?;
    Ok(tree)
}

/// Mounts an overlay over its stage.
fn cover(stage: OwnedFd, overlay: &Overlay, operation: &Operation) -> Result<OwnedFd> {
    let tree = create(&overlay.overlay, operation.attributes)?;
    attach(&tree, stage)?;
    Ok(tree)
}

fn step_of(action: &Action) -> Step {
    match action {
        Action::Bind(_) => Step::Bind,
        Action::New(_) => Step::Mount,
        Action::Overlay(_) => Step::MountOverlay,
        Action::File(_) => Step::WriteFile,
        Action::ProtectedFile(_) | Action::Protect(_) => Step::Protect,
        Action::Symlink(_) => Step::MakeSymlink,
        Action::Hide => Step::Hide,
    }
}

pub(super) struct View<'a> {
    pub(super) root: BorrowedFd<'a>,
    pub(super) staging: &'a OwnedFd,
}

impl View<'_> {
    fn apply_root<'o>(&self, root: &'o Operation, plan: &'o Plan) -> Outcome<'o, OwnedFd> {
        let Action::Overlay(overlay @ Overlay { scaffold: Some(added), .. }) = &root.action else {
            return Ok(self.apply(root)?.expect("the root is a mount"));
        };
        let stage = self.stage(overlay, root).during_at(Step::MountOverlay, c"/")?;
        scaffold::write(plan, added, self.staging)?;
        let mounted = cover(stage, overlay, root).during_at(Step::MountOverlay, c"/")?;
        self.finish(mounted, root)
    }

    /// Returns the new mount, if the operation makes one.
    fn apply<'o>(&self, operation: &'o Operation) -> Outcome<'o, Option<OwnedFd>> {
        let path = &operation.target.absolute;
        let step = step_of(&operation.action);
        let mounted = self.act(operation).during_at(step, path)?;
        mounted.map(|mounted| self.finish(mounted, operation)).transpose()
    }

    fn finish<'o>(&self, mut mounted: OwnedFd, operation: &'o Operation) -> Outcome<'o, OwnedFd> {
        let path = &operation.target.absolute;
        let step = step_of(&operation.action);
        if let Some(name) = &operation.keep_copy {
            self.keep_copy(&mounted, name).during_at(Step::CopyForProtecting, path)?;
        }
        let is_root = operation.target.names.is_empty();
        if !operation.pins.is_empty() && !is_root {
            mounted = self.pin(mounted, operation).during_at(Step::Pin, path)?;
        }
        let id = mount::id(mounted.as_fd(), c"").during_at(step, path)?;
        operation.mount_id.set(Some(id));
        Ok(mounted)
    }

    fn act(&self, operation: &Operation) -> Result<Option<OwnedFd>> {
        let Operation { target, attributes, .. } = operation;
        let mounted = match &operation.action {
            Action::File(_) | Action::Symlink(_) if operation.is_in_scaffold => return Ok(None),
            Action::ProtectedFile(_) if operation.is_in_scaffold => {
                self.protect(&self.open(target)?, operation)?
            }
            Action::File(content) => return self.write(target, content).map(|()| None),
            Action::Symlink(to) => return self.symlink(target, to).map(|()| None),
            Action::Bind(source) => self.mount(take(source, *attributes)?, operation)?,
            Action::New(system) => self.mount(create(system, *attributes)?, operation)?,
            Action::Overlay(overlay) => cover(self.stage(overlay, operation)?, overlay, operation)?,
            Action::Hide => self.hide(target, *attributes)?,
            Action::ProtectedFile(content) => {
                self.write(target, content)?;
                self.protect(&self.open(target)?, operation)?
            }
            Action::Protect(source) => {
                // A directory of a writable root may be there only for the mounts beneath it.
                if operation.make_mount_point {
                    self.make(target, Node::Directory)?;
                }
                self.protect(&open(self.staging.as_fd(), source)?, operation)?
            }
        };
        Ok(Some(mounted))
    }

    fn open(&self, path: &SandboxPath) -> Result<OwnedFd> {
        open(self.root, path.relative())
    }

    fn mount(&self, tree: OwnedFd, operation: &Operation) -> Result<OwnedFd> {
        match operation.target.names.split_last() {
            Some((name, above)) if operation.make_mount_point => {
                let above = self.make_directories(above)?;
                make_in(&above, name, Node::of(&tree)?)?;
                // With no flag to say so, this follows no symlink at the name.
                let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
                rustix::mount::move_mount(&tree, c"", above, name, flags)?;
            }
            _ => attach(&tree, self.open(&operation.target)?)?,
        }
        Ok(tree)
    }

    /// Mounts the overlay's stage, and moves into it.
    fn stage(&self, overlay: &Overlay, operation: &Operation) -> Result<OwnedFd> {
        let stage = self.mount(create(&overlay.stage, MountAttrFlags::empty())?, operation)?;
        for layer in &overlay.layers {
            rustix::fs::mkdirat(&stage, &layer.name, DIRECTORY_MODE)?;
            attach(&take(&layer.source, layer.attributes)?, open(stage.as_fd(), &layer.name)?)?;
        }
        // An upper directory that is kept from run to run has these already.
        for name in &overlay.directories {
            make_in(&stage, name, Node::Directory)?;
        }
        // The options name the layers from here, so no host path needs quoting.
        rustix::process::fchdir(&stage)?;
        Ok(stage)
    }

    fn keep_copy(&self, mounted: &OwnedFd, name: &CStr) -> Result<()> {
        make_in(self.staging, name, Node::Directory)?;
        attach(&copy(mounted.as_fd(), c"")?, open(self.staging.as_fd(), name)?)
    }

    /// The kernel refuses to rename a directory that is a mount point anywhere in the namespace. So
    /// each gets a mount, and a copy of the tree from before covers them all. Files then move
    /// between those directories as usual, since no path crosses a mount.
    fn pin(&self, mounted: OwnedFd, operation: &Operation) -> Result<OwnedFd> {
        let cover = copy(mounted.as_fd(), c"")?;
        for path in &operation.pins {
            let mount_point = match operation.action {
                Action::Bind(_) => self.open(path)?,
                _ => self.make(path, Node::Directory)?,
            };
            attach(&empty(self.staging, Node::Directory)?, mount_point)?;
        }
        attach(&cover, mounted)?;
        Ok(cover)
    }

    /// What lies under the root leaves with the old root. So the root's pins go on a copy of it,
    /// which stays inside, covered.
    fn pin_in_root(&self, pins: &[SandboxPath], keep_at: &SandboxPath) -> Result<()> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let copy = rustix::mount::open_tree(self.root, c".", flags)?;
        attach(&copy, self.make(keep_at, Node::Directory)?)?;
        let in_copy = View { root: copy.as_fd(), staging: self.staging };
        for path in pins {
            attach(&empty(self.staging, Node::Directory)?, in_copy.make(path, Node::Directory)?)?;
        }
        self.hide(keep_at, READ_ONLY)?;
        Ok(())
    }

    fn protect(&self, source: &OwnedFd, operation: &Operation) -> Result<OwnedFd> {
        let tree = copy(source.as_fd(), c"")?;
        sys::set_mount_attributes(tree.as_fd(), operation.attributes, Depth::Recursive, None)?;
        attach(&tree, self.open(&operation.target)?)?;
        Ok(tree)
    }

    fn hide(&self, path: &SandboxPath, attributes: MountAttrFlags) -> Result<OwnedFd> {
        hide(self.staging, self.open(path)?, attributes)
    }

    fn seal(&self, path: &SandboxPath) -> Result<()> {
        sys::set_mount_attributes(self.open(path)?.as_fd(), READ_ONLY, Depth::Top, None)
    }

    pub(super) fn write(&self, path: &SandboxPath, mut content: &[u8]) -> Result<()> {
        let (directory, name) = self.clear(path)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(directory, name, flags, FILE_MODE)?;
        while !content.is_empty() {
            content = &content[rustix::io::write(&file, content)?..];
        }
        Ok(())
    }

    pub(super) fn symlink(&self, path: &SandboxPath, to: &CStr) -> Result<()> {
        let (directory, name) = self.clear(path)?;
        rustix::fs::symlinkat(to, directory, name)
    }

    /// Makes way for a new file, since a lower layer may have its own there.
    fn clear<'p>(&self, path: &'p SandboxPath) -> Result<(OwnedFd, &'p CStr)> {
        let (name, above) = path.names.split_last().ok_or(Errno::ISDIR)?;
        let directory = self.make_directories(above)?;
        _ = rustix::fs::unlinkat(&directory, name, AtFlags::empty());
        Ok((directory, name))
    }

    /// Opens a mount point, and makes it first if it is missing.
    pub(super) fn make(&self, path: &SandboxPath, node: Node) -> Result<OwnedFd> {
        let (name, above) = path.names.split_last().ok_or(Errno::BUSY)?;
        let above = self.make_directories(above)?;
        make_in(&above, name, node)?;
        open(above.as_fd(), name)
    }

    fn make_directories(&self, names: &[CString]) -> Result<OwnedFd> {
        make_directories(self.root, names)
    }
}
