//! The system calls that are watched, and where each keeps its paths.

use coldroom_jail::WatchedCall;
use libc::{O_ACCMODE, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TMPFILE, O_TRUNC};

use super::programs;
use crate::policy::{Access, Audit, Blueprint, Kind, Mount, Trace};
use crate::sandbox::running::Grants;

/// The flags that make an open more than a read.
const WRITING: i32 = O_ACCMODE | O_CREAT | O_TRUNC;

/// The calls for the filter to notify on: always, or only if an argument has any of some bits.
pub(in crate::sandbox) fn watched(blueprint: &Blueprint, grants: Grants) -> Vec<WatchedCall> {
    let can_deny_files = grants == Grants::Open || blueprint.mounts.iter().any(can_deny);
    let watch = |&(number, _, shape): &Row| {
        let only_if = match (blueprint.audit, number, shape) {
            (Audit::Off, ..) => return None,
            (Audit::All, ..) | (_, _, Connect) => None,
            _ if !can_deny_files => return None,
            (_, _, One(Read, ..)) => return None,
            (_, _, Open(_, flags)) => Some((flags as u8, WRITING as u32)),
            // Archivers set the owner and the times of each file through the descriptor that they
            // wrote it by, whose opening was judged. With no path, `utimensat` takes a descriptor.
            (_, libc::SYS_fchown, _) => return None,
            (_, libc::SYS_utimensat, _) => Some((1, u32::MAX)),
            _ => None,
        };
        Some(WatchedCall { number, only_if })
    };
    let traced = programs::CALLS.into_iter().filter(|_| blueprint.trace == Trace::Full);
    let traced = traced.map(|number| WatchedCall { number, only_if: None });
    rows().filter_map(watch).chain(traced).collect()
}

/// Even a machine has Coldroom's own empty directory, some symlinks, and covers in /proc.
fn can_deny(mount: &Mount) -> bool {
    let is_in_any = mount.target == std::path::Path::new("/coldroom")
        || mount.target.starts_with("/proc")
        || matches!(mount.kind, Kind::Link { .. });
    !mount.pins.is_empty() || mount.access == Access::Read && !is_in_any
}

/// Whether a call can give a name to a symlink or to a directory that had none or another.
pub(super) fn can_redirect(name: &str) -> bool {
    ["rename", "symlink", "link"].iter().any(|start| name.starts_with(start))
}

pub(super) fn find(number: i64) -> Option<(&'static str, Shape)> {
    rows().find(|row| row.0 == number).map(|&(_, name, shape)| (name, shape))
}

/// What a call would do at a path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Intent {
    Read,
    /// Write the file that is there.
    Write,
    /// Write the file that is there, or make it.
    Put,
    /// Make a name that is not there.
    Make,
    /// Change the mode, owner, times or attributes of what is there.
    Change,
    Remove,
    /// Rename what is there.
    Move,
    /// Rename something to this name.
    Replace,
}

/// The arguments that name a file.
#[derive(Clone, Copy)]
pub(super) enum Name {
    Path(usize),
    /// A folder's descriptor, and a path in the next argument.
    At(usize),
    Descriptor,
}

