//! A file's mode, owner, time and extended attributes: in an image, and on the store's disk.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use coldroom_jail::{Ownership, User};
use rustix::fs::{
    self as sys, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

pub(crate) type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

const ROOT: User = User { uid: 0, gid: 0 };
const NOBODY: u32 = 65534;
pub(super) const CAPABILITY: &[u8] = b"security.capability";
pub(super) const ACLS: [&[u8]; 2] = [b"system.posix_acl_access", b"system.posix_acl_default"];

#[derive(Debug, Clone)]
pub(crate) struct Attributes {
    pub(crate) mode: u32,
    pub(crate) owner: User,
    pub(crate) modified: Timespec,
    pub(crate) xattrs: Xattrs,
}

impl Attributes {
    /// For a directory that no layer lists.
    pub(super) fn implied() -> Self {
        Self { mode: 0o755, owner: ROOT, modified: Timespec::default(), xattrs: Xattrs::new() }
    }

    /// From the image's ids to those on disk, without the xattrs that an image may not set.
    pub(super) fn stored(&self, ownership: Ownership) -> Self {
        let mut xattrs = Xattrs::new();
        for (name, value) in &self.xattrs {
            let value = match &name[..] {
                CAPABILITY => capability(value, nearest(ownership, ROOT).uid),
                name if ACLS.contains(&name) => acl(value, ownership),
                name if is_ordinary(name) => Some(value.clone()),
                _ => None,
            };
            xattrs.extend(value.map(|value| (name.clone(), value)));
        }
        if ownership.to_disk(self.owner).is_none() {
            xattrs.insert(Ownership::NOTE.into(), Ownership::note(self.owner).into());
        }
        Self { owner: nearest(ownership, self.owner), xattrs, ..*self }
    }

    /// Those that an open file or directory of a layer has on disk.
    pub(super) fn read(file: impl AsFd) -> io::Result<Self> {
        let status = sys::fstat(&file)?;
        let mut buffer = vec![0; 64 << 10];
        let length = match sys::flistxattr(&file, &mut buffer[..]) {
            Err(Errno::NOTSUP) => 0,
            listed => listed?,
        };
        let names = buffer[..length].to_vec();
        let mut xattrs = Xattrs::new();
        for name in names.split(|byte| *byte == 0) {
            // The others are the host's, such as an SELinux label.
            if name.starts_with(b"user.") || name == CAPABILITY || ACLS.contains(&name) {
                let length = sys::fgetxattr(&file, name, &mut buffer[..])?;
                xattrs.insert(name.to_vec(), buffer[..length].to_vec());
            }
        }
        Ok(Self { xattrs, ..Self::of(&status) })
    }

    /// Without xattrs.
    pub(super) fn of(status: &sys::Stat) -> Self {
        Self {
            mode: status.st_mode & 0o7777,
            owner: User { uid: status.st_uid, gid: status.st_gid },
            modified: Timespec { tv_sec: status.st_mtime, tv_nsec: status.st_mtime_nsec as i64 },
            xattrs: Xattrs::new(),
        }
    }

    /// Gives them to the entry `name`, which has just been made.
    pub(super) fn apply(&self, parent: BorrowedFd, name: &OsStr, kind: FileType) -> io::Result<()> {
        // The owner comes first, because a change of it clears set-id bits and capabilities.
        let uid = Some(Uid::from_raw(self.owner.uid));
        let gid = Some(Gid::from_raw(self.owner.gid));
        sys::chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        if !self.xattrs.is_empty() && (kind.is_file() || kind.is_dir()) {
            let file =
                sys::openat(parent, name, OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            for (name, value) in &self.xattrs {
                match sys::fsetxattr(&file, &name[..], value, XattrFlags::empty()) {
                    // The file system has no place for it, or this caller may not set it.
                    Err(Errno::NOTSUP | Errno::PERM) => {}
                    set => set?,
                }
            }
        }
        if !kind.is_symlink() {
            sys::chmodat(parent, name, Mode::from_raw_mode(self.mode), AtFlags::empty())?;
        }
        let times = Timestamps { last_access: self.modified, last_modification: self.modified };
        Ok(sys::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Overlayfs would obey its own attributes, and Coldroom its note of an owner.
fn is_ordinary(name: &[u8]) -> bool {
    name.starts_with(b"user.")
        && !name.starts_with(b"user.overlay.")
        && name != Ownership::NOTE.as_bytes()
}

/// An id past the machine's is nobody, so that its setuid file is not root's.
pub(super) fn in_range(owner: User) -> User {
    let within = |id| if id < Ownership::IDS { id } else { NOBODY };
    User { uid: within(owner.uid), gid: within(owner.gid) }
}

/// The owner on disk.
fn nearest(ownership: Ownership, owner: User) -> User {
    let stored = ownership.to_disk(in_range(owner));
    stored.or(ownership.to_disk(ROOT)).expect("every caller can store id 0")
}

/// Revision 3 of `vfs_cap_data`, which holds only in a namespace whose root is `root`.
fn capability(value: &[u8], root: u32) -> Option<Vec<u8>> {
    const REVISION: usize = 3;
    const SETS_END: usize = 20;
    let mut stored = value.get(..SETS_END)?.to_vec();
    stored[REVISION] = 3;
    stored.extend(root.to_le_bytes());
    Some(stored)
}

/// An ACL with the ids on disk. An entry for an id that cannot be stored is left out.
fn acl(value: &[u8], ownership: Ownership) -> Option<Vec<u8>> {
    const NAMED_USER: u8 = 2;
    const NAMED_GROUP: u8 = 8;
    let (version, entries) = value.split_at_checked(4)?;
    let mut stored = version.to_vec();
    for &[tag, tag_high, rights, rights_high, id @ ..] in entries.as_chunks::<8>().0 {
        let id = u32::from_le_bytes(id);
        let on_disk = ownership.to_disk(User { uid: id, gid: id });
        let id = match tag {
            NAMED_USER => on_disk.map(|owner| owner.uid),
            NAMED_GROUP => on_disk.map(|owner| owner.gid),
            _ => Some(id),
        };
        if let Some(id) = id {
            stored.extend([tag, tag_high, rights, rights_high].into_iter().chain(id.to_le_bytes()));
        }
    }
    Some(stored)
}
