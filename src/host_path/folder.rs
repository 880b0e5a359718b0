//! File operations that are safe on trees which someone else wrote.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use coldroom_jail::Steward;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, openat2, unlinkat};
use rustix::io::Errno;

use super::Rights;
use crate::Result;
use crate::error::Context;

/// An open folder. Paths from it follow no link and never leave it.
#[derive(Debug)]
pub(crate) struct Folder(OwnedFd);

impl Folder {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty()).map(Self).cannot_at("open", path)
    }

    /// Opens a real path, unless a symlink has since been put on the way.
    pub(crate) fn without_symlinks(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(openat2(rustix::fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    /// The empty path is the folder itself.
    pub(crate) fn at(&self, path: &Path, flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(openat2(self, path, flags | OFlags::CLOEXEC, Mode::from_raw_mode(mode), resolve)?)
    }

    pub(crate) fn folder(&self, path: &Path) -> io::Result<Self> {
        self.at(path, OFlags::DIRECTORY, 0).map(Self)
    }

    /// A file to write and read, which is gone once it is closed. Not every file system has
    /// `O_TMPFILE`.
    pub(crate) fn unnamed_file(&self) -> io::Result<File> {
        let name = draft_name();
        let file = self.at(name.as_ref(), OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, 0o600)?;
        unlinkat(self, &name, AtFlags::empty())?;
        Ok(file.into())
    }

    /// The names of its entries.
    pub(crate) fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.at(Path::new(""), OFlags::DIRECTORY, 0)?)? {
            let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
            if name != "." && name != ".." {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Opens a file without blocking, even if it has just become a FIFO.
    pub(crate) fn read(&self, path: &Path) -> io::Result<File> {
        self.at(path, OFlags::NONBLOCK | OFlags::NOCTTY, 0).map(File::from)
    }

    /// The folder that holds `path`, and the name in it.
    pub(crate) fn parent<'a>(&self, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.at(parent, OFlags::PATH | OFlags::DIRECTORY, 0)?, name))
    }

    /// [`remove_tree`], for the entry `name` of the folder `parent`.
    pub(crate) fn remove_in(parent: impl AsFd, name: &OsStr) -> io::Result<()> {
        match unlinkat(&parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => {}
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        // One descriptor and no recursion, so that no depth is too great.
        let mut here = enter(&parent, name)?;
        let mut trail = vec![(identity(&here)?, remove_files(&here)?)];
        while let Some((_, folders)) = trail.last() {
            if let Some(next) = folders.last() {
                here = enter(&here, next.as_c_str())?;
                trail.push((identity(&here)?, remove_files(&here)?));
                continue;
            }
            trail.pop();
            if let Some((expected, folders)) = trail.last_mut() {
                here = rustix::fs::openat(&here, "..", OFlags::CLOEXEC, Mode::empty())?;
                if identity(&here)? != *expected {
                    return Err(io::Error::other("a folder was moved meanwhile"));
                }
                unlinkat(&here, folders.pop().unwrap_or_default(), AtFlags::REMOVEDIR)?;
            }
        }
        Ok(unlinkat(&parent, name, AtFlags::REMOVEDIR)?)
    }
}

impl From<OwnedFd> for Folder {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A name for something that is not whole yet.
pub(crate) fn draft_name() -> OsString {
    format!(".coldroom-{:016x}", fastrand::u64(..)).into()
}

/// Removes whatever is at `path`, if anything, whatever its modes and depth, and even if a machine
/// gave it to the caller's subordinate ids. It follows no link and enters no mount.
pub(crate) fn remove_tree(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let remove = || {
        let path = std::path::absolute(path)?;
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        match rustix::fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT) => Ok(()),
            parent => Folder::remove_in(parent?, name),
        }
    };
    match remove() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Steward::new().and_then(|steward| steward.act(|_| remove())).unwrap_or(Err(error))
        }
        removed => removed,
    }
    .cannot_at("remove", path)
}

/// Gives the owner back the right to read everything in a tree that a sandbox wrote.
pub(crate) fn make_readable(path: &Path) -> Result<()> {
    let (above, name) = path.parent().zip(path.file_name()).expect("it lies in the store");
    let above = Folder::open(above)?;
    let mut pending = vec![PathBuf::from(name)];
    let rights = Rights::default();
    while let Some(next) = pending.pop() {
        let visit = |_| -> io::Result<()> {
            let handle = above.at(&next, OFlags::PATH | OFlags::NOFOLLOW, 0)?;
            let mode = rustix::fs::fstat(&handle)?.st_mode;
            let kind = FileType::from_raw_mode(mode);
            let needed = if kind.is_dir() { 0o500 } else { 0o400 };
            if (kind.is_dir() || kind.is_file()) && mode & needed != needed {
                set_mode(&handle, Mode::from_raw_mode(mode & 0o777 | needed))?;
            }
            if kind.is_dir() {
                for entry in Dir::new(above.at(&next, OFlags::DIRECTORY, 0)?)? {
                    let name = entry?.file_name().to_bytes().to_owned();
                    if !matches!(&name[..], b"." | b"..") {
                        pending.push(next.join(OsStr::from_bytes(&name)));
                    }
                }
            }
            Ok(())
        };
        rights.retry(visit).cannot_at("read", path.with_file_name(&next))?;
    }
    Ok(())
}

/// Adds `rights` to the mode of what `handle` names. Gives the mode that it had, if that changed.
pub(crate) fn add_rights(handle: &OwnedFd, rights: Mode) -> io::Result<Option<Mode>> {
    let mode = Mode::from_raw_mode(rustix::fs::fstat(handle)?.st_mode);
    if mode.contains(rights) {
        return Ok(None);
    }
    set_mode(handle, mode | rights)?;
    Ok(Some(mode))
}

/// fchmod refuses an O_PATH descriptor, and chmod by name could follow a link.
pub(crate) fn set_mode(handle: &OwnedFd, mode: Mode) -> rustix::io::Result<()> {
    rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), mode)
}

fn enter(parent: impl AsFd, name: impl rustix::path::Arg) -> io::Result<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let handle = openat2(parent, name, flags | OFlags::PATH, Mode::empty(), resolve)?;
    if rustix::fs::fstat(&handle)?.st_mode & 0o700 != 0o700 {
        set_mode(&handle, Mode::RWXU)?;
    }
    Ok(rustix::fs::openat(handle, ".", flags, Mode::empty())?)
}

fn identity(folder: &OwnedFd) -> io::Result<(u64, u64)> {
    let status = rustix::fs::fstat(folder)?;
    Ok((status.st_dev, status.st_ino))
}

/// Unlinks all but the folders, and gives their names.
fn remove_files(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_owned();
        if !matches!(name.to_bytes(), b"." | b"..") {
            match unlinkat(folder, &name, AtFlags::empty()) {
                Err(Errno::ISDIR) => folders.push(name),
                Ok(()) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(folders)
}
