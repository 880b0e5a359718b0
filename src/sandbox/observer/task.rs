//! Reads the memory and descriptors of a thread that waits in a system call.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, IoSliceMut};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use coldroom_jail::INIT_NAME;

/// No page is smaller, so a read within one such block is mapped wholly or not at all.
pub(super) const BLOCK: usize = 4096;

pub(super) struct Task {
    pub(super) id: u32,
    is_missed: Cell<bool>,
}

impl Task {
    pub(super) fn new(id: u32) -> Self {
        Self { id, is_missed: Cell::new(false) }
    }

    /// Notes that its call could not be judged.
    pub(super) fn give_up(&self) {
        self.is_missed.set(true);
    }

    pub(super) fn was_missed(&self) -> bool {
        self.is_missed.get()
    }

    /// Whether it still has init's name, which a command could also take.
    pub(super) fn is_init(&self) -> bool {
        std::fs::read(self.entry("comm"))
            .is_ok_and(|name| name.trim_ascii_end() == INIT_NAME.to_bytes())
    }

    /// The result of a look. Other failures than a refusal mean that the call itself will fail.
    pub(super) fn seen<T>(&self, look: Result<T, impl Into<io::Error>>) -> Option<T> {
        let look = look.map_err(Into::into);
        if look.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.give_up();
        }
        look.ok()
    }

    /// An entry of its folder in the host's /proc.
    pub(super) fn entry(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.id)
    }

    /// The path inside the sandbox of `cwd`, `exe` or `fd/N`. A pipe or a socket has none.
    pub(super) fn link(&self, name: &str) -> Option<PathBuf> {
        self.seen(std::fs::read_link(self.entry(name))).filter(|path| path.is_absolute())
    }

    pub(super) fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let len = into.len();
        let from = [RemoteIoVec { base: address as usize, len }];
        let pid = Pid::from_raw(self.id as i32);
        let count = self.seen(process_vm_readv(pid, &mut [IoSliceMut::new(into)], &from))?;
        (count == len).then_some(())
    }

    /// The C string at an address, if it is short enough for the kernel to take as a path.
    pub(super) fn path(&self, address: u64) -> Option<PathBuf> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            let next = address.checked_add(path.len() as u64)?;
            let piece = &mut [0; 256][..(BLOCK - next as usize % BLOCK).min(256)];
            self.read(next, piece)?;
            let end = memchr::memchr(0, piece);
            path.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Some(OsString::from_vec(path).into());
            }
        }
        None
    }
}

/// The entry in a task's folder for a descriptor, or for AT_FDCWD.
pub(super) fn entry_of(descriptor: i32) -> String {
    if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") }
}
