//! Works on an image's files, whatever their mode or owner.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{Pid, Signal};

use crate::blueprint::User;
use crate::channel::Channel;
use crate::error::{Context, Error, Result};
use crate::ownership::{Ownership, map_ranges};
use crate::step::Step;
use crate::sys;

const ROOT: User = User { uid: 0, gid: 0 };

/// Has root's rights over the files whose owners the caller's [`Ownership`] covers.
#[derive(Debug)]
pub struct Steward {
    ownership: Ownership,
    /// A user namespace with the caller's ids, in which no sandbox runs. Root needs none.
    namespace: Option<File>,
}

impl Steward {
    /// For a caller with a range of ids this runs newuidmap and newgidmap, so keep the result.
    pub fn new() -> Result<Self> {
        let ownership = Ownership::detect()?;
        let namespace = match ownership {
            Ownership::Shifted => None,
            Ownership::Subordinate { caller, first } => {
                Some(namespace(|holder| map_ranges(holder, caller, first))?)
            }
            // Without one, only a file whose mode shuts out its owner fails, and with its own error.
            Ownership::Single { caller } => namespace(|holder| map_single(holder, caller)).ok(),
        };
        Ok(Self { ownership, namespace })
    }

    /// The caller's, with ids as the host numbers them.
    pub fn ownership(&self) -> Ownership {
        self.ownership
    }

    /// Runs `work` with those rights. It shares the caller's memory and descriptors, and may
    /// allocate, but must start no thread. Any number of threads may call this at once.
    ///
    /// `work` may see ids through a user namespace, so it is given the [`Ownership`] to use with
    /// its `stat` and `chown`. Call neither [`Ownership::detect`] nor [`Steward::new`] in it.
    pub fn act<T>(&self, work: impl FnOnce(Ownership) -> T) -> Result<T> {
        let Some(namespace) = &self.namespace else { return Ok(work(self.ownership)) };
        let seen = match self.ownership {
            Ownership::Subordinate { .. } => {
                Ownership::Subordinate { caller: ROOT, first: User { uid: 1, gid: 1 } }
            }
            _ => Ownership::Single { caller: ROOT },
        };
        sys::in_user_namespace(namespace.as_fd(), || work(seen)).cannot("enter a user namespace")
    }
}

/// A new user namespace, to which `map` gives ids.
fn namespace(map: impl FnOnce(Pid) -> Result<()>) -> Result<File> {
    let (_ours, theirs) = Channel::pair().cannot("make a socket")?;
    // Only root may write the maps of a process that has ended, so this one waits.
    let holder = sys::fork(libc::CLONE_NEWUSER, |child| {
        if sys::close_all_but(&[theirs.0.as_raw_fd()], child).is_ok() {
            _ = theirs.receive_packet(&mut []);
        }
    })
    .map_err(|errno| Error::refused(Step::MakeUserNamespace, errno))?;
    let namespace = map(holder.pid)
        .and_then(|()| File::open(format!("/proc/{}/ns/user", holder.pid)).cannot("map ids"));
    _ = rustix::process::pidfd_send_signal(&holder.pidfd, Signal::KILL);
    holder.reap();
    namespace
}

fn map_single(holder: Pid, caller: User) -> Result<()> {
    let write = |file, text: &str| fs::write(format!("/proc/{holder}/{file}"), text);
    write("setgroups", "deny")
        .and_then(|()| write("uid_map", &format!("0 {} 1\n", caller.uid)))
        .and_then(|()| write("gid_map", &format!("0 {} 1\n", caller.gid)))
        .cannot("map ids")
}
