//! A blueprint in the kernel's terms, with all the memory that init will need already allocated.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::mount::MountAttrFlags;
use rustix::process::Gid;

use super::ids::Ids;
use super::seccomp::Filter;
use super::sys::StartStrings;
use crate::error::Context;
use crate::policy::blueprint::User;
use crate::policy::host::rebase;
use crate::policy::mounts::Mounts;
use crate::policy::units::Size;
use crate::policy::{Access, Blueprint, HOME, Kind, Layer, Mount, Upper};
use crate::{Error, Result};

/// Before this, Landlock forbids every move of a file between folders.
const OLDEST_LANDLOCK: u32 = 2;

pub(super) struct Plan {
    pub(super) user: User,
    /// The supplementary groups, where the caller may set them.
    pub(super) groups: Option<Vec<Gid>>,
    pub(super) operations: Vec<Operation>,
    pub(super) empty_file: Route,
    pub(super) empty_folder: Route,
    pub(super) root_pins: Route,
    /// What the view is built in.
    pub(super) staging: FileSystem,
    pub(super) process_limit: Option<u64>,
    pub(super) landlock_abi: Option<u32>,
    pub(super) filter: Option<Filter>,
    pub(super) start_strings: StartStrings,
}

pub(super) struct Operation {
    pub(super) route: Route,
    pub(super) action: Action,
    pub(super) attributes: MountAttrFlags,
    /// Whether a missing mount point may be made: never in a folder that the user keeps.
    pub(super) make_place: bool,
    /// Deepest first.
    pub(super) pins: Vec<Route>,
    /// Whether it becomes read-only once the mounts beneath it are in place.
    pub(super) seal: bool,
    /// What Landlock allows beneath it.
    pub(super) writes: Option<Writes>,
    /// Whether it is a tmpfs with a size.
    pub(super) limited: bool,
    /// Where to keep a copy of it as it is at first, for the protected paths in it to be taken from.
    /// The kernel looks at every mount in a tree to copy any part of it.
    pub(super) keep_copy: Option<CString>,
    /// Set by init, once it has mounted this.
    pub(super) mount_id: Cell<Option<u64>>,
}

impl Operation {
    pub(super) fn is_read_only(&self) -> bool {
        self.seal || self.attributes.contains(MountAttrFlags::MOUNT_ATTR_RDONLY)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Writes {
    Anything,
    ExistingFiles,
}

pub(super) enum Action {
    Bind(Tree),
    New(FileSystem),
    /// `stage` is mounted first, with the `layers` and `folders` in it, and `overlay` covers it.
    Overlay {
        stage: FileSystem,
        layers: Vec<(CString, Tree, MountAttrFlags)>,
        folders: Vec<CString>,
        overlay: FileSystem,
    },
    File(Vec<u8>),
    /// A file that must be read-only in a directory that is not.
    ProtectedFile(Vec<u8>),
    Link(CString),
    /// With the path to take it from, which starts with the `keep_copy` of a mount above.
    Protect(CString),
    Hide,
}

/// Something of the host's.
pub(super) enum Tree {
    /// A path that only the host's administrator can change, so its links are followed.
    System(CString),
    /// A path with no link in it.
    Real(CString),
    /// A detached mount that the caller made.
    Opened(OwnedFd),
}

pub(super) struct FileSystem {
    pub(super) kind: &'static CStr,
    pub(super) options: Vec<(&'static CStr, Option<CString>)>,
}

/// A path inside the sandbox.
pub(super) struct Route {
    pub(super) absolute: CString,
    pub(super) names: Vec<CString>,
}

impl Route {
    fn new(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let names = path.iter().skip(1).map(c_string).collect::<Result<_>>()?;
        Ok(Self { absolute: c_string(path)?, names })
    }

    /// The path from the root.
    pub(super) fn relative(&self) -> &CStr {
        if self.names.is_empty() { c"." } else { &self.absolute.as_c_str()[1..] }
    }
}

pub(super) fn c_string(text: impl AsRef<OsStr>) -> Result<CString> {
    CString::new(text.as_ref().as_bytes()).cannot_at("use", text.as_ref())
}

impl Plan {
    pub(super) fn new(
        blueprint: &Blueprint,
        ids: &mut Ids,
        cgroup_limits_pids: bool,
    ) -> Result<Self> {
        Ok(Self {
            user: blueprint.user,
            operations: operations(&blueprint.mounts, ids)?,
            groups: ids.groups(),
            empty_file: Route::new("/coldroom/empty/file")?,
            empty_folder: Route::new("/coldroom/empty/folder")?,
            root_pins: Route::new("/coldroom/empty/pins")?,
            staging: tmpfs(c"755", None)?,
            // Init is a process too.
            process_limit: (blueprint.limits.pids.filter(|_| !cgroup_limits_pids))
                .map(|count| u64::from(count) + 1),
            landlock_abi: blueprint.has(Layer::Landlock).then(landlock_abi).transpose()?,
            filter: blueprint.has(Layer::Seccomp).then(|| Filter::new(blueprint)).transpose()?,
            start_strings: StartStrings::find().cannot("read /proc, which Coldroom needs")?,
        })
    }

    /// The descriptors that init must inherit.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let trees = self.operations.iter().flat_map(|operation| match &operation.action {
            Action::Bind(tree) => vec![tree],
            Action::Overlay { layers, .. } => layers.iter().map(|(_, tree, _)| tree).collect(),
            _ => Vec::new(),
        });
        trees.filter_map(|tree| match tree {
            Tree::Opened(fd) => Some(fd.as_raw_fd()),
            _ => None,
        })
    }
}

