//! A system call that init makes in a command's place, because the filter cannot judge it.
//!
//! Init has the command's ids, mounts and Landlock rules, so the kernel allows it no more than the
//! command. It works on a copy of the arguments, which the command cannot change after the check.
//! Init uses this file, so nothing here allocates.

mod copy_up;
mod machine;

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::seccomp::SET_ID;

/// What an errand gives if init will not do it. The call then fails as its rule says.
pub(crate) const DECLINED: Errno = Errno::NOSYS;

#[derive(Debug)]
pub(crate) struct Errand<'a> {
    /// Where a relative path starts.
    pub(crate) start: OwnedFd,
    pub(crate) path: &'a CStr,
    pub(crate) action: Action,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action {
    Open {
        flags: OFlags,
        mode: Mode,
        resolve: ResolveFlags,
        umask: Mode,
    },
    /// Gives a handle, for Coldroom's own use. `flags` is empty or `NOFOLLOW`.
    Find {
        flags: OFlags,
    },
    /// `flags` is empty or `NOFOLLOW`.
    ChmodDirectory {
        flags: OFlags,
        mode: Mode,
    },
    /// The same for `start` itself, which may get any mode if it is in the machine's root.
    ChmodInMachine {
        mode: Mode,
    },
    /// Readies a directory of a machine's root for a rename. Its path is one name in `start`.
    MakeMovable,
}

impl Errand<'_> {
    /// Returns the file that was opened, or the directory that was changed.
    pub(crate) fn run(&self) -> Result<OwnedFd> {
        match self.action {
            Action::Open { mode, .. } if mode.bits() & SET_ID != 0 => Err(Errno::PERM),
            Action::Open { flags, mode, resolve, .. } if flags.contains(OFlags::PATH) => {
                self.open_handle(flags, mode, resolve)
            }
            Action::Open { flags, mode, resolve, umask } => {
                let own = rustix::process::umask(umask);
                let file = self.open_at_once(flags, mode, resolve);
                rustix::process::umask(own);
                file
            }
            Action::Find { flags } => {
                self.open(flags | OFlags::PATH, Mode::empty(), ResolveFlags::empty())
            }
            Action::ChmodDirectory { flags, mode } => {
                let flags = flags | OFlags::PATH | OFlags::DIRECTORY;
                let directory = match self.open(flags, Mode::empty(), ResolveFlags::empty()) {
                    Err(Errno::NOTDIR) => return Err(DECLINED),
                    opened => opened?,
                };
                // Whatever is renamed meanwhile, `.` is this directory.
                fs::chmodat(&directory, c".", mode, AtFlags::empty())?;
                Ok(directory)
            }
            Action::ChmodInMachine { mode } => {
                let file = rustix::io::fcntl_dupfd_cloexec(&self.start, 0)?;
                match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
                    FileType::RegularFile | FileType::Directory
                        if machine::is_in_root(file.as_fd())? =>
                    {
                        machine::chmod(&file, mode)?;
                    }
                    FileType::Directory if !mode.contains(Mode::SUID) => {
                        fs::chmodat(&file, c".", mode, AtFlags::empty())?;
                    }
                    _ => return Err(DECLINED),
                }
                Ok(file)
            }
            Action::MakeMovable => {
                machine::make_movable(&self.start, self.path)?;
                rustix::io::fcntl_dupfd_cloexec(&self.start, 0)
            }
        }
    }

    /// The kernel hands no O_PATH descriptor to a waiting call, so one for reading stands in.
    fn open_handle(&self, flags: OFlags, mode: Mode, resolve: ResolveFlags) -> Result<OwnedFd> {
        let found = fs::fstat(self.open(flags, mode, resolve)?)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory | FileType::RegularFile => {
                self.open_at_once(flags - OFlags::PATH, mode, resolve).or(Err(DECLINED))
            }
            _ => Err(DECLINED),
        }
    }

    /// Init must not wait for a FIFO's other end, or gain a terminal.
    fn open_at_once(&self, flags: OFlags, mode: Mode, resolve: ResolveFlags) -> Result<OwnedFd> {
        let file = self.open(flags | OFlags::NONBLOCK | OFlags::NOCTTY, mode, resolve)?;
        if !flags.contains(OFlags::NONBLOCK) {
            rustix::io::ioctl_fionbio(&file, false)?;
        }
        Ok(file)
    }

    /// Here `/proc/self` is init, whose memory and descriptors no command may have. So this follows
    /// no link to a descriptor, and gives no file of /proc.
    fn open(&self, flags: OFlags, mode: Mode, resolve: ResolveFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC;
        let resolve = resolve | ResolveFlags::NO_MAGICLINKS;
        let file = fs::openat2(&self.start, self.path, flags, mode, resolve)?;
        if fs::fstatfs(&file)?.f_type == fs::PROC_SUPER_MAGIC {
            return Err(DECLINED);
        }
        Ok(file)
    }
}
