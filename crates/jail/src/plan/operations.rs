//! The mounts of a blueprint, as the operations that init carries out in order.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::mount::MountAttrFlags;

use super::overlay;
use super::path::SandboxPath;
use crate::blueprint::{Access, Blueprint, Kind, Mount, Upper};
use crate::error::Result;
use crate::ids::Ids;
use crate::mount::{Source, c_string};

#[derive(Debug)]
pub(crate) struct Operation {
    pub(crate) target: SandboxPath,
    pub(crate) action: Action,
    pub(crate) attributes: MountAttrFlags,
    /// Whether a missing mount point may be made. In a directory that the user keeps, that is only
    /// for a container, whose command could make it too.
    pub(crate) make_mount_point: bool,
    /// Whether it lies in a machine's root, whose scaffold has its file or its mount point.
    pub(crate) is_in_scaffold: bool,
    /// Deepest first.
    pub(crate) pins: Vec<SandboxPath>,
    /// Whether it becomes read-only once the mounts beneath it are in place.
    pub(crate) seal: bool,
    /// Whether it is a tmpfs with a size.
    pub(crate) has_size: bool,
    /// Where to keep a copy of it as it is at first, for the protected paths in it to be taken from.
    /// The kernel looks at every mount in a tree to copy any part of it.
    pub(crate) keep_copy: Option<CString>,
    /// Set by init, once it has mounted this.
    pub(crate) mount_id: Cell<Option<u64>>,
}

#[derive(Debug)]
pub(crate) enum Action {
    Bind(Source),
    New(FileSystem),
    Overlay(Overlay),
    File(Vec<u8>),
    /// A file that must be read-only in a directory that is not.
    ProtectedFile(Vec<u8>),
    Symlink(CString),
    /// With the path to take it from, which starts with the `keep_copy` of a mount above.
    Protect(CString),
    Hide,
}

/// `stage` is mounted first, with the `layers` and `directories` in it, and `overlay` covers it.
#[derive(Debug)]
pub(crate) struct Overlay {
    pub(crate) stage: FileSystem,
    pub(crate) layers: Vec<StagedMount>,
    pub(crate) directories: Vec<CString>,
    pub(crate) overlay: FileSystem,
    pub(crate) scaffold: Option<Scaffold>,
}

/// The top lower layer of a machine's root.
#[derive(Debug)]
pub(crate) struct Scaffold {
    /// It has the image's layers, and the scaffold for its upper directory.
    pub(crate) overlay: FileSystem,
    pub(crate) directories: Vec<(SandboxPath, Mode)>,
}

#[derive(Debug)]
pub(crate) struct StagedMount {
    /// In the stage.
    pub(crate) name: CString,
    pub(crate) source: Source,
    pub(crate) attributes: MountAttrFlags,
}

#[derive(Debug)]
pub(crate) struct FileSystem {
    pub(crate) kind: &'static CStr,
    /// An option with no value is a flag.
    pub(crate) options: Vec<(&'static CStr, Option<CString>)>,
}

impl Operation {
    pub(crate) fn is_read_only(&self) -> bool {
        self.seal || self.attributes.contains(MountAttrFlags::MOUNT_ATTR_RDONLY)
    }

    pub(crate) fn is_machine_root(&self) -> bool {
        matches!(self.action, Action::Overlay(Overlay { scaffold: Some(_), .. }))
    }

    pub(super) fn sources(&self) -> Vec<&Source> {
        match &self.action {
            Action::Bind(source) => vec![source],
            Action::Overlay(overlay) => overlay.layers.iter().map(|layer| &layer.source).collect(),
            _ => Vec::new(),
        }
    }
}

impl FileSystem {
    pub(crate) fn tmpfs(mode: &CStr, size: Option<u64>) -> Result<Self> {
        let mut options = vec![(c"mode", Some(mode.to_owned()))];
        if let Some(bytes) = size {
            // The kernel takes 0 for no limit, and so a number that overflows when it is rounded up.
            let bytes = bytes.clamp(1, i64::MAX as u64);
            // An empty file takes no space, but about a kilobyte of the kernel's memory.
            let files = (bytes / 1024).max(64);
            options.push((c"size", Some(c_string(bytes.to_string())?)));
            options.push((c"nr_inodes", Some(c_string(files.to_string())?)));
        }
        Ok(Self { kind: c"tmpfs", options })
    }

    fn terminals() -> Self {
        // Terminals come from one pool for the whole machine.
        let options = [(c"ptmxmode", c"666"), (c"mode", c"620"), (c"max", c"256")];
        let options = options.map(|(key, value)| (key, Some(value.to_owned())));
        Self { kind: c"devpts", options: options.into() }
    }
}

/// The mount that supplies the directory in which another's mount point is.
#[derive(Clone, Copy)]
struct Holder<'a> {
    index: usize,
    mount: &'a Mount<'a>,
}

