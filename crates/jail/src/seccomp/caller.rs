//! Copies an errand out of the thread that waits for it.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Resource, Rlimit};

use super::acl::{self, Subject};
use super::listener::Call;
use super::rules::number;
use crate::errand::{Action, DECLINED};

/// The lines of /proc/PID/status that decide what a thread may do to a file.
const CREDENTIALS: [&str; 4] = ["Uid:", "Gid:", "Groups:", "CapEff:"];
/// The bytes of `struct open_how` that are known here, and the most that the kernel takes.
const HOW_SIZE: usize = 24;
const LARGEST_HOW: usize = 4096;

pub(super) struct Caller<'a>(&'a Call);

/// An errand that owns its path.
pub(super) struct Copied {
    pub(super) start: OwnedFd,
    pub(super) path: CString,
    pub(super) action: Action,
}

impl<'a> Caller<'a> {
    pub(super) fn of(call: &'a Call) -> Self {
        Self(call)
    }

    /// Marks a process that takes on Landlock rules of its own, which an errand would get around.
    /// The mark is a limit that Linux no longer uses: children inherit it, and none can raise it.
    pub(super) fn mark_as_restricted(&self) -> Result<()> {
        let thread = Pid::from_raw(self.0.thread as i32).ok_or(Errno::SRCH)?;
        let none = Rlimit { current: Some(0), maximum: Some(0) };
        rustix::process::prlimit(Some(thread), Resource::Locks, none).map(drop)
    }

    fn is_restricted(&self) -> Result<bool> {
        let limits = read_proc(self.0.thread, "limits")?;
        Ok(field(&limits, "Max file locks")?.split_whitespace().nth(1) == Some("0"))
    }

    /// Declines if `init` has other rights than the caller, as it may under a writable root.
    /// Otherwise returns the caller's /proc/PID/status.
    pub(super) fn status_if_like(&self, init: Pid) -> Result<String> {
        let status = read_proc(self.0.thread, "status")?;
        let of_init = read_proc(init.as_raw_pid() as u32, "status")?;
        // `su` and `sudo` give uid 0 other groups, which it has the capability to leave again.
        let is_capable = field(&status, "CapEff:")?.contains(|digit| digit != '0');
        for name in CREDENTIALS.into_iter().filter(|name| !(is_capable && *name == "Groups:")) {
            if field(&status, name)? != field(&of_init, name)? {
                return Err(DECLINED);
            }
        }
        Ok(status)
    }

    pub(super) fn copy_errand(&self, init: Pid) -> Result<Copied> {
        let status = self.status_if_like(init)?;
        if self.0.number != number::SYS_openat2 {
            return self.copy_chmod();
        }
        let umask = u32::from_str_radix(field(&status, "Umask:")?, 8).or(Err(DECLINED))?;
        self.open(Mode::from_bits_retain(umask))
    }

    /// The mode that chmod(2) would give `file` for a caller with no capability.
    pub(super) fn mode_as_owner(&self, file: &OwnedFd, mode: Mode) -> Result<Mode> {
        let status = read_proc(self.0.thread, "status")?;
        let found = rustix::fs::fstat(file)?;
        // The last id of each line is the one for files.
        let id = |name| field(&status, name).map(|ids| ids.split_whitespace().next_back());
        if id("Uid:")? != Some(&found.st_uid.to_string()) {
            return Err(Errno::PERM);
        }
        let mut groups = field(&status, "Groups:")?.split_whitespace().chain(id("Gid:")?);
        let is_member = groups.any(|group| group.parse() == Ok(found.st_gid));
        Ok(if is_member { mode } else { mode - Mode::SGID })
    }

    /// Whatever the caller's rights are.
    pub(super) fn copy_chmod(&self) -> Result<Copied> {
        let [first, second, third, fourth, ..] = self.0.args;
        match self.0.number {
            #[cfg(target_arch = "x86_64")]
            number::SYS_chmod => self.chmod(libc::AT_FDCWD, self.path(first)?, second, 0),
            number::SYS_fchmod if (first as i32) < 0 => Err(Errno::BADF),
            number::SYS_fchmod => self.chmod(first as i32, c".".into(), second, 0),
            number::SYS_fchmodat => self.chmod(first as i32, self.path(second)?, third, 0),
            number::SYS_fchmodat2 => {
                self.chmod(first as i32, self.path(second)?, third, fourth as i32)
            }
            _ => Err(DECLINED),
        }
    }

