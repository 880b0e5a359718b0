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
use std::process::Command;

use rustix::fs::CWD;
use rustix::mount::MountAttrFlags;
use rustix::process::{Gid, Pid};

use super::init::rootfs;
use super::launch::refusal;
use super::plan::{Tree, c_string};
use super::sys;
use crate::error::Context;
use crate::policy::Access;
use crate::policy::blueprint::User;
use crate::text::printable;
use crate::{Error, Result};

/// The start of a range that neither accounts, subuid files nor systemd's containers are given.
const FIRST_SPARE: u32 = 0x7000_0000;
const BLOCK: u32 = 0x1_0000;
/// Not PATH, which may lead into a workspace.
const MAPPERS: &str = "/usr/bin";
const BLOCKS: u32 = 0xFFE;

pub(super) struct Ids {
    inside: User,
    pub(super) host: User,
    is_root: bool,
    /// The first ids of the blocks that the host lends an ordinary caller, for uid 0 inside.
    lent: Option<User>,
    /// Host groups that own granted devices.
    device_groups: Vec<u32>,
    /// For each owner of a grant, a user namespace that maps it to the command.
    idmaps: BTreeMap<(u32, u32), File>,
}

impl Ids {
    pub(super) fn choose(inside: User) -> Result<Self> {
        let uid = rustix::process::geteuid().as_raw();
        let gid = rustix::process::getegid().as_raw();
        // Uid 0 of a rootless container is an ordinary user of the host.
        let is_root = uid == 0 && {
            let map = fs::read_to_string("/proc/self/uid_map").cannot("read /proc/self/uid_map")?;
            map.lines().any(|line| line.split_whitespace().take(2).eq(["0", "0"]))
        };
        let mut host = User { uid, gid };
        if is_root {
            let mut random = [0; 4];
            rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
                .cannot("choose a user id")?;
            let id = FIRST_SPARE + u32::from_ne_bytes(random) % BLOCKS * BLOCK;
            host = User { uid: id, gid: id };
        }
        let lent = (!is_root && inside.uid == 0).then(|| lent_blocks(uid)).flatten();
        Ok(Self { inside, host, is_root, lent, device_groups: Vec::new(), idmaps: BTreeMap::new() })
    }

    /// Gives a new init its ids. Uid 0 inside gets a whole block, where the caller has one to give.
    pub(super) fn map(&self, init: Pid) -> Result<()> {
        if let Some(lent) = self.lent {
            map_lent("newuidmap", init, self.host.uid, lent.uid)?;
            return map_lent("newgidmap", init, self.host.gid, lent.gid);
        }
        let count = self.uids().len();
        let uids = format!("{} {} {count}\n", self.inside.uid, self.host.uid);
        let mut gids = format!("{} {} {count}\n", self.inside.gid, self.host.gid);
        for (index, group) in (BLOCK..).zip(&self.device_groups) {
            gids += &format!("{index} {group} 1\n");
        }
        if !self.is_root {
            write(init, "setgroups", "deny")?;
        }
        write(init, "uid_map", &uids)?;
        write(init, "gid_map", &gids)
    }

    /// The uids that exist inside.
    pub(super) fn uids(&self) -> std::ops::Range<u32> {
        let has_block = self.lent.is_some() || (self.is_root && self.inside.uid == 0);
        self.inside.uid..self.inside.uid + if has_block { BLOCK } else { 1 }
    }

    /// The supplementary groups inside. An ordinary caller cannot give up its own.
    pub(super) fn groups(&self) -> Option<Vec<Gid>> {
        let groups = (BLOCK..).zip(&self.device_groups).map(|(index, _)| Gid::from_raw(index));
        self.is_root.then(|| groups.collect())
    }

    /// The id that must own a pipe for the command to reopen it, if that is not the caller's.
    pub(super) fn pipe_owner(&self) -> Option<u32> {
        self.is_root.then_some(self.host.uid)
    }

