//! Who the command is on the host.
//!
//! For an ordinary caller it is the caller. Host uid 0 reads root's files even with no capability,
//! so for root it is an id that no account has, and each grant is shown through a mount on which
//! that id stands for the grant's owner.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::MountAttrFlags;
use rustix::process::{Gid, Pid};

use crate::blueprint::{Access, Blueprint, User};
use crate::error::{Context, Error, Result};
use crate::mount::{self, Source, c_string};
use crate::ownership::{Ownership, is_host_root, map_ranges, subuid_range};
use crate::seccomp::OwnIds;
use crate::step::Step;
use crate::sys::{self, Depth};

/// The start of a range that neither accounts, subuid files nor systemd's containers are given.
const FIRST_SPARE: u32 = 0x7000_0000;
const BLOCK: u32 = Ownership::IDS;
const BLOCKS: u32 = 0xFFE;

pub(crate) struct Ids {
    pub(crate) inside: User,
    pub(crate) host: User,
    is_root: bool,
    /// The first subordinate ids of an ordinary caller, for uid 0 inside.
    subuid_range: Option<User>,
    /// Host groups that own granted devices.
    device_groups: Vec<u32>,
    /// For each owner of a grant, a user namespace that maps it to the command.
    idmaps: BTreeMap<(u32, u32), File>,
    /// A user namespace that maps the ids of images, as root stores them, to the jail's.
    image_idmap: Option<File>,
    /// Whether users other than the command's may write in its grants.
    has_other_users: bool,
}

impl Ids {
    pub(crate) fn choose(blueprint: &Blueprint) -> Result<Self> {
        let inside = blueprint.user;
        let uid = rustix::process::geteuid().as_raw();
        let gid = rustix::process::getegid().as_raw();
        let mut ids = Self::ordinary(inside, User { uid, gid });
        ids.has_other_users = blueprint.machine.is_some() || blueprint.has_siblings;
        if is_host_root()? {
            let mut random = [0; 4];
            rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
                .cannot("choose a user id")?;
            let id = FIRST_SPARE + u32::from_ne_bytes(random) % BLOCKS * BLOCK;
            let shared = blueprint.sibling.map(|sibling| sibling.namespaces.ids.host);
            ids.host = shared.unwrap_or(User { uid: id, gid: id });
            ids.is_root = true;
        } else if inside.uid == 0 {
            ids.subuid_range = subuid_range(uid);
        }
        Ok(ids)
    }

    /// For a caller who has one id to give.
    pub(crate) fn ordinary(inside: User, host: User) -> Self {
        Self {
            inside,
            host,
            is_root: false,
            subuid_range: None,
            device_groups: Vec::new(),
            idmaps: BTreeMap::new(),
            image_idmap: None,
            has_other_users: false,
        }
    }

    /// As much of these as [`Self::source`] needs.
    pub(crate) fn for_sources(&self) -> Self {
        Self { is_root: self.is_root, ..Self::ordinary(self.inside, self.host) }
    }

    /// Gives a new init its ids. Uid 0 inside gets a whole block, where the caller has one to give.
    pub(crate) fn map(&self, init: Pid) -> Result<()> {
        if let Some(first) = self.subuid_range {
            return map_ranges(init, self.host, first);
        }
        let count = self.uids().len();
        let uids = format!("{} {} {count}\n", self.inside.uid, self.host.uid);
        let mut gids = format!("{} {} {count}\n", self.inside.gid, self.host.gid);
        for (index, group) in (BLOCK..).zip(&self.device_groups) {
            gids += &format!("{index} {group} 1\n");
        }
        if !self.is_root {
            write_proc(init, "setgroups", "deny", Step::WriteSetgroups)?;
        }
        write_maps(init, &uids, &gids)
    }

    /// The uids that exist inside.
    pub(crate) fn uids(&self) -> std::ops::Range<u32> {
        let has_block = self.subuid_range.is_some() || (self.is_root && self.inside.uid == 0);
        self.inside.uid..self.inside.uid + if has_block { BLOCK } else { 1 }
    }

    /// The command's ids, if the jail has no others.
    pub(crate) fn only_own(&self) -> Option<OwnIds> {
        (self.uids().len() == 1).then_some(OwnIds { inside: self.inside, host: self.host })
    }

    /// The supplementary groups inside. An ordinary caller cannot give up its own.
    pub(crate) fn groups(&self) -> Option<Vec<Gid>> {
        let groups = (BLOCK..).zip(&self.device_groups).map(|(index, _)| Gid::from_raw(index));
        self.is_root.then(|| groups.collect())
    }

    /// The id that must own a pipe for the command to reopen it, if that is not the caller's.
    pub(crate) fn pipe_owner(&self) -> Option<u32> {
        self.is_root.then_some(self.host.uid)
    }

    /// /dev takes no idmapped mount, so root's command joins the group that may use a device.
    pub(crate) fn admit_to_device(&mut self, path: &Path) -> Result<()> {
        if !self.is_root {
            return Ok(());
        }
        let found = fs::symlink_metadata(path).cannot_at("find", path)?;
        if found.is_dir() {
            for entry in fs::read_dir(path).cannot_at("list", path)? {
                self.admit_to_device(&entry.cannot_at("list", path)?.path())?;
            }
        } else if found.mode() & 0o006 == 0 {
            if found.gid() == 0 || found.mode() & 0o060 == 0 {
                return Err(Error::DeviceOfRoot(path.into()));
            }
            if !self.device_groups.contains(&found.gid()) {
                self.device_groups.push(found.gid());
            }
        }
        Ok(())
    }

