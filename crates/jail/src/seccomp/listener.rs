//! Hears the calls that a filter notifies, and answers them.
//!
//! The filter notifies refused calls too, so that they can be recorded. Whoever listens has no say
//! in the answer: it follows from the call's registers, and no command's call that a rule catches is
//! ever let through.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::seccomp_notif_resp;
use rustix::io::Result;
use rustix::process::Pid;

use super::acl::OwnIds;
use super::caller::Caller;
use super::deputy::Deputy;
use super::filter::ARCHITECTURE;
use super::rules::{Rules, Ruling};
use crate::channel::Channel;
use crate::init::NEW_TERMINAL;
use crate::sys::notify;

pub(super) const GO_ON: u32 = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;

/// The listener of a jail's filter. Once it is dropped, each call that it would hear gives ENOSYS.
pub struct Listener {
    fd: Arc<OwnedFd>,
    rules: Rules,
    init: Pid,
    deputy: Deputy,
}

/// A system call whose thread waits for an answer.
#[derive(Clone)]
pub struct Call {
    pub(super) id: u64,
    pub(super) ruling: Ruling,
    /// The thread, as this process numbers it.
    pub thread: u32,
    /// The call's number.
    pub number: i64,
    /// Its registers.
    pub args: [u64; 6],
}

impl Call {
    /// What [`Listener::answer`] will do with it.
    pub fn ruling(&self) -> Ruling {
        self.ruling
    }
}

impl Listener {
    pub(crate) fn new(
        fd: OwnedFd,
        rules: Rules,
        init: Pid,
        channel: Arc<Channel>,
        own_ids: Option<OwnIds>,
    ) -> Self {
        // This makes a call ten times cheaper on an idle machine. Before Linux 6.6 it fails, and
        // calls are only slower.
        _ = notify::wake_synchronously(fd.as_fd());
        let fd = Arc::new(fd);
        let deputy = Deputy::new(Arc::downgrade(&fd), init, channel, own_ids, rules.is_machine);
        Self { fd, rules, init, deputy }
    }

    /// Takes the next call. ENOENT means that its thread was interrupted or killed meanwhile.
    pub fn receive(&self) -> Result<Call> {
        let notice = notify::receive(self.fd.as_fd())?;
        let number = notice.data.nr.into();
        let args = notice.data.args;
        let is_init = notice.pid == self.init.as_raw_pid() as u32;
        let ruling = match self.rules.on_notified(number, &args) {
            _ if notice.data.arch != ARCHITECTURE => Ruling::Foreign,
            // No command can write init's memory, so what init has checked stays as it is.
            Ruling::Errand { .. } if is_init => Ruling::OfInit,
            Ruling::Watched if is_init && self.rules.copies_up(number) => Ruling::OfInit,
            // The kernel runs it either way, so a command that guessed the address would gain nothing.
            Ruling::Watched if args[..2].contains(&(NEW_TERMINAL.as_ptr() as u64)) => {
                Ruling::OfInit
            }
            ruling => ruling,
        };
        Ok(Call { id: notice.id, ruling, thread: notice.pid, number, args })
    }

    /// Carries out the call's ruling.
    /// Success shows that the thread waited all along, so what was read of it was about this call.
    pub fn answer(&self, call: &Call) -> Result<()> {
        let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match call.ruling {
            Ruling::Refused { errno, .. } => answer.error = -errno,
            Ruling::Foreign => answer.error = -libc::ENOSYS,
            Ruling::Errand { errno } => {
                notify::confirm_waiting(self.fd.as_fd(), call.id)?;
                if self.deputy.take(call) {
                    return Ok(());
                }
                answer.error = -errno;
            }
            Ruling::Attribute => {
                notify::confirm_waiting(self.fd.as_fd(), call.id)?;
                if Caller::of(call).acl_name().is_ok() && self.deputy.take(call) {
                    return Ok(());
                }
                answer.flags = GO_ON;
            }
            Ruling::RestrictsItself => match Caller::of(call).mark_as_restricted() {
                Ok(()) => answer.flags = GO_ON,
                Err(errno) => answer.error = -errno.raw_os_error(),
            },
            Ruling::Watched if self.rules.copies_up(call.number) => {
                if Caller::of(call).moved_directory().is_ok() && self.deputy.take(call) {
                    return Ok(());
                }
                answer.flags = GO_ON;
            }
            Ruling::OfInit | Ruling::Watched => answer.flags = GO_ON,
        }
        notify::send(self.fd.as_fd(), answer)
    }

    /// Tells the caller that its call succeeded. The kernel does not run it.
    pub fn answer_as_done(&self, call: &Call) -> Result<()> {
        notify::send(
            self.fd.as_fd(),
            seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 },
        )
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