    /// /dev takes no idmapped mount, so root's command joins the group that may use a device.
    pub(super) fn admit_to_device(&mut self, path: &Path) -> Result<()> {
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
                let message =
                    format!("only root may use {}, and the command is never root", printable(path));
                return Err(Error::unsupported(message)
                    .with_help("give the device a group of its own, with chgrp and `chmod g+rw`"));
            }
            if !self.device_groups.contains(&found.gid()) {
                self.device_groups.push(found.gid());
            }
        }
        Ok(())
    }

    /// The way for init to mount a real host path.
    pub(super) fn tree(&mut self, path: &Path, access: Access) -> Result<Tree> {
        let name = c_string(path)?;
        if !self.is_root {
            return Ok(Tree::Real(name));
        }
        let tree: OwnedFd = rootfs::open(CWD, &name)
            .and_then(|place| rootfs::copy(place.as_fd(), c""))
            .map_err(|errno| refusal(&format!("bind {}", printable(path)), errno))?;
        let owner = rustix::fs::fstat(&tree).cannot_at("find", path)?;
        let idmap = self.idmap(owner.st_uid, owner.st_gid)?;
        let mapped = sys::set_mount_attributes(
            tree.as_fd(),
            MountAttrFlags::empty(),
            true,
            Some(idmap.as_fd()),
        );
        match (mapped, access) {
            // Without the map the command reads as a stranger: it sees less, never more.
            (Ok(()), _) | (Err(_), Access::Read) => Ok(Tree::Opened(tree)),
            (Err(errno), Access::Write) => Err(Error::unsupported(format!(
                "cannot make an idmapped mount of {}, which a sandbox started by root needs: {errno}",
                printable(path)
            ))
            .with_help("run Coldroom as an ordinary user, or use a folder on ext4, XFS or Btrfs")),
        }
    }

    fn idmap(&mut self, uid: u32, gid: u32) -> Result<&File> {
        if !self.idmaps.contains_key(&(uid, gid)) {
            let lender =
                sys::lend_user_namespace().map_err(|e| refusal("make a user namespace", e))?;
            let namespace = write(lender.pid, "uid_map", &owner_map(uid, self.host.uid))
                .and_then(|()| write(lender.pid, "gid_map", &owner_map(gid, self.host.gid)))
                .and_then(|()| {
                    File::open(format!("/proc/{}/ns/user", lender.pid)).cannot("map ids")
                });
            lender.reap();
            self.idmaps.insert((uid, gid), namespace?);
        }
        Ok(&self.idmaps[&(uid, gid)])
    }
}

/// What subuid(5) and subgid(5) lend a user, if the programs that map it are installed.
fn lent_blocks(uid: u32) -> Option<User> {
    let name = nix::unistd::User::from_uid(uid.into()).ok()??.name;
    let first = |file| {
        fs::read_to_string(file).ok()?.lines().find_map(|line| {
            let [owner, first, count] = line.split(':').collect::<Vec<_>>().try_into().ok()?;
            let is_enough = count.parse::<u32>().ok()? >= BLOCK - 1;
            first.parse().ok().filter(|_| is_enough && (owner == name || owner.parse() == Ok(uid)))
        })
    };
    let block = User { uid: first("/etc/subuid")?, gid: first("/etc/subgid")? };
    Path::new(MAPPERS).join("newuidmap").exists().then_some(block)
}

fn map_lent(program: &str, init: Pid, own: u32, first: u32) -> Result<()> {
    let numbers =
        [init.as_raw_pid() as u32, 0, own, 1, 1, first, BLOCK - 1].map(|number| number.to_string());
    let done = Command::new(Path::new(MAPPERS).join(program))
        .args(numbers)
        .output()
        .cannot_at("run", program)?;
    let cause = String::from_utf8_lossy(&done.stderr);
    done.status.success().then_some(()).ok_or(cause.trim()).cannot_at("run", program)
}

/// Shows `owner` as `command`, and other ids as they are: a file with an unmapped owner could not
/// even be removed from the command's own folder.
fn owner_map(owner: u32, command: u32) -> String {
    let below = owner.min(FIRST_SPARE);
    let above = owner.saturating_add(1);
    let ranges =
        [(0, 0, below), (owner, command, 1), (above, above, FIRST_SPARE.saturating_sub(above))];
    let ranges = ranges.iter().filter(|(_, _, count)| *count > 0);
    ranges.map(|(disk, shown, count)| format!("{disk} {shown} {count}\n")).collect()
}

fn write(process: Pid, file: &str, text: &str) -> Result<()> {
    fs::write(format!("/proc/{process}/{file}"), text).map_err(|error| {
        let errno = rustix::io::Errno::from_io_error(&error).unwrap_or(rustix::io::Errno::IO);
        refusal(&format!("write the {file} of a user namespace"), errno)
    })
}