    /// The way for init to mount a real host path.
    pub(crate) fn source(&mut self, path: &Path, access: Access) -> Result<Source> {
        self.source_in(path, path, access)
    }

    /// The same for a part of `granted`, which then shows no more than the whole would.
    pub(crate) fn source_in(
        &mut self,
        granted: &Path,
        path: &Path,
        access: Access,
    ) -> Result<Source> {
        if !self.is_root {
            return Ok(Source::Real(c_string(path)?));
        }
        let tree = detached(path)?;
        let owner =
            if granted == path { rustix::fs::fstat(&tree) } else { rustix::fs::lstat(granted) };
        let owner = owner.cannot_at("find", granted)?;
        let idmap = Some(self.idmap(owner.st_uid, owner.st_gid)?.as_fd());
        let no_change = MountAttrFlags::empty();
        match sys::set_mount_attributes(tree.as_fd(), no_change, Depth::Recursive, idmap) {
            Err(errno) if access == Access::Write => {
                Err(Error::NoIdmap { path: path.into(), errno })
            }
            // Without the map the command reads as any other account: it sees less, never more.
            _ => Ok(Source::Opened(tree)),
        }
    }

    /// The way for init to mount a directory whose owners are stored as [`Ownership`] says.
    pub(crate) fn image_source(&mut self, path: &Path) -> Result<Source> {
        if !self.is_root {
            return Ok(Source::Real(c_string(path)?));
        }
        if self.image_idmap.is_none() {
            let map = format!("{} {} {BLOCK}\n", Ownership::SHIFT, self.host.uid);
            self.image_idmap = Some(namespace_with(&map, &map)?);
        }
        let tree = detached(path)?;
        let idmap = self.image_idmap.as_ref().map(File::as_fd);
        sys::set_mount_attributes(tree.as_fd(), MountAttrFlags::empty(), Depth::Top, idmap)
            .map_err(|errno| Error::NoIdmap { path: path.into(), errno })?;
        Ok(Source::Opened(tree))
    }

    /// The same for a machine's upper directory, which this gives to uid 0 inside.
    pub(crate) fn upper_source(&mut self, path: &Path) -> Result<Source> {
        if self.is_root {
            let owner = Some(Ownership::SHIFT);
            std::os::unix::fs::lchown(path, owner, owner).cannot_at("change the owner of", path)?;
        }
        self.image_source(path)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.is_root
    }

    fn idmap(&mut self, uid: u32, gid: u32) -> Result<&File> {
        if !self.idmaps.contains_key(&(uid, gid)) {
            let mut uids = owner_map(uid, self.host.uid);
            let mut gids = owner_map(gid, self.host.gid);
            if self.has_other_users && uid.max(gid) < FIRST_SPARE {
                // Its other users can then have files there too, stored as an image's would be.
                let others =
                    format!("{} {} {}\n", Ownership::SHIFT + 1, self.host.uid + 1, BLOCK - 1);
                uids += &others;
                gids += &others;
            }
            self.idmaps.insert((uid, gid), namespace_with(&uids, &gids)?);
        }
        Ok(&self.idmaps[&(uid, gid)])
    }
}

fn detached(path: &Path) -> Result<OwnedFd> {
    mount::open(CWD, &c_string(path)?)
        .and_then(|found| mount::copy(found.as_fd(), c""))
        .map_err(|errno| Error::Refused { step: Step::Bind, path: Some(path.into()), errno })
}

fn namespace_with(uids: &str, gids: &str) -> Result<File> {
    let holder = sys::new_user_namespace()
        .map_err(|errno| Error::refused(Step::MakeUserNamespace, errno))?;
    let namespace = write_maps(holder.pid, uids, gids)
        .and_then(|()| File::open(format!("/proc/{}/ns/user", holder.pid)).cannot("map ids"));
    holder.reap();
    namespace
}

/// Shows `owner` as `command`, and other ids as they are: a file with an unmapped owner could not
/// even be removed from the command's own directory.
fn owner_map(owner: u32, command: u32) -> String {
    let below = owner.min(FIRST_SPARE);
    let above = owner.saturating_add(1);
    let ranges =
        [(0, 0, below), (owner, command, 1), (above, above, FIRST_SPARE.saturating_sub(above))];
    let ranges = ranges.iter().filter(|(_, _, count)| *count > 0);
    ranges.map(|(disk, shown, count)| format!("{disk} {shown} {count}\n")).collect()
}

fn write_maps(process: Pid, uids: &str, gids: &str) -> Result<()> {
    write_proc(process, "uid_map", uids, Step::WriteUidMap)?;
    write_proc(process, "gid_map", gids, Step::WriteGidMap)
}

fn write_proc(process: Pid, file: &str, text: &str, step: Step) -> Result<()> {
    fs::write(format!("/proc/{process}/{file}"), text)
        .map_err(|error| Error::refused(step, Errno::from_io_error(&error).unwrap_or(Errno::IO)))
}
