//! The layers that init puts on itself, and that every command inherits.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::failure::{During, Outcome};
use crate::blueprint::{Groups, User};
use crate::mount::{self, Node};
use crate::plan::{MachinePlan, Plan};
use crate::step::Step;
use crate::sys;

pub(super) fn leave_groups(plan: &Plan) -> Outcome<'static> {
    let Some(groups) = &plan.groups else { return Ok(()) };
    rustix::thread::set_thread_groups(groups).during(Step::LeaveGroups)
}

pub(super) fn join_groups(groups: &Groups) -> Result<()> {
    rustix::thread::set_thread_groups(&groups.padded().map(Gid::from_raw)[..groups.count()])
}

/// These are the raw calls: libc's would wait for threads that the copy does not have.
pub(crate) fn become_user(user: User) -> Result<()> {
    let uid = Uid::from_raw(user.uid);
    let gid = Gid::from_raw(user.gid);
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)?;
    // This memory is a copy of the caller's, and no command may read it. A change of ids resets this.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// Set inside the user namespace, this limit counts the jail's processes alone.
pub(super) fn limit_processes(plan: &Plan) -> Outcome<'static> {
    let Some(count) = plan.process_limit else { return Ok(()) };
    let most = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
    let count = Some(count.min(most));
    rustix::process::setrlimit(Resource::Nproc, Rlimit { current: count, maximum: count })
        .during(Step::LimitProcesses)
}

/// Puts on the last layers, and returns the listener.
pub(super) fn as_sandbox(plan: &Plan) -> Outcome<'_, Option<OwnedFd>> {
    if plan.low_ports {
        allow_low_ports();
    }
    keep_only(plan.capabilities).during(Step::DropCapabilities)?;
    rustix::thread::set_no_new_privs(true).during(Step::ForbidNewPrivileges)?;
    landlock(plan)?;
    seccomp(plan)
}

/// The same without `no_new_privs`, so that setuid programs work. Landlock and seccomp then take
/// CAP_SYS_ADMIN, which therefore goes last. No program can gain what the bounding set lacks.
pub(super) fn as_machine(plan: &Plan, machine: MachinePlan) -> Outcome<'_, Option<OwnedFd>> {
    open_network(machine);
    let most = rustix::process::getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let size = Some(machine.largest_file.min(most));
    rustix::process::setrlimit(Resource::Fsize, Rlimit { current: size, maximum: size })
        .during(Step::LimitFileSize)?;
    landlock(plan)?;
    let listener = seccomp(plan)?;
    keep_only(plan.capabilities).during(Step::DropCapabilities)?;
    Ok(listener)
}

/// Lets every user inside listen on a low port and ping, as Docker does. These settings belong to
/// the jail's own network. Without /proc, only uid 0 can do either.
fn open_network(machine: MachinePlan) {
    let groups = if machine.has_range { "0 65535" } else { "0 0" };
    allow_low_ports();
    set_in_proc(c"/proc/sys/net/ipv4/ping_group_range", groups);
}

fn allow_low_ports() {
    set_in_proc(c"/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
}

fn set_in_proc(path: &std::ffi::CStr, value: &str) {
    let flags = OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    if let Ok(file) = rustix::fs::open(path, flags, Mode::empty())
        && rustix::fs::fstatfs(&file).is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC)
    {
        _ = rustix::io::write(file, value.as_bytes());
    }
}

fn keep_only(capabilities: u64) -> Result<()> {
    for number in (0..u64::BITS).filter(|number| capabilities & (1 << number) == 0) {
        match sys::drop_from_bounding_set(number) {
            // That was the last one that this kernel has.
            Err(Errno::INVAL) => break,
            dropped => dropped?,
        }
    }
    rustix::thread::clear_ambient_capability_set()?;
    let kept = CapabilitySet::from_bits_retain(capabilities);
    let inheritable = CapabilitySet::empty();
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
    rustix::thread::set_capabilities(None, sets)
}

fn landlock(plan: &Plan) -> Outcome<'_> {
    let Some(landlock) = &plan.landlock else { return Ok(()) };
    for rule in &landlock.rules {
        let add = || {
            let beneath = mount::open(CWD, &rule.path)?;
            let rights = match Node::of(&beneath)? {
                Node::Directory => rule.if_directory,
                Node::File => rule.if_file,
            };
            sys::landlock_add_rule(landlock.ruleset.as_fd(), beneath.as_fd(), rights)
        };
        add().during_at(Step::AddLandlockRule, &rule.path)?;
    }
    sys::landlock_restrict_self(landlock.ruleset.as_fd()).during(Step::ApplyLandlock)
}

/// Returns the listener, if the filter notifies one.
fn seccomp(plan: &Plan) -> Outcome<'static, Option<OwnedFd>> {
    let Some(filter) = &plan.filter else { return Ok(None) };
    let installed = sys::install_filter_with_listener(&filter.program);
    let listener = match (installed, &filter.without_listener) {
        // A process can have only one listener above it.
        (Err(Errno::BUSY), Some(program)) => sys::install_filter(program).map(|()| None),
        (installed, _) => installed.map(Some),
    };
    listener.during(Step::InstallFilter)
}
