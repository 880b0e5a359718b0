//! Making processes from a program that may have threads.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{fs, io};

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::io::Result;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::Pid;

use super::errno::{check, from_nix};

/// Held only by a forked child, whose one thread ends without returning to the parent's code.
pub(crate) struct InChild(());

pub(crate) struct Child {
    pub(crate) pid: Pid,
    pub(crate) pidfd: OwnedFd,
}

impl Child {
    /// Waits for the child's end.
    pub(crate) fn reap(&self) {
        use std::os::fd::AsFd;

        use nix::sys::wait::{Id, WaitPidFlag, waitid};

        let flags = WaitPidFlag::WEXITED | WaitPidFlag::__WALL;
        while waitid(Id::PIDFd(self.pidfd.as_fd()), flags) == Err(nix::errno::Errno::EINTR) {}
    }
}

/// Runs `body` in a copy of this process, in new `namespaces`, with every signal blocked.
///
/// Another thread may have held the allocator's lock at the moment of the copy, so `body` must not
/// allocate or free: it would hang. With no signal in `flags`, the child's end raises none, and a
/// caller's own `wait` does not take it.
pub(crate) fn fork(flags: i32, body: impl FnOnce(&InChild)) -> Result<Child> {
    let mut pidfd: RawFd = -1;
    let flags = (flags | libc::CLONE_PIDFD) as libc::c_ulong;
    let pid = with_signals_blocked(|| {
        // SAFETY: without CLONE_VM this is fork(2): the child has its own copy of all memory. The
        // kernel writes only `pidfd`. The arguments are in this order on x86-64 and on AArch64.
        let pid = check(unsafe { libc::syscall(libc::SYS_clone, flags, 0, &mut pidfd, 0, 0) });
        if pid == Ok(0) {
            let _on_unwinding = Exit;
            body(&InChild(()));
            exit(0);
        }
        pid
    })?;
    // SAFETY: the call succeeded, so it made this descriptor, which nothing else owns.
    Ok(Child { pid: pid_of(pid), pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) } })
}

struct Exit;

impl Drop for Exit {
    fn drop(&mut self) {
        exit(125);
    }
}

pub(crate) fn exit(status: i32) -> ! {
    // SAFETY: this runs none of the parent's exit handlers, and touches no memory.
    unsafe { libc::_exit(status) }
}

/// A process that has already ended in a new user namespace. Until it is reaped, that namespace
/// can be given maps and opened. This copies no memory, so it is far quicker than a fork.
pub(crate) fn new_user_namespace() -> Result<Child> {
    with_signals_blocked(|| share_memory(libc::CLONE_NEWUSER, &mut || {}))
}

/// Runs `body` in a new process that shares this one's memory, and returns when that has ended or
/// executed a program. Signals must be blocked, and `body` must not panic.
pub(super) fn share_memory(flags: i32, mut body: &mut dyn FnMut()) -> Result<Child> {
    /// execvp copies a script's whole argument list to the stack.
    const STACK: usize = 8 << 20;

    extern "C" fn enter(body: *mut libc::c_void) -> i32 {
        // SAFETY: this is the pointer given below, which nothing else uses until we are done.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        0
    }

    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD;
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    let kind = MapFlags::PRIVATE | MapFlags::STACK;
    let mut pidfd: RawFd = -1;
    // SAFETY: the child runs on a fresh mapping, and CLONE_VFORK keeps this thread asleep for as
    // long as the child uses any memory. On success the kernel has made `pidfd`, which nothing
    // else owns.
    unsafe {
        let stack = rustix::mm::mmap_anonymous(std::ptr::null_mut(), STACK, rights, kind)?;
        let pid = check(libc::clone(
            enter,
            stack.add(STACK),
            flags,
            (&raw mut body).cast(),
            &raw mut pidfd,
        ));
        _ = rustix::mm::munmap(stack, STACK);
        Ok(Child { pid: pid_of(pid?), pidfd: OwnedFd::from_raw_fd(pidfd) })
    }
}

fn pid_of(raw: i64) -> Pid {
    Pid::from_raw(raw as i32).expect("a new process has an id")
}

/// Keeps the caller's handlers from running in a new child.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let result = action();
    _ = before.and_then(|before| before.thread_set_mask());
    result
}

/// Gives every signal its default action, whatever the caller had set or ignored.
pub(crate) fn reset_signals(_: &InChild) {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub(crate) fn unshare(namespaces: CloneFlags) -> Result<()> {
    nix::sched::unshare(namespaces).map_err(from_nix)
}

/// Where this process's arguments and first environment lie. /proc shows the arguments of every
/// process to everyone, however it is protected otherwise.
pub(crate) struct StartStrings([Range<usize>; 2]);

impl StartStrings {
    /// This allocates.
    pub(crate) fn find() -> io::Result<Self> {
        let stat = fs::read("/proc/self/stat")?;
        // Fields 48 to 51 of proc_pid_stat(5). The third field is the first after the name.
        let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        let fields = String::from_utf8_lossy(after_name);
        let bounds: Vec<usize> = fields.split_whitespace().skip(45).flat_map(str::parse).collect();
        match bounds[..] {
            [a, b, c, d, ..] if a != 0 => Ok(Self([a..b, c..d])),
            _ => Err(io::Error::other("/proc/self/stat does not say where the arguments are")),
        }
    }

    /// Erases the strings, and leaves `name` in their place.
    pub(crate) fn erase(&self, name: &[u8], _: &InChild) {
        for (range, name) in self.0.iter().zip([name, b""]) {
            let start = std::ptr::with_exposed_provenance_mut::<u8>(range.start);
            // SAFETY: the kernel put these bytes in writable memory of this process, and the child
            // has no other thread and never reads them again.
            let bytes = unsafe { std::slice::from_raw_parts_mut(start, range.len()) };
            bytes.fill(0);
            let kept = name.len().min(bytes.len().saturating_sub(1));
            bytes[..kept].copy_from_slice(&name[..kept]);
        }
    }
}

/// Whether the caller was started to ignore a signal, as under nohup.
pub fn is_ignored(signal: nix::sys::signal::Signal) -> bool {
    let mut action = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only writes `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// The wait status of a process that its parent has reaped. Only Linux 6.15 and later tell.
pub fn reaped_status(pidfd: BorrowedFd) -> Option<i32> {
    // SAFETY: the structure holds only integers.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = libc::PIDFD_INFO_EXIT.into();
    // SAFETY: the request's number holds the size of this structure, which the kernel fills.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) };
    (result == 0 && info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0).then_some(info.exit_code)
}
