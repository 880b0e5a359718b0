//! Builds the new root from the plan's steps, and moves into it.
//!
//! Every path is opened with no link followed, so a link planted in the workspace, even while this
//! runs, cannot move a mount or bring in another source.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags,
};

use super::{Doing, Step, verify};
use crate::sandbox::plan::{Action, FileSystem, Operation, Plan, Route, Tree};
use crate::sandbox::sys;

const FOLDER: Mode = Mode::from_raw_mode(0o755);
const FILE: Mode = Mode::from_raw_mode(0o644);

/// The view is built in a tmpfs over the host's /proc, which Coldroom needs anyway and no grant lies
/// in. Built over `/`, whatever lay under the new root would stay stacked on the old, and the one
/// unmount after `pivot_root` would remove that instead of the old root.
const STAGING: &CStr = c"/proc";
// Names in that tmpfs, which goes with the old root.
const NEW_ROOT: &CStr = c"root";
const EMPTY_FILE: &CStr = c"file";
const EMPTY_FOLDER: &CStr = c"folder";

pub(super) fn enter(plan: &Plan) -> Step<'_> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change(c"/", private).doing("make the mounts private")?;
    let old_root = open(CWD, c"/").doing("open the root")?;
    let umask = rustix::process::umask(Mode::empty());
    let new_root = build(plan)?;
    rustix::process::umask(umask);
    rustix::process::fchdir(&new_root)
        .and_then(|()| rustix::process::pivot_root(c".", c"."))
        .and_then(|()| rustix::mount::unmount(c".", UnmountFlags::DETACH))
        .doing("move into the new root")?;
    verify::view(plan, old_root.as_fd())
}

fn build(plan: &Plan) -> Step<'_, OwnedFd> {
    let staging = make_staging(plan).doing("make a place for the new root")?;
    let (first, rest) = plan.operations.split_first().expect("the root is mounted first");
    let place = open(staging.as_fd(), NEW_ROOT).doing("make a place for the new root")?;
    let root = View { root: place.as_fd(), staging: &staging }.apply(first)?;
    let root = root.expect("the root is a mount");
    let view = View { root: root.as_fd(), staging: &staging };
    for operation in rest {
        view.apply(operation)?;
    }
    if !first.pins.is_empty() {
        view.pin_in_root(&first.pins, &plan.root_pins).doing_at("pin the folders in", c"/")?;
    }
    // The guard may need these later, when the root is read-only.
    for (route, is_folder) in [(&plan.empty_file, false), (&plan.empty_folder, true)] {
        view.make(route, is_folder).doing_at("make", &route.absolute)?;
    }
    for Operation { route, .. } in plan.operations.iter().filter(|operation| operation.seal) {
        let read_only = MountAttrFlags::MOUNT_ATTR_RDONLY;
        open(root.as_fd(), route.relative())
            .and_then(|mount| sys::set_mount_attributes(mount.as_fd(), read_only, false, None))
            .doing_at("make read-only", &route.absolute)?;
    }
    Ok(root)
}

fn make_staging(plan: &Plan) -> Result<OwnedFd> {
    let staging = create(&plan.staging, MountAttrFlags::empty())?;
    attach(&staging, open(CWD, STAGING)?)?;
    make_in(&staging, NEW_ROOT, true)?;
    make_in(&staging, EMPTY_FOLDER, true)?;
    make_in(&staging, EMPTY_FILE, false)?;
    Ok(staging)
}

/// A handle to a path, which may end in a link but passes through none.
pub(crate) fn open(from: BorrowedFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub(crate) fn is_folder(fd: BorrowedFd) -> Result<bool> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode).is_dir())
}

struct View<'a> {
    root: BorrowedFd<'a>,
    staging: &'a OwnedFd,
}

