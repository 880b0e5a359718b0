//! The system calls that no command may make, each with its reason.

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, c_long};

use super::acl;
use super::machine::{ABOUT_IDS, PACKET_SOCKET, RENAMES};
use crate::blueprint::{Access, Blueprint, Kind, Mount, Upper, WatchedCall};
use crate::ids::Ids;

/// The newest call that was reviewed: `file_setattr`, of Linux 6.17. Later ones give ENOSYS, as on
/// an older kernel. So do x32 calls, whose numbers have a high bit set.
pub(super) const NEWEST: u32 = 469;

pub(super) struct Rule {
    pub(super) name: &'static str,
    pub(super) number: c_long,
    pub(super) when: When,
    pub(super) errno: i32,
}

/// A test of the low 32 bits of arguments, which is all that the kernel reads of these.
#[derive(Clone, Copy)]
pub(super) enum When {
    Always,
    /// Each of these arguments has at least one of its bits.
    Bits(&'static [(u8, u32)]),
    OneOf(u8, &'static [u32]),
    NoneOf(u8, &'static [u32]),
}

impl When {
    pub(super) fn holds(self, args: &[u64; 6]) -> bool {
        let arg = |index: u8| args[usize::from(index)] as u32;
        match self {
            Self::Always => true,
            Self::Bits(tests) => tests.iter().all(|&(index, bits)| arg(index) & bits != 0),
            Self::OneOf(index, values) => values.contains(&arg(index)),
            Self::NoneOf(index, values) => !values.contains(&arg(index)),
        }
    }
}

const NAMESPACES: u32 = (libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP) as u32;
pub(crate) const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
const CREATES: u32 = (libc::O_CREAT | libc::O_TMPFILE & !libc::O_DIRECTORY) as u32;
const FAMILIES: &[u32] =
    &[libc::AF_UNIX as u32, libc::AF_INET as u32, libc::AF_INET6 as u32, libc::AF_NETLINK as u32];

/// libc's numbers, and those that it lacks on some architecture. New calls share their numbers.
#[allow(non_upper_case_globals)]
pub(super) mod number {
    pub(crate) use libc::*;
    pub(crate) const SYS_fchmodat2: c_long = 452;
    pub(super) const SYS_open_tree_attr: c_long = 467;
}

macro_rules! rules {
    ($($(#[$only:meta])? $($call:ident)|+ => $errno:expr, $when:expr;)+) => {
        const GROUPS: &[&[Rule]] = &[$($(#[$only])? &[$(Rule {
            name: stringify!($call).split_at("SYS_".len()).1,
            number: number::$call,
            when: $when,
            errno: $errno,
        },)+],)+];
    };
}

rules! {
    // A nested user namespace gives capabilities, and with them mounts over the view.
    SYS_clone | SYS_unshare => EPERM, When::Bits(&[(0, NAMESPACES)]);
    SYS_setns => EPERM, When::Always;
    // The view is final.
    SYS_mount | SYS_umount2 | SYS_pivot_root | SYS_open_tree | SYS_move_mount | SYS_fsopen
        | SYS_fsconfig | SYS_fsmount | SYS_fspick | SYS_mount_setattr | SYS_open_tree_attr
        => EPERM, When::Always;
    // It opens a file by inode, whatever the mounts show.
    SYS_open_by_handle_at => EPERM, When::Always;
    // Keyrings and the kernel's log have no namespace: these would be the host's.
    SYS_add_key | SYS_request_key | SYS_keyctl | SYS_syslog => EPERM, When::Always;
    // Much kernel code, often exploited, that no build or test needs.
    SYS_bpf | SYS_perf_event_open | SYS_userfaultfd => EPERM, When::Always;
    SYS_init_module | SYS_finit_module | SYS_delete_module | SYS_kexec_load | SYS_kexec_file_load
        => EPERM, When::Always;
    // A filter cannot read their arguments. ENOSYS, not EPERM: callers fall back only on that.
    SYS_clone3 | SYS_io_uring_setup | SYS_io_uring_enter | SYS_io_uring_register
        => ENOSYS, When::Always;
    // A listener of the command's own could let through what this filter sends to Coldroom's.
    SYS_seccomp => EPERM, When::Bits(&[(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)]);
    // These push input into a terminal.
    SYS_ioctl => EPERM, When::OneOf(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32]);
    // vsock ignores network namespaces, and each rare family is more kernel code.
    SYS_socket | SYS_socketpair => EAFNOSUPPORT, When::NoneOf(0, FAMILIES);
    // Files belong to a grant's owner, who may be root: none may become setuid or setgid.
    SYS_fchmod => EPERM, When::Bits(&[(1, SET_ID)]);
    SYS_fchmodat | SYS_fchmodat2 | SYS_mknodat => EPERM, When::Bits(&[(2, SET_ID)]);
    SYS_openat => EPERM, When::Bits(&[(2, CREATES), (3, SET_ID)]);
    #[cfg(target_arch = "x86_64")]
    SYS_chmod | SYS_creat | SYS_mknod => EPERM, When::Bits(&[(1, SET_ID)]);
    #[cfg(target_arch = "x86_64")]
    SYS_open => EPERM, When::Bits(&[(1, CREATES), (2, SET_ID)]);
    // Its mode is in memory, which a filter cannot read.
    SYS_openat2 => ENOSYS, When::Always;
}

impl Rule {
    /// The argument that holds the mode, if this is a kind of chmod.
    fn chmod_argument(&self) -> Option<usize> {
        match self.number {
            #[cfg(target_arch = "x86_64")]
            number::SYS_chmod => Some(1),
            number::SYS_fchmod => Some(1),
            number::SYS_fchmodat | number::SYS_fchmodat2 => Some(2),
            _ => None,
        }
    }

    /// Whether it also catches harmless calls, which init then makes in the command's place.
    pub(super) fn has_errands(&self) -> bool {
        self.number == libc::SYS_openat2 || self.chmod_argument().is_some()
    }

    /// Setgid is harmless on a directory. Setuid has no use there, but has in a machine's root.
    fn is_errand(&self, args: &[u64; 6], is_machine: bool) -> bool {
        let is_setuid = |index: usize| args[index] as u32 & libc::S_ISUID != 0;
        self.has_errands() && (is_machine || !self.chmod_argument().is_some_and(is_setuid))
    }

    fn is_about_set_id(&self) -> bool {
        self.number == libc::SYS_openat2 || matches!(self.when, When::Bits([.., (_, SET_ID)]))
    }
}

/// What one jail's filter refuses and watches.
pub(crate) struct Rules {
    pub(super) refused: Vec<&'static Rule>,
    pub(super) watched: Vec<WatchedCall>,
    /// These return 0, and the kernel does not run them.
    pub(super) faked: &'static [c_long],
    pub(super) is_machine: bool,
}

/// What becomes of a call that the filter has notified.
#[derive(Clone, Copy)]
pub enum Ruling {
    /// It fails.
    Refused {
        /// The call's name.
        name: &'static str,
        /// What it fails with.
        errno: i32,
    },
    /// It is a 32-bit call, and fails with ENOSYS.
    Foreign,
    /// The kernel never runs it. Init makes a copy of it if that is harmless.
    Errand {
        /// What it fails with otherwise.
        errno: i32,
    },
    /// The kernel runs it. It is init's copy of an errand, or init's making of a terminal.
    OfInit,
    /// The kernel runs it. It puts the caller under Landlock rules that init does not have.
    RestrictsItself,
    /// It is about an extended attribute. The kernel runs it, unless that is an ACL which names
    /// another account.
    Attribute,
    /// The kernel runs it. The blueprint asked to hear of it, or it is a rename in a machine.
    Watched,
}

impl Rules {
    pub(crate) fn of(blueprint: &Blueprint, ids: &Ids) -> Self {
        let mut refused: Vec<&Rule> = GROUPS.iter().copied().flatten().collect();
        // Packages hold setuid and setgid files. So a writable root may have them, if nothing that
        // is written can reach a path of the host's. A machine's upper directory is out of every
        // other user's reach, and only a machine's root honours them.
        if blueprint.user.uid == 0 && !blueprint.mounts.iter().any(writes_to_disk) {
            refused.retain(|rule| !rule.is_about_set_id());
        }
        let is_machine = blueprint.machine.is_some();
        if is_machine {
            refused.push(&PACKET_SOCKET);
        }
        let faked = if is_machine && ids.uids().len() == 1 { ABOUT_IDS } else { &[] };
        Self { refused, watched: blueprint.watched_calls.clone(), faked, is_machine }
    }

    pub(super) fn copies_up(&self, number: i64) -> bool {
        self.is_machine && RENAMES.contains(&number)
    }

    pub(super) fn on_notified(&self, number: i64, args: &[u64; 6]) -> Ruling {
        match self.refused.iter().find(|rule| rule.number == number && rule.when.holds(args)) {
            Some(rule) if rule.is_errand(args, self.is_machine) => {
                Ruling::Errand { errno: rule.errno }
            }
            Some(rule) => Ruling::Refused { name: rule.name, errno: rule.errno },
            None if number == libc::SYS_landlock_restrict_self => Ruling::RestrictsItself,
            None if acl::find(number).is_some() => Ruling::Attribute,
            None if self.copies_up(number) => Ruling::Watched,
            None if self.watched.iter().any(|call| call.number == number) => Ruling::Watched,
            // The compiled filter and the rules disagree, so the safe side is taken.
            None => Ruling::Refused { name: "unknown", errno: EPERM },
        }
    }
}

fn writes_to_disk(mount: &Mount) -> bool {
    match mount.kind {
        Kind::Bind { .. }
        | Kind::Volume { .. }
        | Kind::Overlay { upper: Some(Upper::Disk(_)), .. } => mount.access == Access::Write,
        Kind::Borrowed { is_read_only, .. } => !is_read_only,
        _ => false,
    }
}
