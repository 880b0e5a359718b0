//! Unpacks a tar into a view.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use coldroom_jail::User;
use rustix::fs::{self as sys, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;

use super::{Files, child, is_on, kind_of, mount_of, reopen};
use crate::image::limits::{MAX_DEPTH, MAX_ENTRIES};
use crate::image::tar_reader::{Kind, Member, Reader};
use crate::text::printable;

/// Of the paths of all directories, which are kept until the end.
const MOST_PATH_BYTES: usize = 64 << 20;
const LONGEST_PATH: usize = 4095;

/// Who gets the files.
#[derive(Clone, Copy)]
pub(in crate::docker) enum Owners {
    /// Whoever unpacks them. Then none gets a set-id bit.
    Caller,
    AsInArchive,
    One(User),
}

pub(in crate::docker) struct Unpacking<'a> {
    pub(in crate::docker) owners: Owners,
    /// Whether a directory may take a file's place, or a file an empty directory's.
    pub(in crate::docker) may_change_kind: bool,
    /// Files in a tmpfs would count against Coldroom's memory, and not against the container's limit.
    pub(in crate::docker) may_fill_memory: bool,
    pub(in crate::docker) most_bytes: u64,
    pub(in crate::docker) is_wanted: &'a dyn Fn() -> bool,
}

/// What an entry gets once it is whole.
struct Finish {
    owner: User,
    mode: u32,
    modified: Timespec,
}

impl Files<'_> {
    /// `into` is a directory of the view. A member's path starts there, and so does a hard link's.
    pub(in crate::docker) fn unpack(
        &self,
        tar: impl Read,
        into: &Path,
        how: &Unpacking,
    ) -> io::Result<()> {
        let mut reader = Reader::new(tar);
        let mut directories: Vec<(PathBuf, Finish)> = Vec::new();
        let (mut entries, mut bytes, mut path_bytes) = (0, 0u64, 0);
        let mut buffer = vec![0; 128 << 10];
        while let Some(member) = reader.next()? {
            entries += 1;
            bytes = bytes.saturating_add(member.size);
            let length = member.path.as_os_str().len();
            let is_too_deep = length > LONGEST_PATH || member.path.iter().count() > MAX_DEPTH;
            if entries > MAX_ENTRIES
                || bytes > how.most_bytes
                || path_bytes > MOST_PATH_BYTES
                || is_too_deep
            {
                return Err(io::Error::other(format!(
                    "the archive is past the limits of {MAX_ENTRIES} entries, {MAX_DEPTH} levels and {} MiB",
                    how.most_bytes >> 20
                )));
            }
            let path = into.join(&member.path);
            // The entry for the top itself has no name.
            let (Some(_), Some(above), Some(name)) =
                (member.path.file_name(), path.parent(), path.file_name())
            else {
                continue;
            };
            let finish = Finish {
                owner: member.attributes.owner,
                mode: member.attributes.mode,
                modified: member.attributes.modified,
            };
            let mut add = || {
                how.check_wanted()?;
                let parent = self.make_directories(above)?;
                if !how.may_fill_memory && is_on(&parent, libc::TMPFS_MAGIC as sys::FsWord) {
                    return Err(io::Error::other(
                        "under a memory limit, nothing is copied into a tmpfs",
                    ));
                }
                let place = Place { files: self, parent, name, path: &path, how };
                if let Some(file) = place.make(&member, into, &finish)? {
                    fill(&file, &mut reader, &mut buffer, how)?;
                    file.set_len(member.size)?;
                    self.finish(&file, &finish, how)?;
                }
                Ok(())
            };
            add().map_err(|error| at(&path, &error))?;
            if member.kind == Kind::Directory {
                path_bytes += length;
                directories.push((path, finish));
            }
        }
        // Last, since a mode may shut a directory, and each new entry changes its time.
        for (path, finish) in directories.iter().rev() {
            let Ok(handle) = self.handle(path, OFlags::DIRECTORY | OFlags::NOFOLLOW) else {
                continue;
            };
            match reopen(&handle, OFlags::RDONLY).and_then(|it| self.finish(&it, finish, how)) {
                // An archive lists the directories above its files, of which some may be read-only.
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => {}
                finished => finished.map_err(|error| at(path, &error))?,
            }
        }
        Ok(())
    }

    fn finish(&self, file: &File, finish: &Finish, how: &Unpacking) -> io::Result<()> {
        // The owner comes first, because a change of it clears set-id bits.
        how.give(file, "".as_ref(), finish.owner)?;
        // As for a container's own commands, only its root takes set-id files.
        let is_in_root =
            !matches!(how.owners, Owners::Caller) && mount_of(file)? == mount_of(self.0)?;
        let is_directory = kind_of(&sys::fstat(file)?).is_dir();
        let allowed = if is_in_root || is_directory { 0o7777 } else { 0o1777 };
        sys::fchmod(file, Mode::from_raw_mode(finish.mode & allowed))?;
        Ok(sys::futimens(file, &finish.times())?)
    }
}