pub(super) fn of(blueprint: &Blueprint, ids: &mut Ids) -> Result<Vec<Operation>> {
    let mut operations: Vec<Operation> = Vec::new();
    let mut holders: HashMap<&Path, Holder> = HashMap::new();
    for (index, mount) in blueprint.mounts.iter().enumerate() {
        let holder = mount.target.ancestors().find_map(|above| holders.get(above)).copied();
        operations.push(operation(mount, holder, blueprint, ids)?);
        match (mount.kind, holder) {
            (Kind::Protected, Some(holder)) => {
                operations[holder.index].keep_copy = Some(c_string(holder.name_of_copy())?);
            }
            _ => _ = holders.insert(mount.target, Holder { index, mount }),
        }
    }
    Ok(operations)
}

impl Holder<'_> {
    fn name_of_copy(self) -> PathBuf {
        self.index.to_string().into()
    }

    fn path_in_copy(self, target: &Path) -> PathBuf {
        let depth = self.mount.target.iter().count();
        self.name_of_copy().iter().chain(target.iter().skip(depth)).collect()
    }
}

fn operation(
    mount: &Mount,
    holder: Option<Holder>,
    blueprint: &Blueprint,
    ids: &mut Ids,
) -> Result<Operation> {
    let make_mount_point = holder.is_some_and(|holder| {
        let kind = holder.mount.kind;
        kind.is_private() || matches!(kind, Kind::Volume { .. } | Kind::Borrowed { .. })
    });
    let is_private = mount.kind.is_private() || *mount.kind == Kind::Protected && make_mount_point;
    let seal = is_private && mount.access == Access::Read;
    let usual = attributes(if seal { Access::Write } else { mount.access });
    let for_devices = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    Ok(Operation {
        target: SandboxPath::new(mount.target)?,
        action: action(mount, holder, blueprint, ids)?,
        attributes: match mount.kind {
            // A device can be written through a read-only mount, but its mode and times cannot.
            Kind::Device => for_devices | MountAttrFlags::MOUNT_ATTR_RDONLY,
            Kind::Terminals => for_devices,
            // What is read-only in the sibling stays so by itself.
            Kind::Borrowed { is_read_only: false, .. } => attributes(Access::Write),
            Kind::Proc => usual | MountAttrFlags::MOUNT_ATTR_NOEXEC,
            Kind::Overlay { upper: Some(Upper::Machine), .. } => {
                usual - MountAttrFlags::MOUNT_ATTR_NOSUID
            }
            _ => usual,
        },
        make_mount_point,
        is_in_scaffold: blueprint.machine.is_some()
            && holder.is_some_and(|holder| holder.index == 0),
        pins: mount.pins.iter().rev().map(SandboxPath::new).collect::<Result<_>>()?,
        seal,
        has_size: matches!(
            mount.kind,
            Kind::Tmpfs { size: Some(_) }
                | Kind::Overlay { upper: Some(Upper::Memory { size: Some(_) }), .. }
        ),
        keep_copy: None,
        mount_id: Cell::new(None),
    })
}

fn action(
    mount: &Mount,
    holder: Option<Holder>,
    blueprint: &Blueprint,
    ids: &mut Ids,
) -> Result<Action> {
    let is_in_writable = holder.is_some_and(|holder| holder.mount.access == Access::Write);
    Ok(match mount.kind {
        Kind::System => Action::Bind(Source::System(c_string(mount.target)?)),
        Kind::Bind { source } => Action::Bind(ids.source(source, mount.access)?),
        Kind::Volume { source } => Action::Bind(ids.image_source(source)?),
        Kind::Borrowed { source, .. } => {
            let sibling = blueprint.sibling.expect("only a jail with a sibling borrows");
            Action::Bind(Source::Opened(sibling.lend(source)?))
        }
        Kind::Device => {
            ids.admit_to_device(mount.target)?;
            Action::Bind(Source::System(c_string(mount.target)?))
        }
        Kind::Tmpfs { size } => {
            let is_own = mount.target == blueprint.home || holder.is_none();
            let mode = if mount.access == Access::Write && !is_own { c"1777" } else { c"755" };
            Action::New(FileSystem::tmpfs(mode, *size)?)
        }
        Kind::Overlay { layers, upper } => {
            let has_owners = holder.is_none() && blueprint.root_has_owners;
            Action::Overlay(overlay::of(
                layers,
                has_owners,
                upper.as_ref(),
                blueprint.machine,
                ids,
            )?)
        }
        Kind::Proc => Action::New(FileSystem { kind: c"proc", options: Vec::new() }),
        Kind::Terminals => Action::New(FileSystem::terminals()),
        Kind::File { content } if mount.access == Access::Read && is_in_writable => {
            Action::ProtectedFile(content.clone())
        }
        Kind::File { content } => Action::File(content.clone()),
        Kind::Link { to } => Action::Symlink(c_string(to)?),
        Kind::Protected => {
            let holder = holder.expect("the root is a mount of its own");
            Action::Protect(c_string(holder.path_in_copy(mount.target))?)
        }
        Kind::Hidden => Action::Hide,
    })
}

pub(crate) fn attributes(access: Access) -> MountAttrFlags {
    let always = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    if access == Access::Write { always } else { always | MountAttrFlags::MOUNT_ATTR_RDONLY }
}
