//! Takes errands to init, and answers their callers.
//!
//! It has a thread of its own, since init's copy of a call waits for the listener too.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use libc::seccomp_notif_resp;
use rustix::fs::OFlags;
use rustix::io::{Errno, FdFlags, Result, retry_on_intr};
use rustix::process::Pid;

use super::acl::{self, Direction, OwnIds, Subject};
use super::caller::{Caller, Copied};
use super::listener::{Call, GO_ON};
use super::rules::Ruling;
use crate::channel::Channel;
use crate::errand::{Action, DECLINED, Errand};
use crate::sys::notify;

pub(super) struct Deputy {
    route: Route,
    /// To the thread, which starts with the first errand.
    queue: OnceLock<Sender<Call>>,
}

#[derive(Clone)]
struct Route {
    /// Weak, so that init is not left waiting on a listener that nobody reads.
    listener: Weak<OwnedFd>,
    init: Pid,
    channel: Arc<Channel>,
    own_ids: Option<OwnIds>,
    is_machine: bool,
}

impl Deputy {
    pub(super) fn new(
        listener: Weak<OwnedFd>,
        init: Pid,
        channel: Arc<Channel>,
        own_ids: Option<OwnIds>,
        is_machine: bool,
    ) -> Self {
        Self {
            route: Route { listener, init, channel, own_ids, is_machine },
            queue: OnceLock::new(),
        }
    }

    /// Returns whether the call will be answered.
    pub(super) fn take(&self, call: &Call) -> bool {
        // This needs nothing of init, and `cp -a` asks it of every file.
        if matches!(acl::find(call.number), Some((_, Subject::Descriptor))) {
            self.route.answer(call);
            return true;
        }
        let queue = self.queue.get_or_init(|| {
            let (queue, calls) = mpsc::channel();
            let route = self.route.clone();
            let work = move || calls.iter().for_each(|call| route.answer(&call));
            // Without the thread, sending fails.
            _ = thread::Builder::new().name("deputy".into()).spawn(work);
            queue
        });
        queue.send(call.clone()).is_ok()
    }
}

impl Route {
    fn answer(&self, call: &Call) {
        let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match call.ruling {
            Ruling::Errand { errno } => match self.run(call) {
                Ok(value) => answer.val = value,
                Err(DECLINED) => answer.error = -errno,
                Err(errno) => answer.error = -errno.raw_os_error(),
            },
            // The kernel judges the rename itself, whatever became of this.
            Ruling::Watched => {
                _ = self.make_movable(call);
                answer.flags = GO_ON;
            }
            // No rule forbids it, so whatever was not done here is the kernel's to do or refuse.
            _ => match self.get_or_set_acl(call) {
                Ok(value) => answer.val = value,
                Err(_) => answer.flags = GO_ON,
            },
        }
        // This fails only if the caller or the listener has gone.
        _ = self.listener().and_then(|fd| retry_on_intr(|| notify::send(fd.as_fd(), answer)));
    }

    /// Returns what the call is to return.
    fn run(&self, call: &Call) -> Result<i64> {
        if self.is_machine && call.number != libc::SYS_openat2 {
            return self.chmod_in_machine(call).map(|_| 0);
        }
        let Copied { start, path, action } = Caller::of(call).copy_errand(self.init)?;
        self.confirm_waiting(call)?;
        let file = self.channel.ask_errand(&Errand { start, path: &path, action })?;
        let Action::Open { flags, .. } = action else { return Ok(0) };
        let flags =
            if flags.contains(OFlags::CLOEXEC) { FdFlags::CLOEXEC } else { FdFlags::empty() };
        let listener = self.listener()?;
        retry_on_intr(|| notify::add_fd(listener.as_fd(), call.id, file.as_fd(), flags))
            .map(i64::from)
    }

    /// Init is the machine's root user, so for any other this checks what the kernel would.
    fn chmod_in_machine(&self, call: &Call) -> Result<OwnedFd> {
        let caller = Caller::of(call);
        let Copied { start, path, action } = caller.copy_chmod()?;
        let Action::ChmodDirectory { flags, mut mode } = action else { return Err(DECLINED) };
        self.confirm_waiting(call)?;
        let file = match path.to_bytes() {
            b"." => start,
            _ => self.channel.ask_errand(&Errand {
                start,
                path: &path,
                action: Action::Find { flags },
            })?,
        };
        if caller.status_if_like(self.init).is_err() {
            mode = caller.mode_as_owner(&file, mode)?;
        }
        self.confirm_waiting(call)?;
        let action = Action::ChmodInMachine { mode };
        self.channel.ask_errand(&Errand { start: file, path: c"", action })
    }

    fn make_movable(&self, call: &Call) -> Result<OwnedFd> {
        let Copied { start, path, action } = Caller::of(call).moved_directory()?;
        self.confirm_waiting(call)?;
        self.channel.ask_errand(&Errand { start, path: &path, action })
    }

    /// Returns what the call is to return.
    fn get_or_set_acl(&self, call: &Call) -> Result<i64> {
        let (ids, (direction, subject)) =
            self.own_ids.zip(acl::find(call.number)).ok_or(DECLINED)?;
        let caller = Caller::of(call);
        let name = caller.acl_name()?;
        let [_, _, address, size, flags, _] = call.args;
        let size = size as usize;
        if direction == Direction::Set {
            let acl = caller.memory(address, size.min(acl::LARGEST))?;
            if acl.len() < size || !ids.names_others(&acl) {
                return Err(DECLINED);
            }
            caller.status_if_like(self.init)?;
            ids.set(&self.find(call, subject)?, name, acl, flags as u32)?;
            return Ok(0);
        }
        let acl = ids.get(&self.find(call, subject)?, name)?;
        if acl.len() > size {
            return Err(Errno::RANGE);
        }
        let memory = caller.open_memory_for_writing()?;
        self.confirm_waiting(call)?;
        memory.write_all_at(&acl, address).or(Err(Errno::FAULT))?;
        Ok(acl.len() as i64)
    }

    /// A handle to the file of a call on an attribute.
    fn find(&self, call: &Call, subject: Subject) -> Result<OwnedFd> {
        let Copied { start, path, action } = Caller::of(call).copy_subject(subject)?;
        self.confirm_waiting(call)?;
        match subject {
            Subject::Descriptor => Ok(start),
            _ => self.channel.ask_errand(&Errand { start, path: &path, action }),
        }
    }

    /// Shows that what was opened by the thread's id is the caller's, and not that of some other
    /// process, outside the jail, which has the id by now.
    fn confirm_waiting(&self, call: &Call) -> Result<()> {
        let listener = self.listener()?;
        retry_on_intr(|| notify::confirm_waiting(listener.as_fd(), call.id))
    }

    fn listener(&self) -> Result<Arc<OwnedFd>> {
        self.listener.upgrade().ok_or(Errno::PIPE)
    }
}
