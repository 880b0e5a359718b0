//! Hears the calls that a filter notifies, and answers them.
//!
//! The filter notifies refused calls too, so that they can be recorded. Whoever listens has no say
//! in the answer: it follows from the call's registers, and only a watched call is ever let through.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::seccomp_notif_resp;
use rustix::io::Result;

use super::rules::{Rules, Ruling};
use crate::sys::notify;

/// The listener of a jail's filter. Once it is dropped, each call that it would hear gives ENOSYS.
pub struct Listener {
    fd: OwnedFd,
    rules: Rules,
}

/// A system call whose thread waits for an answer.
pub struct Call {
    id: u64,
    ruling: Ruling,
    /// The thread, as this process numbers it.
    pub thread: u32,
    /// The call's number.
    pub number: i64,
    /// Its registers.
    pub args: [u64; 6],
}

impl Call {
    /// The call's name and errno, if it is refused.
    pub fn refusal(&self) -> Option<(&'static str, i32)> {
        match self.ruling {
            Ruling::Refused { name, errno } => Some((name, errno)),
            Ruling::Watched => None,
        }
    }
}

impl Listener {
    pub(crate) fn new(fd: OwnedFd, rules: Rules) -> Self {
        // This makes a call ten times cheaper on an idle machine. Before Linux 6.6 it fails, and
        // calls are only slower.
        _ = notify::wake_synchronously(fd.as_fd());
        Self { fd, rules }
    }

    /// Takes the next call. ENOENT means that its thread was interrupted or killed meanwhile.
    pub fn receive(&self) -> Result<Call> {
        let notice = notify::receive(self.fd.as_fd())?;
        let number = notice.data.nr.into();
        let args = notice.data.args;
        let ruling = self.rules.on_notified(number, &args);
        Ok(Call { id: notice.id, ruling, thread: notice.pid, number, args })
    }

    /// Fails a refused call, and lets the kernel carry out or deny a watched one as usual.
    /// Success shows that the thread waited all along, so what was read of it was about this call.
    pub fn answer(&self, call: &Call) -> Result<()> {
        let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match call.ruling {
            Ruling::Refused { errno, .. } => answer.error = -errno,
            Ruling::Watched => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        }
        notify::send(self.fd.as_fd(), answer)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