/// Where one member goes.
struct Place<'a> {
    files: &'a Files<'a>,
    parent: OwnedFd,
    name: &'a OsStr,
    path: &'a Path,
    how: &'a Unpacking<'a>,
}

impl Place<'_> {
    /// Gives the file, if the member has content.
    fn make(&self, member: &Member, into: &Path, finish: &Finish) -> io::Result<Option<File>> {
        let Self { files, parent, name, .. } = self;
        let private = Mode::from_raw_mode(0o700);
        match &member.kind {
            // So /lib stays a symlink where it is one.
            Kind::Directory if files.handle(self.path, OFlags::DIRECTORY).is_ok() => {}
            Kind::Directory => self
                .clear(FileType::Directory)
                .and_then(|()| Ok(sys::mkdirat(parent, *name, private)?))?,
            Kind::File => return self.create().map(Some),
            Kind::Symlink(target) => {
                self.clear(FileType::Symlink)?;
                sys::symlinkat(target, parent, *name)?;
                self.how.give(parent, name, finish.owner)?;
                sys::utimensat(parent, *name, &finish.times(), AtFlags::SYMLINK_NOFOLLOW)?;
            }
            Kind::HardLink(first) => {
                let first = into.join(first);
                let holder = files.handle(first.parent().unwrap_or(into), OFlags::DIRECTORY)?;
                self.clear(FileType::RegularFile)?;
                sys::linkat(
                    holder,
                    first.file_name().unwrap_or_default(),
                    parent,
                    *name,
                    AtFlags::empty(),
                )?;
            }
            Kind::Fifo => {
                self.clear(FileType::Fifo)?;
                sys::mknodat(
                    parent,
                    *name,
                    FileType::Fifo,
                    Mode::from_raw_mode(finish.mode & 0o777),
                    0,
                )?;
                self.how.give(parent, name, finish.owner)?;
            }
            Kind::Device => return Err(io::Error::other("no device can be made")),
        }
        Ok(None)
    }

    fn create(&self) -> io::Result<File> {
        match self.clear(FileType::RegularFile) {
            // It is a bind of one file.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return reopen(&child(&self.parent, self.name)?, OFlags::WRONLY | OFlags::TRUNC);
            }
            cleared => cleared?,
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(sys::openat(&self.parent, self.name, flags, Mode::from_raw_mode(0o600))?.into())
    }

    /// Removes what has the name, to make way for an entry of the kind `new`.
    fn clear(&self, new: FileType) -> io::Result<()> {
        let handle = match child(&self.parent, self.name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            handle => handle?,
        };
        let old = kind_of(&sys::fstat(&handle)?);
        if old.is_dir() != new.is_dir() && !self.how.may_change_kind {
            return Err(io::Error::other(
                "cannot overwrite a directory with a file, or a file with a directory",
            ));
        }
        // The kernel refuses this only to a process of the same mount namespace. For any other it
        // takes the mount away, and that may be a guard.
        if mount_of(&handle)? != mount_of(&self.parent)? {
            return Err(Errno::BUSY.into());
        }
        let flags = if old.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(sys::unlinkat(&self.parent, self.name, flags)?)
    }
}

impl Unpacking<'_> {
    fn check_wanted(&self) -> io::Result<()> {
        if (self.is_wanted)() { Ok(()) } else { Err(io::Error::other("the copy was stopped")) }
    }

    /// An empty `name` is `at` itself.
    fn give(&self, at: impl AsFd, name: &OsStr, in_archive: User) -> io::Result<()> {
        let User { uid, gid } = match self.owners {
            Owners::Caller => return Ok(()),
            Owners::AsInArchive => in_archive,
            Owners::One(user) => user,
        };
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        match sys::chownat(
            at,
            name,
            Some(Uid::from_raw_unchecked(uid)),
            Some(Gid::from_raw_unchecked(gid)),
            flags,
        ) {
            // The container, or that mount, has no such id. The file stays root's.
            Err(Errno::INVAL | Errno::OVERFLOW) => Ok(()),
            given => Ok(given?),
        }
    }
}

impl Finish {
    fn times(&self) -> Timestamps {
        Timestamps { last_access: self.modified, last_modification: self.modified }
    }
}

fn fill(
    file: &File,
    reader: &mut Reader<impl Read>,
    buffer: &mut [u8],
    how: &Unpacking,
) -> io::Result<()> {
    while let Some((offset, piece)) = reader.read_data(buffer)? {
        how.check_wanted()?;
        file.write_all_at(piece, offset)?;
    }
    Ok(())
}

fn at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", printable(path)))
}