fn landlock_abi() -> Result<u32> {
    match super::sys::landlock_abi() {
        Ok(abi) if abi >= OLDEST_LANDLOCK => Ok(abi),
        Ok(abi) => {
            Err(Error::unsupported(format!("this kernel's Landlock, ABI {abi}, is too old"))
                .with_help("use Linux 6.1 or later, or pass `--without landlock`"))
        }
        Err(errno) => Err(super::launch::refusal("find Landlock", errno)),
    }
}

fn attributes(access: Access) -> MountAttrFlags {
    let always = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
    if access == Access::Read { always | MountAttrFlags::MOUNT_ATTR_RDONLY } else { always }
}

fn operations(mounts: &Mounts, ids: &mut Ids) -> Result<Vec<Operation>> {
    let mut operations: Vec<Operation> = Vec::new();
    let mut indices: BTreeMap<&Path, usize> = BTreeMap::new();
    for mount in mounts.iter() {
        let holder = mount.target.parent().map(|parent| mounts.supplying(parent));
        let mut operation = operation(mount, holder, ids)?;
        if let Some(holder) = holder.filter(|_| mount.kind == Kind::Protected) {
            let index = indices[holder.target.as_path()];
            let copy = PathBuf::from(index.to_string());
            operation.action =
                Action::Protect(c_string(rebase(&mount.target, &holder.target, &copy))?);
            operations[index].keep_copy = Some(c_string(copy)?);
        }
        indices.insert(&mount.target, operations.len());
        operations.push(operation);
    }
    Ok(operations)
}

