//! Single calls about mounts, filters, descriptors and the network.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketType};
use seccompiler::sock_filter;

use super::check;

/// Adds attributes to the mount at `tree`, and if `recursive` to those beneath it. It also cuts
/// their ties to the host's mounts. With `idmap`, owners are seen through that namespace's map.
pub(crate) fn set_mount_attributes(
    tree: BorrowedFd,
    attributes: MountAttrFlags,
    recursive: bool,
    idmap: Option<BorrowedFd>,
) -> Result<()> {
    let change = libc::mount_attr {
        attr_set: u64::from(attributes.bits()) | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: idmap.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let tree = tree.as_raw_fd();
    let size = size_of_val(&change);
    // SAFETY: the kernel only reads the string and `change`, which outlive the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &change, size)
    })
    .map(drop)
}

/// The kernel's Landlock ABI.
pub(crate) fn landlock_abi() -> Result<u32> {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the call takes no memory and makes no descriptor.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, ASK_FOR_VERSION) })
        .map(|abi| abi as u32)
}

/// Installs a seccomp filter, and if `listen` returns the descriptor that it notifies.
pub(crate) fn install_filter(filter: &[sock_filter], listen: bool) -> Result<Option<OwnedFd>> {
    let program = libc::sock_fprog {
        len: filter.len().try_into().map_err(|_| Errno::INVAL)?,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let flags = match listen {
        true => {
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        }
        false => 0,
    };
    // SAFETY: seccompiler's instructions have the kernel's layout, and the kernel only reads them.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    let fd = check(result)? as RawFd;
    // SAFETY: when asked for a listener, the call returns a new descriptor that nothing else owns.
    Ok(listen.then(|| unsafe { OwnedFd::from_raw_fd(fd) }))
}

/// Closes every descriptor but those in `keep`, which is sorted. Only for a new child, which never
/// returns to the code that owns the others.
pub(crate) fn close_all_but(keep: &[RawFd], _: &super::InChild) -> Result<()> {
    let mut first = 0;
    for kept in keep.iter().map(|&fd| fd as u32).chain([u32::MAX]) {
        if first < kept {
            // SAFETY: `InChild` shows that the owners of these descriptors will never run again.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, kept - 1, 0) })?;
        }
        first = kept.saturating_add(1);
    }
    Ok(())
}

/// Raises loopback, and returns the network namespace that it is in.
pub(crate) fn raise_loopback() -> Result<OwnedFd> {
    const GET_NAMESPACE: u32 = 0x894C;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the first request only reads the name and the flags of `request`. The second returns
    // a new descriptor, which nothing else owns.
    unsafe {
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request))?;
        check(libc::ioctl(socket.as_raw_fd(), GET_NAMESPACE as _))
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Drops one capability from the bounding set. The `caps` crate allocates to do so, and knows
/// only the capabilities of its own time.
pub(crate) fn drop_from_bounding_set(capability: u32) -> Result<()> {
    // SAFETY: the call takes numbers only.
    check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(capability), 0, 0, 0) })
        .map(drop)
}
