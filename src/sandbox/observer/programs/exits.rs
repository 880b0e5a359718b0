//! Waits for processes to end. A watched `exit_group` could fail with EINTR, which no libc survives.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{Timespec, epoll};
use rustix::process::{Pid, PidfdFlags, Resource};

use super::status::Stat;

pub(super) struct Exits {
    ready: OwnedFd,
    pidfds: HashMap<u32, OwnedFd>,
    /// The proxy needs most of the descriptors.
    most: usize,
}

impl Exits {
    pub(super) fn new() -> rustix::io::Result<Self> {
        let descriptors = rustix::process::getrlimit(Resource::Nofile).current;
        Ok(Self {
            ready: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            pidfds: HashMap::new(),
            most: descriptors.map_or(usize::MAX, |most| most as usize / 8).min(4096),
        })
    }

    /// Does nothing if too many are waited for.
    pub(super) fn wait_for(&mut self, pid: u32) {
        let open = || {
            let pidfd =
                rustix::process::pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty())
                    .ok()?;
            let data = epoll::EventData::new_u64(pid.into());
            epoll::add(&self.ready, &pidfd, data, epoll::EventFlags::IN).ok().map(|()| pidfd)
        };
        if self.pidfds.len() < self.most && !self.has(pid) {
            self.pidfds.extend(open().map(|pidfd| (pid, pidfd)));
        }
    }

    pub(super) fn has(&self, pid: u32) -> bool {
        self.pidfds.contains_key(&pid)
    }

    /// A process that has ended, its status if the kernel still tells, and its last `stat`.
    pub(super) fn next(&mut self) -> Option<(u32, Option<i32>, Option<Stat>)> {
        let mut room = [MaybeUninit::uninit()];
        let (events, _) = epoll::wait(&self.ready, &mut room, Some(&Timespec::default())).ok()?;
        let data = events.first()?.data;
        let pid = data.u64() as u32;
        let pidfd = self.pidfds.remove(&pid)?;
        // A sandbox that is starting may hold a copy, which would keep it in the set.
        _ = epoll::delete(&self.ready, &pidfd);
        let zombie = Stat::of(pid).filter(|stat| stat.status.is_some());
        let status = zombie.as_ref().and_then(|stat| stat.status);
        Some((pid, coldroom_jail::reaped_status(pidfd.as_fd()).or(status), zombie))
    }
}

impl AsFd for Exits {
    /// Readable when a process has ended.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
