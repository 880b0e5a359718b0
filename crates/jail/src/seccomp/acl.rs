//! Reads and writes the ACLs that name other accounts of the host.
//!
//! The jail's user namespace lacks their ids. The kernel shows each as -1 there and refuses to write
//! it back, so `cp -p` and `sed -i` would fail on such a file. These calls are therefore made from
//! outside, on a handle that init opened: its mount, read-only or not, is the jail's.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{self, FileType, XattrFlags};
use rustix::io::{Errno, Result};

use super::rules::{SET_ID, When};
use crate::blueprint::User;
use crate::errand::DECLINED;

pub(super) const NAMES: [&CStr; 2] = [c"system.posix_acl_access", c"system.posix_acl_default"];
/// The most bytes of any extended attribute.
pub(super) const LARGEST: usize = 64 << 10;

// An ACL is a header and then entries, each a tag, permissions and an id, all little-endian.
const HEADER: usize = 4;
const ENTRY: usize = 8;
const NAMED_USER: u8 = 2;
const NAMED_GROUP: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Get,
    Set,
}

/// How a call's first argument names the file.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Path,
    /// A path whose last symlink is not followed.
    Link,
    Descriptor,
}

/// Each takes the file, the attribute's name, its value, and the value's size.
pub(super) const CALLS: [(i64, Direction, Subject); 6] = [
    (libc::SYS_getxattr, Direction::Get, Subject::Path),
    (libc::SYS_lgetxattr, Direction::Get, Subject::Link),
    (libc::SYS_fgetxattr, Direction::Get, Subject::Descriptor),
    (libc::SYS_setxattr, Direction::Set, Subject::Path),
    (libc::SYS_lsetxattr, Direction::Set, Subject::Link),
    (libc::SYS_fsetxattr, Direction::Set, Subject::Descriptor),
];

pub(super) fn find(number: i64) -> Option<(Direction, Subject)> {
    let found = CALLS.iter().find(|(known, ..)| *known == number);
    found.map(|&(_, direction, subject)| (direction, subject))
}

/// Spares the commonest calls, by their size: a question about the size itself, an ACL that only
/// restates the mode, and libselinux's look at each file of `ls -l`.
pub(super) const WORTH_A_LOOK: When = When::NoneOf(3, &[0, 28, 255]);

/// The ids of a jail that has one uid and one gid.
#[derive(Clone, Copy)]
pub(crate) struct OwnIds {
    pub(crate) inside: User,
    pub(crate) host: User,
}

impl OwnIds {
    /// The ACL as the command is to see it. Declines if the kernel can show it as well.
    pub(super) fn get(&self, file: &OwnedFd, name: &CStr) -> Result<Vec<u8>> {
        let mut acl = vec![0; LARGEST];
        let length = fs::getxattr(path_of(file), name, &mut acl[..]).or(Err(DECLINED))?;
        acl.truncate(length);
        self.swap_own_ids(&mut acl);
        if self.names_others(&acl) { Ok(acl) } else { Err(DECLINED) }
    }

    /// Coldroom may be root, so this asks of the file what the kernel would ask of the command.
    /// The command can change neither the file's owner nor these bits of its mode.
    pub(super) fn set(
        &self,
        file: &OwnedFd,
        name: &CStr,
        mut acl: Vec<u8>,
        flags: u32,
    ) -> Result<()> {
        let found = fs::fstat(file)?;
        let is_plain = match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => true,
            FileType::RegularFile => found.st_mode & SET_ID == 0,
            _ => false,
        };
        if found.st_uid != self.host.uid || !is_plain {
            return Err(Errno::PERM);
        }
        self.swap_own_ids(&mut acl);
        fs::setxattr(path_of(file), name, &acl, XattrFlags::from_bits_retain(flags))
    }

    /// Whether an ACL, as the command sees it, names anyone but the command.
    pub(super) fn names_others(&self, acl: &[u8]) -> bool {
        let (entries, _) = acl.get(HEADER..).unwrap_or_default().as_chunks();
        entries.iter().any(|entry| self.own_for(entry).is_some_and(|[own, _]| id_of(entry) != own))
    }

    /// Exchanges the command's ids inside and on the host. That turns either view into the other.
    fn swap_own_ids(&self, acl: &mut [u8]) {
        let (entries, _) = acl.get_mut(HEADER..).unwrap_or_default().as_chunks_mut();
        for entry in entries {
            let id = match self.own_for(entry) {
                Some([inside, host]) if id_of(entry) == inside => host,
                Some([inside, host]) if id_of(entry) == host => inside,
                _ => continue,
            };
            entry[4..].copy_from_slice(&id.to_le_bytes());
        }
    }

    /// The command's id inside and on the host, of the sort that the entry names, if it names any.
    fn own_for(&self, entry: &[u8; ENTRY]) -> Option<[u32; 2]> {
        match entry {
            [NAMED_USER, 0, ..] => Some([self.inside.uid, self.host.uid]),
            [NAMED_GROUP, 0, ..] => Some([self.inside.gid, self.host.gid]),
            _ => None,
        }
    }
}

fn id_of(entry: &[u8; ENTRY]) -> u32 {
    u32::from_le_bytes([entry[4], entry[5], entry[6], entry[7]])
}

/// An O_PATH descriptor takes these calls only by this name, which leads to its file and no further.
fn path_of(file: &OwnedFd) -> String {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd())
}
