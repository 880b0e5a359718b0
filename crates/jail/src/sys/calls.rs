//! Single calls about mounts, filters, descriptors and the network.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use seccompiler::sock_filter;

use super::errno::check;
use super::process::InChild;

/// Which mounts of a tree a change is for.
#[derive(Clone, Copy)]
pub(crate) enum Depth {
    Top,
    Recursive,
}

/// Adds attributes to mounts, and cuts their ties to the host's. With `idmap`, owners are seen
/// through that namespace's map.
pub(crate) fn set_mount_attributes(
    tree: BorrowedFd,
    attributes: MountAttrFlags,
    depth: Depth,
    idmap: Option<BorrowedFd>,
) -> Result<()> {
    let change = libc::mount_attr {
        attr_set: u64::from(attributes.bits()) | idmap.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: idmap.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    change_mounts(tree, depth, change)
}

/// Takes the read-only attribute from one mount. The kernel refuses if the host gave it.
pub(crate) fn make_writable(mount: BorrowedFd) -> Result<()> {
    let attr_clr = libc::MOUNT_ATTR_RDONLY;
    let change = libc::mount_attr { attr_set: 0, attr_clr, propagation: 0, userns_fd: 0 };
    change_mounts(mount, Depth::Top, change)
}

fn change_mounts(tree: BorrowedFd, depth: Depth, change: libc::mount_attr) -> Result<()> {
    let flags = match depth {
        Depth::Top => libc::AT_EMPTY_PATH,
        Depth::Recursive => libc::AT_EMPTY_PATH | libc::AT_RECURSIVE,
    };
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

/// Grants `rights` beneath a file or directory. See landlock_add_rule(2).
pub(crate) fn landlock_add_rule(
    ruleset: BorrowedFd,
    beneath: BorrowedFd,
    rights: u64,
) -> Result<()> {
    const PATH_BENEATH: u32 = 1;
    #[repr(C, packed)]
    struct PathBeneath {
        allowed_access: u64,
        parent_fd: RawFd,
    }

    let rule = PathBeneath { allowed_access: rights, parent_fd: beneath.as_raw_fd() };
    let ruleset = ruleset.as_raw_fd();
    // SAFETY: `rule` has the kernel's layout for this type of rule, and the kernel only reads it.
    check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset, PATH_BENEATH, &rule, 0) })
        .map(drop)
}

pub(crate) fn landlock_restrict_self(ruleset: BorrowedFd) -> Result<()> {
    // SAFETY: the call takes numbers only.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

pub(crate) fn install_filter(filter: &[sock_filter]) -> Result<()> {
    set_mode_filter(filter, 0).map(drop)
}

/// Installs a seccomp filter, and returns the descriptor that it notifies.
pub(crate) fn install_filter_with_listener(filter: &[sock_filter]) -> Result<OwnedFd> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = set_mode_filter(filter, flags)? as RawFd;
    // SAFETY: when asked for a listener, the call returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

fn set_mode_filter(filter: &[sock_filter], flags: libc::c_ulong) -> Result<i64> {
    let program = libc::sock_fprog {
        len: filter.len().try_into().map_err(|_| Errno::INVAL)?,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    // SAFETY: seccompiler's instructions have the kernel's layout, and the kernel only reads them.
    check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    })
}

/// Closes every descriptor but those in `keep`, which is sorted. Only for a new child, which never
/// returns to the code that owns the others.
pub(crate) fn close_all_but(keep: &[RawFd], _: &InChild) -> Result<()> {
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

pub(crate) fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: the kernel only reads the name and the flags of `request`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Gives the loopback a second address of each family. With none but 127.0.0.1 and ::1, glibc takes
/// a family to be unconfigured, and `AI_ADDRCONFIG` then fails even for localhost.
pub(crate) fn add_loopback_addresses() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..4].copy_from_slice(&[b'l' as _, b'o' as _, b':' as _, b'1' as _]);
    // A port of two bytes comes before the address.
    let sa_data = [0, 0, 127, 127, 127, 127, 0, 0, 0, 0, 0, 0, 0, 0];
    let ifru_addr = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data };
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_addr } };
    // SAFETY: the kernel only reads the name and the address of `request`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &request) })?;

    // A host may have no IPv6, or have it switched off.
    if let Ok(socket) = rustix::net::socket(AddressFamily::INET6, SocketType::DGRAM, None) {
        let address = Ipv6Addr::new(0xfd63, 0x6f6c, 0x6472, 0, 0, 0, 0, 1).octets();
        let request = Ipv6Request { address, prefix_length: 128, interface: LOOPBACK_INDEX };
        // SAFETY: the kernel only reads `request`, which has the layout that it expects.
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &request) };
    }
    Ok(())
}

/// The socket at 127.0.0.1:53. A server of the command's own can still take the port over.
pub(crate) fn bind_name_server() -> Result<OwnedFd> {
    let kind = SocketType::DGRAM;
    let socket = rustix::net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
    rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53))?;
    Ok(socket)
}

/// The network namespace that a socket is in.
pub(crate) fn network_of(socket: BorrowedFd) -> Result<OwnedFd> {
    const SIOCGSKNS: u32 = 0x894C;
    // SAFETY: this request takes no memory.
    let namespace = check(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSKNS as _) })?;
    // SAFETY: it returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(namespace as RawFd) })
}

/// The user namespace that owns a namespace.
pub(crate) fn owner_of(namespace: BorrowedFd) -> Result<OwnedFd> {
    // SAFETY: this request takes no memory.
    let user = check(unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS) })?;
    // SAFETY: it returns a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(user as RawFd) })
}

/// The same in every network namespace.
const LOOPBACK_INDEX: libc::c_int = 1;

/// The kernel's `in6_ifreq`.
#[repr(C)]
struct Ipv6Request {
    address: [u8; 16],
    prefix_length: u32,
    interface: libc::c_int,
}

/// Drops one capability from the bounding set. The `caps` crate allocates to do so, and knows
/// only the capabilities of its own time.
pub(crate) fn drop_from_bounding_set(capability: u32) -> Result<()> {
    // SAFETY: the call takes numbers only.
    check(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, libc::c_ulong::from(capability), 0, 0, 0) })
        .map(drop)
}

/// Whether the other end of a Unix socket has yet to read something that was written to it.
pub fn unread_by_peer(socket: BorrowedFd) -> Result<bool> {
    let mut queued: libc::c_int = 0;
    // SAFETY: this request, which is SIOCOUTQ on a socket, writes one int.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut queued) })?;
    Ok(queued > 0)
}
