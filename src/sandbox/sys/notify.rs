//! The listener of a seccomp filter: see seccomp_unotify(2).

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::io::Errno;
use rustix::ioctl::{IntegerSetter, Opcode, Updater, ioctl, opcode};

const RECEIVE: Opcode = opcode::read_write::<seccomp_notif>(b'!', 0);
const SEND: Opcode = opcode::read_write::<seccomp_notif_resp>(b'!', 1);
const SET_FLAGS: Opcode = opcode::write::<u64>(b'!', 4);
const SYNC_WAKE_UP: usize = 1;

pub(crate) struct Listener(OwnedFd);

/// A system call whose thread waits for an answer.
pub(crate) struct Call {
    id: u64,
    /// The thread, as this process numbers it.
    pub(crate) thread: u32,
    pub(crate) number: i64,
    pub(crate) args: [u64; 6],
}

impl Listener {
    pub(crate) fn new(fd: OwnedFd) -> Self {
        // Handing over the processor at once makes a call ten times cheaper on an idle machine.
        // Before Linux 6.6 this fails, and calls are only slower.
        // SAFETY: this request takes its flags as the argument itself, and touches no memory.
        _ = unsafe { ioctl(&fd, IntegerSetter::<SET_FLAGS>::new_usize(SYNC_WAKE_UP)) };
        Self(fd)
    }

    /// Takes the next call. ENOENT means that its thread was interrupted or killed meanwhile.
    pub(crate) fn receive(&self) -> Result<Call, Errno> {
        // SAFETY: the structure holds only integers. The kernel demands that they be zero.
        let mut notice: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request's number holds the size of this structure, which the kernel fills.
        unsafe { ioctl(&self.0, Updater::<RECEIVE, _>::new(&mut notice)) }?;
        let seccomp_notif { id, pid, data, .. } = notice;
        Ok(Call { id, thread: pid, number: data.nr.into(), args: data.args })
    }

    /// Fails a call with `errno`, or without one lets the kernel carry it out or deny it as usual.
    /// Success shows that the thread waited all along, so what was read of it was about this call.
    pub(crate) fn answer(&self, call: &Call, errno: Option<i32>) -> Result<(), Errno> {
        let (error, flags) = match errno {
            Some(errno) => (-errno, 0),
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let mut answer = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request's number holds the size of this structure, which the kernel reads.
        unsafe { ioctl(&self.0, Updater::<SEND, _>::new(&mut answer)) }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
