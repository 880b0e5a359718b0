//! The requests on the listener of a seccomp filter: see seccomp_unotify(2).

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::io::{FdFlags, Result};
use rustix::ioctl::{IntegerSetter, Opcode, Updater, ioctl, opcode};

use super::errno::check;

const RECEIVE: Opcode = opcode::read_write::<seccomp_notif>(b'!', 0);
const SEND: Opcode = opcode::read_write::<seccomp_notif_resp>(b'!', 1);
const IS_WAITING: Opcode = opcode::write::<u64>(b'!', 2);
const ADD_FD: Opcode = opcode::write::<libc::seccomp_notif_addfd>(b'!', 3);
const SET_FLAGS: Opcode = opcode::write::<u64>(b'!', 4);
const SYNC_WAKE_UP: usize = 1;

/// Has a caller hand its processor to the listener at once, and back.
pub(crate) fn wake_synchronously(listener: BorrowedFd) -> Result<()> {
    // SAFETY: this request takes its flags as the argument itself, and touches no memory.
    unsafe { ioctl(listener, IntegerSetter::<SET_FLAGS>::new_usize(SYNC_WAKE_UP)) }
}

pub(crate) fn receive(listener: BorrowedFd) -> Result<seccomp_notif> {
    // SAFETY: the structure holds only integers. The kernel demands that they be zero.
    let mut notice: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the request's number holds the size of this structure, which the kernel fills.
    unsafe { ioctl(listener, Updater::<RECEIVE, _>::new(&mut notice)) }?;
    Ok(notice)
}

pub(crate) fn send(listener: BorrowedFd, mut answer: seccomp_notif_resp) -> Result<()> {
    // SAFETY: the request's number holds the size of this structure, which the kernel reads.
    unsafe { ioctl(listener, Updater::<SEND, _>::new(&mut answer)) }
}

/// Succeeds if the call still waits, so that its thread's id has not passed to another.
pub(crate) fn confirm_waiting(listener: BorrowedFd, mut id: u64) -> Result<()> {
    // SAFETY: the request's number holds the size of the id, which the kernel reads.
    unsafe { ioctl(listener, Updater::<IS_WAITING, _>::new(&mut id)) }
}

/// Gives the caller a copy of `file`, and returns its number there.
pub(crate) fn add_fd(
    listener: BorrowedFd,
    id: u64,
    file: BorrowedFd,
    flags: FdFlags,
) -> Result<RawFd> {
    let request = libc::seccomp_notif_addfd {
        id,
        flags: 0,
        srcfd: file.as_raw_fd() as u32,
        newfd: 0,
        newfd_flags: if flags.contains(FdFlags::CLOEXEC) { libc::O_CLOEXEC as u32 } else { 0 },
    };
    // SAFETY: the request's number holds the size of this structure, which the kernel reads.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), ADD_FD as _, &request) }).map(|fd| fd as RawFd)
}
