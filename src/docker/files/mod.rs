//! The files of a view that somebody hostile may be changing: a container's, or a build's context.
//!
//! The kernel resolves each path with the view's top for its root, so no symlink leads out. Only
//! regular files and directories are ever opened for more than a handle, and none in /proc.

mod pack;
mod unpack;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatxFlags};
use rustix::io::Errno;

pub(super) use self::pack::Extent;
pub(super) use self::unpack::{Owners, Unpacking};
use crate::policy::host::{Entry, ResolvedPath};

/// A look-up that met a `..` fails with EAGAIN if anything on the host was renamed meanwhile.
const TRIES: usize = 1000;
const LARGEST_TEXT: u64 = 1 << 20;

pub(super) struct Files<'a>(pub(super) BorrowedFd<'a>);

impl Files<'_> {
    fn handle(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let path = Path::new("/").join(path);
        let tries = (0..TRIES).map(|_| sys::openat2(self.0, &path, flags, Mode::empty(), resolve));
        let handle = { tries }.find(|opened| opened.as_ref().err() != Some(&Errno::AGAIN));
        let handle = handle.unwrap_or(Err(Errno::AGAIN))?;
        if is_on(&handle, sys::PROC_SUPER_MAGIC) {
            return Err(io::Error::other("nothing in /proc can be copied"));
        }
        Ok(handle)
    }

    /// Of a symlink itself, unless a slash follows it.
    pub(super) fn status(&self, path: &Path) -> io::Result<Stat> {
        Ok(sys::fstat(self.handle(path, OFlags::NOFOLLOW)?)?)
    }

    /// Follows every symlink of an absolute path, as far as it exists.
    pub(super) fn resolve(&self, path: &Path) -> io::Result<ResolvedPath> {
        ResolvedPath::through(path, &|path| match self.handle(path, OFlags::NOFOLLOW) {
            Ok(handle) if kind_of(&sys::fstat(&handle)?).is_symlink() => {
                target_of(&handle).map(Entry::Symlink)
            }
            Ok(_) => Ok(Entry::Other),
            Err(error) if is_missing(&error) => Ok(Entry::Missing),
            Err(error) => Err(error),
        })
    }

    /// The start of a file such as /etc/passwd. It is empty if there is none.
    pub(super) fn text(&self, path: &str) -> String {
        let mut bytes = Vec::new();
        let opened =
            self.handle(path.as_ref(), OFlags::empty()).and_then(|it| reopen(&it, OFlags::RDONLY));
        _ = opened.and_then(|file| file.take(LARGEST_TEXT).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into()
    }

    pub(super) fn is_empty_directory(&self, path: &Path) -> io::Result<bool> {
        let handle = self.handle(path, OFlags::DIRECTORY)?;
        let entries = sys::Dir::new(reopen(&handle, OFlags::RDONLY)?)?;
        Ok(entries.take(3).count() == 2)
    }

    /// Opens a directory, and makes it and those above it if they are missing.
    pub(super) fn make_directories(&self, path: &Path) -> io::Result<OwnedFd> {
        let mut missing = Vec::new();
        for above in path.ancestors() {
            match self.handle(above, OFlags::DIRECTORY) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    missing.extend(above.file_name())
                }
                found => return missing.into_iter().rev().try_fold(found?, make_directory),
            }
        }
        Err(Errno::NOENT.into())
    }
}

pub(super) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub(super) fn kind_of(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

fn make_directory(parent: OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    let usual = Mode::from_raw_mode(0o755);
    let made = sys::mkdirat(&parent, name, usual);
    made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = sys::openat(parent, name, flags, Mode::empty())?;
    // Whatever the umask is.
    made.map_or(Ok(()), |()| sys::fchmod(&directory, usual))?;
    Ok(directory)
}

fn child(parent: impl AsFd, name: &OsStr) -> io::Result<OwnedFd> {
    Ok(sys::openat(parent, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

/// Opens the very file that a handle is, unless that could do more than open it.
fn reopen(handle: &OwnedFd, flags: OFlags) -> io::Result<File> {
    if !matches!(kind_of(&sys::fstat(handle)?), FileType::RegularFile | FileType::Directory) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    // A lease would make it wait.
    Ok(sys::open(path, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn target_of(symlink: &OwnedFd) -> io::Result<PathBuf> {
    Ok(OsStr::from_bytes(sys::readlinkat(symlink, "", Vec::new())?.as_bytes()).into())
}

fn mount_of(handle: impl AsFd) -> io::Result<u64> {
    Ok(sys::statx(handle, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

fn is_on(handle: impl AsFd, magic: sys::FsWord) -> bool {
    sys::fstatfs(handle).is_ok_and(|system| system.f_type == magic)
}