    fn open(&self, umask: Mode) -> Result<Copied> {
        if self.is_restricted()? {
            return Err(DECLINED);
        }
        let [start, path, how, size, ..] = self.0.args;
        let [flags, mode, resolve] = self.how(how, size as usize)?;
        let flags = OFlags::from_bits_retain(flags.try_into().or(Err(Errno::INVAL))?);
        let mode = Mode::from_bits_retain(mode.try_into().or(Err(Errno::INVAL))?);
        let resolve = ResolveFlags::from_bits_retain(resolve);
        let path = self.path(path)?;
        let start = self.start(start as i32, &path, resolve)?;
        Ok(Copied { start, path, action: Action::Open { flags, mode, resolve, umask } })
    }

    fn chmod(&self, mut start: i32, mut path: CString, mode: u64, at: i32) -> Result<Copied> {
        if at & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let mut flags = OFlags::empty();
        if at & libc::AT_SYMLINK_NOFOLLOW != 0 {
            flags = OFlags::NOFOLLOW;
        } else if let Some(fd) = own_descriptor(&path) {
            start = fd;
            path = c".".into();
        }
        if path.is_empty() && at & libc::AT_EMPTY_PATH != 0 {
            path = c".".into();
        }
        let start = self.start(start, &path, ResolveFlags::empty())?;
        let mode = Mode::from_bits_truncate(mode as u32);
        Ok(Copied { start, path, action: Action::ChmodDirectory { flags, mode } })
    }

    /// The errand for the source of a rename. Declines unless that is a directory.
    pub(super) fn moved_directory(&self) -> Result<Copied> {
        let (fd, address) = match (self.0.number, self.0.args) {
            #[cfg(target_arch = "x86_64")]
            (number::SYS_rename, [path, ..]) => (libc::AT_FDCWD, path),
            (_, [fd, path, ..]) => (fd as i32, path),
        };
        let path = self.path(address)?;
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        let (above, name) = path.parent().zip(path.file_name()).ok_or(DECLINED)?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        // Neither way leads out of the jail's mounts, whatever symlinks are on the path.
        let (entry, resolve) = match fd {
            _ if path.is_absolute() => ("root".into(), ResolveFlags::IN_ROOT),
            libc::AT_FDCWD => ("cwd".into(), ResolveFlags::NO_XDEV),
            _ => (format!("fd/{fd}"), ResolveFlags::NO_XDEV),
        };
        let from =
            rustix::fs::open(format!("/proc/{}/{entry}", self.0.thread), flags, Mode::empty())?;
        let resolve = resolve | ResolveFlags::NO_MAGICLINKS;
        let above = Path::new(".").join(above);
        let start = rustix::fs::openat2(from, above, flags, Mode::empty(), resolve)?;
        let found = rustix::fs::statat(&start, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if !FileType::from_raw_mode(found.st_mode).is_dir() {
            return Err(DECLINED);
        }
        let path = CString::new(name.as_bytes()).or(Err(DECLINED))?;
        Ok(Copied { start, path, action: Action::MakeMovable })
    }

    /// Declines a call on any other attribute than an ACL.
    pub(super) fn acl_name(&self) -> Result<&'static CStr> {
        let bytes = self.memory(self.0.args[1], 32)?;
        let is_named = |name: &&CStr| bytes.starts_with(name.to_bytes_with_nul());
        acl::NAMES.into_iter().find(is_named).ok_or(DECLINED)
    }

    /// The errand that finds the file of a call on an attribute. A descriptor's file is `start`.
    pub(super) fn copy_subject(&self, subject: Subject) -> Result<Copied> {
        let first = self.0.args[0];
        let (fd, path, flags) = match subject {
            Subject::Descriptor if (first as i32) < 0 => return Err(Errno::BADF),
            Subject::Descriptor => (first as i32, CString::default(), OFlags::empty()),
            Subject::Path => (libc::AT_FDCWD, self.path(first)?, OFlags::empty()),
            Subject::Link => (libc::AT_FDCWD, self.path(first)?, OFlags::NOFOLLOW),
        };
        let (fd, path) = from_own_descriptor(&path).unwrap_or((fd, path));
        let start = self.start(fd, &path, ResolveFlags::empty())?;
        Ok(Copied { start, path, action: Action::Find { flags } })
    }

