//! Writes part of a view as a tar.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use coldroom_jail::User;
use rustix::fs::{self as sys, FileType, OFlags};
use tar::EntryType;

use super::{Files, child, is_on, kind_of, mount_of, reopen, target_of};
use crate::image::limits::{MAX_DEPTH, MAX_ENTRIES, MAX_GIB};
use crate::image::tar_writer::{self, Member, Time};

/// After so many, a file with several names is written under each.
const MOST_LINKED: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::docker) enum Extent {
    AllMounts,
    OneMount,
}

struct Packer<'a> {
    out: &'a mut dyn Write,
    /// If no other is entered.
    only_mount: Option<u64>,
    first_names: HashMap<(u64, u64), PathBuf>,
    entries: usize,
    bytes: u64,
}

impl Files<'_> {
    /// Its entries start with `name`. Sockets and devices are left out.
    pub(in crate::docker) fn pack(
        &self,
        path: &Path,
        name: &Path,
        extent: Extent,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let top = self.handle(path, OFlags::NOFOLLOW)?;
        let only_mount = (extent == Extent::OneMount).then(|| mount_of(&top)).transpose()?;
        let mut packer =
            Packer { out, only_mount, first_names: HashMap::new(), entries: 0, bytes: 0 };
        packer.add(&top, name, 0)?;
        tar_writer::finish(packer.out)
    }
}

impl Packer<'_> {
    fn add(&mut self, handle: &OwnedFd, name: &Path, depth: usize) -> io::Result<()> {
        let status = sys::fstat(handle)?;
        self.entries += 1;
        if self.entries > MAX_ENTRIES || depth > MAX_DEPTH {
            let limits = format!("{MAX_ENTRIES} entries and {MAX_DEPTH} levels");
            return Err(io::Error::other(format!("an archive may have at most {limits}")));
        }
        let member = Member {
            mode: status.st_mode & 0o7777,
            owner: User { uid: status.st_uid, gid: status.st_gid },
            modified: Time { seconds: status.st_mtime, nanoseconds: 0 },
            ..Member::marker(name.into())
        };
        match kind_of(&status) {
            FileType::Directory => {
                Member { kind: EntryType::Directory, ..member }.write(self.out)?;
                self.add_entries(handle, name, depth)
            }
            FileType::Symlink => {
                Member { kind: EntryType::Symlink, target: target_of(handle)?, ..member }
                    .write(self.out)
            }
            FileType::Fifo => Member { kind: EntryType::Fifo, ..member }.write(self.out),
            FileType::RegularFile => {
                let inode = (status.st_dev, status.st_ino);
                if let Some(first) = self.first_names.get(&inode) {
                    return Member { kind: EntryType::Link, target: first.clone(), ..member }
                        .write(self.out);
                }
                if status.st_nlink > 1 && self.first_names.len() < MOST_LINKED {
                    self.first_names.insert(inode, name.into());
                }
                self.add_file(handle, Member { size: status.st_size as u64, ..member })
            }
            _ => Ok(()),
        }
    }

    fn add_file(&mut self, handle: &OwnedFd, member: Member) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(member.size);
        if self.bytes > MAX_GIB << 30 {
            return Err(io::Error::other(format!("an archive may hold at most {MAX_GIB} GiB")));
        }
        // It may shrink meanwhile.
        member.write_with(reopen(handle, OFlags::RDONLY)?.chain(io::repeat(0)), self.out)
    }

    fn add_entries(&mut self, directory: &OwnedFd, name: &Path, depth: usize) -> io::Result<()> {
        let is_other_mount = |only| mount_of(directory).is_ok_and(|mount| mount != only);
        if is_on(directory, sys::PROC_SUPER_MAGIC) || self.only_mount.is_some_and(is_other_mount) {
            return Ok(());
        }
        for entry in sys::Dir::new(reopen(directory, OFlags::RDONLY)?)? {
            let entry = entry?;
            let own = OsStr::from_bytes(entry.file_name().to_bytes());
            match child(directory, own) {
                _ if own == "." || own == ".." => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                handle => self.add(&handle?, &name.join(own), depth + 1)?,
            }
        }
        Ok(())
    }
}
