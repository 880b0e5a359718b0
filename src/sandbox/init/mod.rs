//! The first process of a sandbox. It builds the view, gives up its rights, and tends the command.
//!
//! It is a copy of a program that may have had threads, so nothing in this folder allocates or
//! frees. Whatever needs memory is made beforehand, in a [`Plan`].

mod confine;
pub(super) mod rootfs;
mod tend;
mod verify;

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};

use nix::sched::CloneFlags;
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::LinkNameSpaceType;

use super::plan::Plan;
use super::sys::{self, InChild};
use super::wire::{Channel, Tag};
use crate::policy::HOSTNAME;
use crate::policy::blueprint::User;

pub(super) const NAME: &CStr = c"coldroom-init";

/// A step that failed, in a form that needs no memory.
struct Failure<'a> {
    action: &'static str,
    path: &'a CStr,
    errno: Errno,
}

type Step<'a, T = ()> = Result<T, Failure<'a>>;

trait Doing<T>: Sized {
    fn doing_at<'a>(self, action: &'static str, path: &'a CStr) -> Step<'a, T>;

    fn doing(self, action: &'static str) -> Step<'static, T> {
        self.doing_at(action, c"")
    }
}

impl<T> Doing<T> for rustix::io::Result<T> {
    fn doing_at<'a>(self, action: &'static str, path: &'a CStr) -> Step<'a, T> {
        self.map_err(|errno| Failure { action, path, errno })
    }
}

impl Failure<'_> {
    fn send(&self, channel: &Channel) {
        let text = [self.action.as_bytes(), b"\0", self.path.to_bytes()];
        // If nobody listens, ending is all that is left to do.
        _ = channel.send_text(Tag::Failed, &[self.errno.raw_os_error().into()], &[], text);
    }
}

/// When this returns the process ends, and the kernel kills all else in its PID namespace.
/// `keep` lists the descriptors of the other arguments, sorted.
pub(super) fn main(
    plan: &Plan,
    channel: &Channel,
    parent: BorrowedFd,
    keep: &[RawFd],
    me: &InChild,
) {
    let outcome = detach(plan, keep, me)
        .and_then(|()| prepare(plan, channel, me))
        .and_then(|()| tend::sandbox(plan, channel, parent, me));
    if let Err(failure) = outcome {
        failure.send(channel);
    }
}

/// Lets go of everything that came from the caller. The caller maps our ids meanwhile.
fn detach<'a>(plan: &Plan, keep: &[RawFd], me: &InChild) -> Step<'a> {
    sys::close_all_but(keep, me).doing("close the caller's descriptors")?;
    plan.start_strings.erase(NAME.to_bytes(), me);
    rustix::thread::set_name(NAME).doing("name init")?;
    rustix::process::setsid().doing("leave the caller's session")?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).doing("set the host name")
}

/// Order matters: Landlock forbids mounting, and seccomp forbids the calls before it.
fn prepare<'a>(plan: &'a Plan, channel: &Channel, me: &InChild) -> Step<'a> {
    // A network namespace takes about as long to make as all the mounts.
    let both = sys::alongside(new_network, || build_view(plan, channel, me), me);
    let (network, view) = both.doing("make a network namespace")?;
    view?;
    let kind = Some(LinkNameSpaceType::Network);
    rustix::thread::move_into_link_name_space(network?.as_fd(), kind)
        .doing("enter the network namespace")?;
    confine::limit_processes(plan)?;
    confine::drop_capabilities(plan)?;
    confine::landlock(plan)?;
    let listener = confine::seccomp(plan)?;
    let listener = listener.as_ref().map(AsFd::as_fd);
    channel.send(Tag::Ready, &[], listener.as_slice()).doing("answer Coldroom")
}

fn new_network() -> Step<'static, OwnedFd> {
    sys::unshare(CloneFlags::CLONE_NEWNET).doing("make a network namespace")?;
    sys::raise_loopback().doing("raise loopback")
}

fn build_view<'a>(plan: &'a Plan, channel: &Channel, me: &InChild) -> Step<'a> {
    sys::reset_signals(me);
    let go = channel.receive(&mut []).doing("hear from Coldroom")?.map(|message| message.tag);
    if go != Some(Tag::Go) {
        sys::exit(0);
    }
    sys::unshare(CloneFlags::CLONE_NEWCGROUP).doing("make a cgroup namespace")?;
    if let Some(groups) = &plan.groups {
        rustix::thread::set_thread_groups(groups).doing("leave the caller's groups")?;
    }
    become_user(plan.user).doing("take the sandbox's user id")?;
    rootfs::enter(plan)
}

/// These are the raw calls: libc's would wait for threads that the copy does not have.
fn become_user(user: User) -> rustix::io::Result<()> {
    let uid = Uid::from_raw(user.uid);
    let gid = Gid::from_raw(user.gid);
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    // This memory is a copy of the caller's, and no command may read it. A change of ids resets this.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}