    pub(super) fn open_memory_for_writing(&self) -> Result<File> {
        File::options().write(true).open(format!("/proc/{}/mem", self.0.thread)).or(Err(DECLINED))
    }

    /// A handle to what the caller's descriptor or working directory is, on the jail's own mount.
    fn start(&self, fd: i32, path: &CStr, resolve: ResolveFlags) -> Result<OwnedFd> {
        // Init would follow the path from its own root.
        let root = fs::read_link(format!("/proc/{}/root", self.0.thread)).or(Err(DECLINED))?;
        if root != Path::new("/") && !matches!(path.to_bytes(), b"" | b".") {
            return Err(DECLINED);
        }
        let is_unused =
            path.to_bytes().starts_with(b"/") && !resolve.contains(ResolveFlags::IN_ROOT);
        let entry =
            if is_unused || fd == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{fd}") };
        let entry = format!("/proc/{}/{entry}", self.0.thread);
        rustix::fs::open(entry, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { DECLINED })
    }

    /// The three numbers of a `struct open_how`, with the errors of openat2(2).
    fn how(&self, address: u64, size: usize) -> Result<[u64; 3]> {
        if size < HOW_SIZE {
            return Err(Errno::INVAL);
        }
        if size > LARGEST_HOW {
            return Err(Errno::TOOBIG);
        }
        let bytes = self.memory(address, size)?;
        if bytes.len() < size {
            return Err(Errno::FAULT);
        }
        if bytes[HOW_SIZE..].iter().any(|&byte| byte != 0) {
            return Err(Errno::TOOBIG);
        }
        let (numbers, _) = bytes.as_chunks();
        Ok([numbers[0], numbers[1], numbers[2]].map(u64::from_ne_bytes))
    }

    fn path(&self, address: u64) -> Result<CString> {
        let most = libc::PATH_MAX as usize;
        let bytes = self.memory(address, most)?;
        let unended = if bytes.len() == most { Errno::NAMETOOLONG } else { Errno::FAULT };
        CStr::from_bytes_until_nul(&bytes).map(CString::from).or(Err(unended))
    }

    /// Up to `length` bytes: fewer where the mapping ends.
    pub(super) fn memory(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = match File::open(format!("/proc/{}/mem", self.0.thread)) {
            Ok(memory) => memory.read_at(&mut bytes, address).or(Err(Errno::FAULT))?,
            // That file belongs to the thread's user, who may be one of the caller's subuids.
            Err(_) => {
                let thread = nix::unistd::Pid::from_raw(self.0.thread as i32);
                let from = [RemoteIoVec { base: address as usize, len: length }];
                process_vm_readv(thread, &mut [IoSliceMut::new(&mut bytes)], &from)
                    .or(Err(DECLINED))?
            }
        };
        bytes.truncate(count);
        Ok(bytes)
    }
}

/// The N of `/proc/self/fd/N`, through which libc changes a mode without following a symlink.
fn own_descriptor(path: &CStr) -> Option<i32> {
    let number = path.to_str().ok()?.strip_prefix("/proc/self/fd/")?;
    number.parse().ok().filter(|&fd| fd >= 0)
}

fn read_proc(thread: u32, name: &str) -> Result<String> {
    let bytes = fs::read(format!("/proc/{thread}/{name}")).or(Err(DECLINED))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn field<'a>(text: &'a str, name: &str) -> Result<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim).ok_or(DECLINED)
}

/// Splits `/proc/self/fd/N/PATH`, which is how tar names a file to a call that takes no directory.
fn from_own_descriptor(path: &CStr) -> Option<(i32, CString)> {
    let rest = path.to_bytes().strip_prefix(b"/proc/self/fd/")?;
    let slash = rest.iter().position(|&byte| byte == b'/')?;
    let fd = str::from_utf8(&rest[..slash]).ok()?.parse().ok()?;
    Some((fd, CString::new([b".", &rest[slash..]].concat()).ok()?))
}