impl View<'_> {
    /// Returns the new mount, if the operation makes one.
    fn apply<'o>(&self, operation: &'o Operation) -> Step<'o, Option<OwnedFd>> {
        let Operation { route, attributes, .. } = operation;
        let (action, mounted) = match &operation.action {
            Action::File(content) => ("write", self.write(route, content).map(|()| None)),
            Action::Link(to) => ("make the link", self.link(route, to).map(|()| None)),
            Action::Hide => ("hide", self.hide(route, *attributes).map(Some)),
            Action::ProtectedFile(content) => {
                let written = self.write(route, content);
                let file = written.and_then(|()| open(self.root, route.relative()));
                ("protect", file.and_then(|file| self.protect(&file, operation)).map(Some))
            }
            Action::Protect(source) => {
                // A folder of a writable root may be there only for the mounts beneath it.
                let made = operation.make_place.then(|| self.make(route, true)).transpose();
                let source = made.and_then(|_| open(self.staging.as_fd(), source));
                ("protect", source.and_then(|source| self.protect(&source, operation)).map(Some))
            }
            Action::Bind(tree) => {
                let tree = take(tree, *attributes);
                ("bind", tree.and_then(|tree| self.mount(tree, operation)).map(Some))
            }
            Action::New(system) => {
                let tree = create(system, *attributes);
                ("mount", tree.and_then(|tree| self.mount(tree, operation)).map(Some))
            }
            Action::Overlay { stage, layers, folders, overlay } => {
                let mounted = create(stage, MountAttrFlags::empty()).and_then(|stage| {
                    let stage = self.mount(stage, operation)?;
                    for (name, tree, attributes) in layers {
                        rustix::fs::mkdirat(&stage, name, FOLDER)?;
                        attach(&take(tree, *attributes)?, open(stage.as_fd(), name)?)?;
                    }
                    // A package cache keeps its folder of changes from run to run.
                    folders.iter().try_for_each(|name| make_in(&stage, name, true))?;
                    // The options name the layers from here, so no host path needs quoting.
                    rustix::process::fchdir(&stage)?;
                    let overlay = create(overlay, *attributes)?;
                    attach(&overlay, stage).map(|()| Some(overlay))
                });
                ("mount an overlay at", mounted)
            }
        };
        let Some(mut mounted) = mounted.doing_at(action, &route.absolute)? else { return Ok(None) };
        if let Some(name) = &operation.keep_copy {
            self.keep_copy(&mounted, name).doing_at("protect the paths in", &route.absolute)?;
        }
        if !operation.pins.is_empty() && !route.names.is_empty() {
            mounted =
                self.pin(mounted, operation).doing_at("pin the folders in", &route.absolute)?;
        }
        let id = verify::mount_id(mounted.as_fd(), c"").doing_at(action, &route.absolute)?;
        operation.mount_id.set(Some(id));
        Ok(Some(mounted))
    }

    fn keep_copy(&self, mounted: &OwnedFd, name: &CStr) -> Result<()> {
        make_in(self.staging, name, true)?;
        attach(&copy(mounted.as_fd(), c"")?, open(self.staging.as_fd(), name)?)
    }

    fn mount(&self, tree: OwnedFd, operation: &Operation) -> Result<OwnedFd> {
        let Some((name, above)) =
            operation.route.names.split_last().filter(|_| operation.make_place)
        else {
            return attach(&tree, open(self.root, operation.route.relative())?).map(|()| tree);
        };
        let above = self.make_folders(above)?;
        make_in(&above, name, is_folder(tree.as_fd())?)?;
        // With no flag to say so, this follows no link at the name.
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
        rustix::mount::move_mount(&tree, c"", above, name, flags).map(|()| tree)
    }

    /// The kernel refuses to rename a folder that is a mount point anywhere in the namespace. So
    /// each gets a mount, and a copy of the tree from before covers them all. Files then move
    /// between those folders as usual, since no path crosses a mount.
    fn pin(&self, mounted: OwnedFd, operation: &Operation) -> Result<OwnedFd> {
        let cover = copy(mounted.as_fd(), c"")?;
        for route in &operation.pins {
            let place = match operation.action {
                Action::Bind(_) => open(self.root, route.relative())?,
                _ => self.make(route, true)?,
            };
            attach(&self.empty(true)?, place)?;
        }
        attach(&cover, mounted).map(|()| cover)
    }

    /// What lies under the root leaves with the old root. So the root's pins go on a copy of it,
    /// which stays inside, covered.
    fn pin_in_root(&self, pins: &[Route], place: &Route) -> Result<()> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let copy = rustix::mount::open_tree(self.root, c".", flags)?;
        attach(&copy, self.make(place, true)?)?;
        let in_copy = View { root: copy.as_fd(), staging: self.staging };
        for route in pins {
            attach(&self.empty(true)?, in_copy.make(route, true)?)?;
        }
        self.hide(place, MountAttrFlags::MOUNT_ATTR_RDONLY).map(drop)
    }

    fn protect(&self, source: &OwnedFd, operation: &Operation) -> Result<OwnedFd> {
        let tree = copy(source.as_fd(), c"")?;
        sys::set_mount_attributes(tree.as_fd(), operation.attributes, true, None)?;
        attach(&tree, open(self.root, operation.route.relative())?).map(|()| tree)
    }

    fn hide(&self, route: &Route, attributes: MountAttrFlags) -> Result<OwnedFd> {
        let place = open(self.root, route.relative())?;
        // Only a file may cover a link.
        let tree = self.empty(is_folder(place.as_fd())?)?;
        sys::set_mount_attributes(tree.as_fd(), attributes, false, None)?;
        attach(&tree, place).map(|()| tree)
    }

    fn empty(&self, folder: bool) -> Result<OwnedFd> {
        copy(self.staging.as_fd(), if folder { EMPTY_FOLDER } else { EMPTY_FILE })
    }

    fn write(&self, route: &Route, mut content: &[u8]) -> Result<()> {
        let (folder, name) = self.clear(route)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(folder, name, flags, FILE)?;
        while !content.is_empty() {
            content = &content[rustix::io::write(&file, content)?..];
        }
        Ok(())
    }

    fn link(&self, route: &Route, to: &CStr) -> Result<()> {
        let (folder, name) = self.clear(route)?;
        rustix::fs::symlinkat(to, folder, name)
    }

    /// Makes way for a new file: an image may have its own there.
    fn clear<'r>(&self, route: &'r Route) -> Result<(OwnedFd, &'r CStr)> {
        let (name, above) = route.names.split_last().ok_or(Errno::ISDIR)?;
        let folder = self.make_folders(above)?;
        _ = rustix::fs::unlinkat(&folder, name, rustix::fs::AtFlags::empty());
        Ok((folder, name))
    }

    /// Opens a place to mount on, and makes it first if it is missing.
    fn make(&self, route: &Route, folder: bool) -> Result<OwnedFd> {
        let (name, above) = route.names.split_last().ok_or(Errno::BUSY)?;
        let above = self.make_folders(above)?;
        make_in(&above, name, folder).and_then(|()| open(above.as_fd(), name))
    }

    fn make_folders(&self, names: &[std::ffi::CString]) -> Result<OwnedFd> {
        let mut folder = None;
        for name in names {
            let above = folder.as_ref().map_or(self.root, OwnedFd::as_fd);
            folder = Some(match open(above, name) {
                Err(Errno::NOENT) => {
                    rustix::fs::mkdirat(above, name, FOLDER).and_then(|()| open(above, name))
                }
                found => found,
            }?);
        }
        folder.map_or_else(|| open(self.root, c"."), Ok)
    }
}

