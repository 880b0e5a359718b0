//! What a machine's filter has besides the rules of every jail.

use libc::{EAFNOSUPPORT, c_long};

use super::rules::{Rule, When};

/// libc lacks this number on AArch64.
const RENAMEAT: c_long = if cfg!(target_arch = "aarch64") { 38 } else { 264 };

/// With CAP_NET_RAW, this old type of AF_INET socket would be an AF_PACKET one. No other has both bits.
pub(super) const PACKET_SOCKET: Rule = Rule {
    name: "socket",
    number: libc::SYS_socket,
    when: When::Bits(&[(1, 8), (1, 2)]),
    errno: EAFNOSUPPORT,
};

/// In a machine with no id but 0, these succeed and do nothing, so that package managers go on.
pub(super) const ABOUT_IDS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_setgroups,
];

/// In a machine these wait until init has copied up the image's directory, if they name one.
pub(super) const RENAMES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    RENAMEAT,
    libc::SYS_renameat2,
];