/// `holder` is the mount that its mount point is in.
fn operation(mount: &Mount, holder: Option<&Mount>, ids: &mut Ids) -> Result<Operation> {
    let for_devices = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NOEXEC;
    let make_place = holder.is_some_and(|holder| holder.kind.is_private());
    let is_private = mount.kind.is_private() || mount.kind == Kind::Protected && make_place;
    let seal = is_private && mount.access == Access::Read;
    let usual = attributes(if seal { Access::Write } else { mount.access });
    let (action, attributes) = match &mount.kind {
        Kind::System => (Action::Bind(Tree::System(c_string(&mount.target)?)), usual),
        Kind::Bind { source } => (Action::Bind(ids.tree(source, mount.access)?), usual),
        // A device can be written through a read-only mount, but its mode and times cannot.
        Kind::Device => {
            ids.admit_to_device(&mount.target)?;
            let tree = Tree::System(c_string(&mount.target)?);
            (Action::Bind(tree), for_devices | MountAttrFlags::MOUNT_ATTR_RDONLY)
        }
        Kind::Tmpfs { size } => {
            let is_own = [HOME, "/"].iter().any(|own| mount.target == Path::new(own));
            let is_shared = mount.access == Access::Write && !is_own;
            (Action::New(tmpfs(if is_shared { c"1777" } else { c"755" }, *size)?), usual)
        }
        Kind::Overlay { layers, upper } => (overlay(layers, upper.as_ref(), ids)?, usual),
        Kind::Proc => {
            let proc = FileSystem { kind: c"proc", options: Vec::new() };
            (Action::New(proc), usual | MountAttrFlags::MOUNT_ATTR_NOEXEC)
        }
        Kind::Terminals => {
            // Terminals come from one pool for the whole machine.
            let options = [(c"ptmxmode", c"666"), (c"mode", c"620"), (c"max", c"256")];
            let options = options.map(|(key, value)| (key, Some(value.to_owned()))).into();
            (Action::New(FileSystem { kind: c"devpts", options }), for_devices)
        }
        Kind::File { content }
            if mount.access == Access::Read
                && holder.is_some_and(|it| it.access == Access::Write) =>
        {
            (Action::ProtectedFile(content.clone()), usual)
        }
        Kind::File { content } => (Action::File(content.clone()), usual),
        Kind::Link { to } => (Action::Link(c_string(to)?), usual),
        Kind::Protected => (Action::Protect(CString::default()), usual),
        Kind::Hidden => (Action::Hide, usual),
    };
    Ok(Operation {
        route: Route::new(&mount.target)?,
        action,
        attributes,
        make_place,
        pins: mount.pins.iter().rev().map(Route::new).collect::<Result<_>>()?,
        seal,
        writes: match (mount.access, &mount.kind) {
            (Access::Read, _) | (_, Kind::File { .. }) => None,
            (_, Kind::Device | Kind::Proc | Kind::Terminals) => Some(Writes::ExistingFiles),
            _ => Some(Writes::Anything),
        },
        limited: matches!(
            mount.kind,
            Kind::Tmpfs { size: Some(_) }
                | Kind::Overlay { upper: Some(Upper::Memory { size: Some(_) }), .. }
        ),
        keep_copy: None,
        mount_id: Cell::new(None),
    })
}

fn tmpfs(mode: &CStr, size: Option<Size>) -> Result<FileSystem> {
    let mut options = vec![(c"mode", Some(mode.to_owned()))];
    if let Some(Size(bytes)) = size {
        // An empty file takes no space, but about a kilobyte of the kernel's memory.
        let files = (bytes / 1024).max(64);
        options.push((c"size", Some(c_string(bytes.to_string())?)));
        options.push((c"nr_inodes", Some(c_string(files.to_string())?)));
    }
    Ok(FileSystem { kind: c"tmpfs", options })
}

fn overlay(lower: &[PathBuf], upper: Option<&Upper>, ids: &mut Ids) -> Result<Action> {
    let names: Vec<String> = (0..lower.len()).map(|index| index.to_string()).collect();
    let mut options = vec![(c"userxattr", None), (c"lowerdir", Some(c_string(names.join(":"))?))];
    let mut layers = Vec::new();
    for (name, path) in names.iter().zip(lower) {
        layers.push((c_string(name)?, ids.tree(path, Access::Read)?, attributes(Access::Read)));
    }
    let mut folders = Vec::new();
    let mut size = None;
    match upper {
        Some(Upper::Disk(path)) => {
            layers.push((c"up".into(), ids.tree(path, Access::Write)?, attributes(Access::Write)));
        }
        Some(Upper::Memory { size: limit }) => {
            folders.push(c"up".into());
            size = *limit;
        }
        None => {}
    }
    if upper.is_some() {
        let changes = c_string(format!("up/{}", Upper::CHANGES))?;
        let work = c"up/work".to_owned();
        folders.extend([changes.clone(), work.clone()]);
        // Without `volatile`, unmounting syncs the whole disk for files that are thrown away.
        options.extend([
            (c"upperdir", Some(changes)),
            (c"workdir", Some(work)),
            (c"volatile", None),
        ]);
    }
    let overlay = FileSystem { kind: c"overlay", options };
    Ok(Action::Overlay { stage: tmpfs(c"755", size)?, layers, folders, overlay })
}