/// Makes an empty folder or file, unless something has that name.
fn make_in(above: &OwnedFd, name: &CStr, folder: bool) -> Result<()> {
    let made = match folder {
        true => rustix::fs::mkdirat(above, name, FOLDER),
        false => rustix::fs::mknodat(above, name, FileType::RegularFile, FILE, 0),
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

/// A detached mount of something on the host.
fn take(tree: &Tree, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let tree = match tree {
        Tree::System(path) => copy(CWD, path)?,
        Tree::Real(path) => copy(open(CWD, path)?.as_fd(), c"")?,
        Tree::Opened(tree) => rustix::io::fcntl_dupfd_cloexec(tree, 0)?,
    };
    sys::set_mount_attributes(tree.as_fd(), attributes, true, None).map(|()| tree)
}

/// A detached copy of the mounts at and beneath a path.
pub(crate) fn copy(from: BorrowedFd, path: &CStr) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    rustix::mount::open_tree(
        from,
        path,
        flags | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH,
    )
}

fn create(system: &FileSystem, attributes: MountAttrFlags) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen(system.kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    rustix::mount::fsconfig_set_string(&context, c"source", system.kind)?;
    for (key, value) in &system.options {
        match value {
            Some(value) => rustix::mount::fsconfig_set_string(&context, *key, value)?,
            None => rustix::mount::fsconfig_set_flag(&context, *key)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

pub(crate) fn attach(tree: &OwnedFd, place: impl AsFd) -> Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(tree, c"", place, c"", flags)
}
