//! The extended attributes that are a file's own, with the image's ids in place of the disk's.

use std::io;
use std::os::fd::AsFd;

use coldroom_jail::{Ownership, User};
use rustix::io::Errno;

use crate::image::attributes::{ACLS, CAPABILITY, in_range};
use crate::image::tar_writer::Member;
use crate::text::printable;

#[derive(Default)]
pub(super) struct Attributes {
    /// Sorted by name.
    kept: Vec<(Vec<u8>, Vec<u8>)>,
    /// An owner that the file could not be given on disk.
    noted: Option<User>,
}

impl Attributes {
    pub(super) fn of(file: impl AsFd, ownership: Ownership) -> io::Result<Self> {
        let file = file.as_fd();
        let names = match whole(|room| rustix::fs::flistxattr(file, room)) {
            Err(Errno::NOTSUP) => Vec::new(),
            names => names?,
        };
        let mut attributes = Self::default();
        for name in names.split(|byte| *byte == 0).filter(|name| is_own(name)) {
            let mut value = whole(|room| rustix::fs::fgetxattr(file, name, room))?;
            if name == Ownership::NOTE.as_bytes() {
                attributes.noted = Ownership::noted(&value);
                continue;
            }
            if name.contains(&b'=') {
                let name = printable(&*String::from_utf8_lossy(name));
                let cause = format!("a tar cannot hold its attribute {name}, which has a `=`");
                return Err(io::Error::other(cause));
            }
            if name == CAPABILITY {
                drop_root_id(&mut value);
            } else if ACLS.contains(&name) {
                renumber_acl(&mut value, ownership);
            }
            attributes.kept.push((name.into(), value));
        }
        attributes.kept.sort();
        Ok(attributes)
    }

    pub(super) fn add_to(self, member: &mut Member, ownership: Ownership) {
        // A note may be from before a `chown`, or forged by a user of the machine. So it counts only
        // on a file with the owner that the store puts in the noted one's place.
        if let Some(noted) = self.noted {
            let nearest = in_range(noted);
            if member.owner == nearest || ownership.to_disk(nearest).is_none() {
                member.owner = noted;
            }
        }
        for (name, value) in self.kept {
            member.records.push(([b"SCHILY.xattr.", &name[..]].concat(), value));
        }
    }
}

/// The rest are overlayfs's or the host's, such as an SELinux label.
fn is_own(name: &[u8]) -> bool {
    let is_users = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
    is_users || name == CAPABILITY || ACLS.contains(&name)
}

/// All that `read` gives. Most files have little or nothing, and none has more than 64 KiB.
fn whole(read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> rustix::io::Result<Vec<u8>> {
    let with_room = |room| {
        let mut bytes = vec![0; room];
        let length = read(&mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    };
    match with_room(256) {
        Err(Errno::RANGE) => with_room(64 << 10),
        bytes => bytes,
    }
}

/// Version 3 of capabilities(7)'s attribute is version 2 and then the host's id of a namespace's
/// root. The version is in the last byte of the first word.
fn drop_root_id(value: &mut Vec<u8>) {
    if value.len() == 24 && value[3] == 3 {
        value[3] = 2;
        value.truncate(20);
    }
}

/// After a version, each entry has a tag, rights and an id, as in linux/posix_acl_xattr.h.
fn renumber_acl(value: &mut [u8], ownership: Ownership) {
    const USER: u8 = 2;
    const GROUP: u8 = 8;
    let (entries, _) = value.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>();
    for [tag, _, _, _, id @ ..] in entries {
        let stored = u32::from_le_bytes(*id);
        let own = ownership.from_disk(User { uid: stored, gid: stored });
        match *tag {
            USER => *id = own.uid.to_le_bytes(),
            GROUP => *id = own.gid.to_le_bytes(),
            _ => {}
        }
    }
}
