//! The requests on the listener of a seccomp filter: see seccomp_unotify(2).

use std::os::fd::BorrowedFd;

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::io::Result;
use rustix::ioctl::{IntegerSetter, Opcode, Updater, ioctl, opcode};

const RECEIVE: Opcode = opcode::read_write::<seccomp_notif>(b'!', 0);
const SEND: Opcode = opcode::read_write::<seccomp_notif_resp>(b'!', 1);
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
