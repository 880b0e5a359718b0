//! The first process of a jail. It builds the view, gives up its rights, and reaps the command.
//!
//! It is a copy of a program that may have had threads, so nothing in this directory allocates or
//! frees. Whatever needs memory or a library's logic is done beforehand, in the [`Plan`].

mod confine;
mod drain;
mod failure;
mod ready;
mod reaper;
mod rootfs;
mod scaffold;
mod verify;

use std::ffi::CStr;
use std::os::fd::{BorrowedFd, RawFd};

use nix::sched::CloneFlags;

pub(crate) use self::confine::become_user;
pub(crate) use self::failure::{During, Outcome};
pub(crate) use self::rootfs::{NEW_ROOT, hide, make_staging};
use crate::channel::Channel;
use crate::message::{Event, Request};
use crate::plan::Plan;
use crate::step::Step;
use crate::sys::{self, InChild};

/// What init and its subreapers are called in /proc.
pub const INIT_NAME: &CStr = c"coldroom-init";

/// Init and its subreapers are forks, so this has the same address there as in Coldroom.
pub(crate) static NEW_TERMINAL: &CStr = c"/dev/pts/ptmx";

/// When this returns the process ends, and the kernel kills all else in its PID namespace.
/// `parent` is a pidfd. `kept` lists the descriptors of the other arguments, sorted.
pub(crate) fn main(
    plan: &Plan,
    channel: &Channel,
    parent: BorrowedFd,
    kept: &[RawFd],
    me: &InChild,
) {
    if let Err(failure) = run(plan, channel, parent, kept, me) {
        // If nobody listens, ending is all that is left to do.
        _ = channel.report(Event::Failed(failure));
    }
}

/// Order matters: Landlock forbids mounting, and seccomp forbids the calls before it.
fn run<'a>(
    plan: &'a Plan,
    channel: &Channel,
    parent: BorrowedFd,
    kept: &[RawFd],
    me: &InChild,
) -> Outcome<'a> {
    detach(plan, kept, me)?;
    let name_server = sys::bind_name_server().during(Step::BindNameServer)?;
    let Some(Request::Go) = channel.next_request().during(Step::Receive)? else { return Ok(()) };
    sys::unshare(CloneFlags::CLONE_NEWCGROUP).during(Step::MakeCgroupNamespace)?;
    confine::leave_groups(plan)?;
    confine::become_user(plan.user).during(Step::TakeUserId)?;
    rootfs::enter(plan)?;
    confine::limit_processes(plan)?;
    let listener = match plan.machine {
        None => confine::as_sandbox(plan)?,
        Some(machine) => confine::as_machine(plan, machine)?,
    };
    channel.report(Event::Ready(listener)).during(Step::Answer)?;
    reaper::run_as_init(plan, channel, parent, name_server, me)
}

/// Lets go of everything that came from the caller, which maps this process's ids meanwhile.
fn detach(plan: &Plan, kept: &[RawFd], me: &InChild) -> Outcome<'static> {
    sys::close_all_but(kept, me).during(Step::CloseDescriptors)?;
    plan.start_strings.erase(INIT_NAME.to_bytes(), me);
    sys::reset_signals(me);
    rustix::thread::set_name(INIT_NAME).during(Step::NameInit)?;
    rustix::process::setsid().during(Step::LeaveSession)?;
    rustix::system::sethostname(plan.hostname.as_bytes()).during(Step::SetHostname)?;
    sys::unshare(CloneFlags::CLONE_NEWNET).during(Step::MakeNetworkNamespace)?;
    sys::raise_loopback().during(Step::RaiseLoopback)?;
    sys::add_loopback_addresses().during(Step::RaiseLoopback)
}