/// Whether a link at the end of the path is followed.
#[derive(Clone, Copy)]
pub(super) enum Follow {
    Yes,
    No,
    /// Unless this argument has AT_SYMLINK_NOFOLLOW.
    By(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    /// With the index of the flags.
    Open(Name, usize),
    /// Its flags are in memory.
    OpenHow,
    One(Intent, Name, Follow),
    Rename(Name, Name),
    Connect,
    Bind,
}

pub(super) struct Attempt {
    pub(super) intent: Intent,
    pub(super) start: i32,
    /// Where the path is in the caller's memory. With 0, the file is `start` itself.
    pub(super) address: u64,
    pub(super) follow: bool,
}

impl Shape {
    pub(super) fn attempts(self, args: &[u64; 6]) -> [Option<Attempt>; 2] {
        let attempt = |intent, name, follow| {
            let (start, address) = match name {
                Path(index) => (libc::AT_FDCWD, args[index]),
                At(index) => (args[index] as i32, args[index + 1]),
                Descriptor => (args[0] as i32, 0),
            };
            Some(Attempt { intent, start, address, follow })
        };
        match self {
            Open(name, index) => {
                let has = |bits: i32| args[index] as i32 & bits != 0;
                let is_exclusive = has(O_CREAT) && has(O_EXCL);
                let intent = match (has(O_CREAT), has(O_ACCMODE | O_TRUNC)) {
                    _ if has(O_PATH) => return [None, None],
                    _ if has(O_TMPFILE & !O_DIRECTORY) => Change,
                    (true, writes) if is_exclusive || !writes => Make,
                    (true, _) => Put,
                    (false, true) => Write,
                    (false, false) => Read,
                };
                [attempt(intent, name, !has(O_NOFOLLOW) && !is_exclusive), None]
            }
            One(intent, name, follow) => {
                let follow = match follow {
                    Yes => true,
                    No => false,
                    By(index) => args[index] as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
                };
                [attempt(intent, name, follow), None]
            }
            Rename(from, to) => [attempt(Move, from, false), attempt(Replace, to, false)],
            OpenHow | Connect | Bind => [None, None],
        }
    }
}

use Follow::{By, No, Yes};
use Intent::{Change, Make, Move, Put, Read, Remove, Replace, Write};
use Name::{At, Descriptor, Path};
use Shape::{Bind, Connect, One, Open, OpenHow, Rename};

type Row = (i64, &'static str, Shape);

fn rows() -> impl Iterator<Item = &'static Row> {
    CALLS.iter().chain(OLD_CALLS)
}

const CALLS: &[Row] = &[
    (libc::SYS_openat, "openat", Open(At(0), 2)),
    (libc::SYS_openat2, "openat2", OpenHow),
    (libc::SYS_mkdirat, "mkdirat", One(Make, At(0), No)),
    (libc::SYS_mknodat, "mknodat", One(Make, At(0), No)),
    (libc::SYS_symlinkat, "symlinkat", One(Make, At(1), No)),
    (libc::SYS_linkat, "linkat", One(Make, At(2), No)),
    (libc::SYS_unlinkat, "unlinkat", One(Remove, At(0), No)),
    (libc::SYS_renameat2, "renameat2", Rename(At(0), At(2))),
    (libc::SYS_truncate, "truncate", One(Write, Path(0), Yes)),
    (libc::SYS_fchmod, "fchmod", One(Change, Descriptor, Yes)),
    (libc::SYS_fchmodat, "fchmodat", One(Change, At(0), Yes)),
    (libc::SYS_fchown, "fchown", One(Change, Descriptor, Yes)),
    (libc::SYS_fchownat, "fchownat", One(Change, At(0), By(4))),
    (libc::SYS_utimensat, "utimensat", One(Change, At(0), By(3))),
    (libc::SYS_setxattr, "setxattr", One(Change, Path(0), Yes)),
    (libc::SYS_lsetxattr, "lsetxattr", One(Change, Path(0), No)),
    (libc::SYS_fsetxattr, "fsetxattr", One(Change, Descriptor, Yes)),
    (libc::SYS_removexattr, "removexattr", One(Change, Path(0), Yes)),
    (libc::SYS_lremovexattr, "lremovexattr", One(Change, Path(0), No)),
    (libc::SYS_fremovexattr, "fremovexattr", One(Change, Descriptor, Yes)),
    (libc::SYS_execve, "execve", One(Read, Path(0), Yes)),
    (libc::SYS_connect, "connect", Connect),
    (libc::SYS_bind, "bind", Bind),
    // The libc crate lacks these on some architectures. They have one number on all.
    (452, "fchmodat2", One(Change, At(0), By(3))),
    (463, "setxattrat", One(Change, At(0), By(2))),
    (466, "removexattrat", One(Change, At(0), By(2))),
];

#[cfg(target_arch = "x86_64")]
const OLD_CALLS: &[Row] = &[
    (libc::SYS_open, "open", Open(Path(0), 1)),
    (libc::SYS_creat, "creat", One(Put, Path(0), Yes)),
    (libc::SYS_mkdir, "mkdir", One(Make, Path(0), No)),
    (libc::SYS_mknod, "mknod", One(Make, Path(0), No)),
    (libc::SYS_symlink, "symlink", One(Make, Path(1), No)),
    (libc::SYS_link, "link", One(Make, Path(1), No)),
    (libc::SYS_unlink, "unlink", One(Remove, Path(0), No)),
    (libc::SYS_rmdir, "rmdir", One(Remove, Path(0), No)),
    (libc::SYS_rename, "rename", Rename(Path(0), Path(1))),
    (libc::SYS_renameat, "renameat", Rename(At(0), At(2))),
    (libc::SYS_chmod, "chmod", One(Change, Path(0), Yes)),
    (libc::SYS_chown, "chown", One(Change, Path(0), Yes)),
    (libc::SYS_lchown, "lchown", One(Change, Path(0), No)),
    (libc::SYS_utime, "utime", One(Change, Path(0), Yes)),
    (libc::SYS_utimes, "utimes", One(Change, Path(0), Yes)),
    (libc::SYS_futimesat, "futimesat", One(Change, At(0), Yes)),
];

#[cfg(target_arch = "aarch64")]
const OLD_CALLS: &[Row] = &[(38, "renameat", Rename(At(0), At(2)))];

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const OLD_CALLS: &[Row] = &[];
