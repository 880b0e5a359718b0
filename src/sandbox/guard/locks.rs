//! How runs tell each other that a git folder's placeholders are in use.
//!
//! A run holds a shared `flock` on the git folder. That takes a descriptor, so for a great many git
//! folders it holds one [`TreeLock`] above them. The kernel drops both even after a kill.

use std::fs::File;
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{Mode, OFlags};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The byte of a directory that a [`TreeLock`] locks. It is arbitrary, and the same in every release.
const LOCKED_BYTE: libc::off_t = 0xC01D;

/// Waits out a run that is removing the files, but not a command that holds the lock for ever.
pub(super) fn share(folder: &File) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match folder.try_lock_shared().map_err(io::Error::from) {
            Err(error)
                if error.kind() == io::ErrorKind::WouldBlock && start.elapsed() < LONGEST_WAIT =>
            {
                thread::sleep(Duration::from_millis(1));
            }
            locked => return locked,
        }
    }
}

/// Keeps the placeholders of every git folder at or beneath a directory.
///
/// It is a record lock and not an `flock`, which could only be tested by taking it: every run would
/// then contend for `/tmp` and `/home`.
pub(super) struct TreeLock(File);

impl TreeLock {
    pub(super) fn new(top: &Path) -> io::Result<Self> {
        let directory = open_directory(top)?;
        fcntl(&directory, FcntlArg::F_OFD_SETLK(&record_lock(libc::F_RDLCK)))?;
        Ok(Self(directory))
    }

    pub(super) fn is_held_over(path: &Path) -> bool {
        path.ancestors().flat_map(open_directory).any(|directory| {
            let mut lock = record_lock(libc::F_WRLCK);
            let tested = fcntl(&directory, FcntlArg::F_OFD_GETLK(&mut lock));
            tested.is_ok() && i32::from(lock.l_type) != libc::F_UNLCK
        })
    }
}

impl Drop for TreeLock {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread forked may share the descriptor.
        _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&record_lock(libc::F_UNLCK)));
    }
}

fn open_directory(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn record_lock(kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: LOCKED_BYTE,
        l_len: 1,
        l_pid: 0,
    }
}
