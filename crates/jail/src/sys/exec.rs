//! Carries a command line to init, which cannot allocate, and executes it there.

use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::MemfdFlags;
use rustix::io::{Errno, Result};
use rustix::mm::{MapFlags, ProtFlags};

use super::errno::check;
use super::process::{Child, InChild, share_memory};

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// A directory, arguments and variables in a memory file. Two counts come first, then room for a
/// pointer to each argument and variable, then the strings, each ended by NUL.
pub struct CommandLine(pub OwnedFd);

/// Why no command was started.
pub(crate) enum SpawnError {
    Prepare(Errno),
    Execute(Errno),
}

const WORD: usize = size_of::<usize>();

impl CommandLine {
    /// Each of `env` is `NAME=VALUE`. This allocates.
    pub fn new(directory: &OsStr, args: &[&OsStr], env: &[&OsStr]) -> io::Result<Self> {
        let mut bytes = [args.len(), env.len()].map(usize::to_ne_bytes).concat();
        bytes.resize(table_size(args.len(), env.len()), 0);
        for string in [directory].iter().chain(args).chain(env) {
            if string.as_bytes().contains(&0) {
                return Err(io::Error::other("an argument or a variable holds a NUL byte"));
            }
            bytes.extend([string.as_bytes(), b"\0"].concat());
        }
        let mut file = File::from(rustix::fs::memfd_create(c"command", MemfdFlags::CLOEXEC)?);
        file.write_all(&bytes)?;
        Ok(Self(file.into()))
    }
}

/// The two counts, and two lists of pointers that each end in a null one.
fn table_size(args: usize, env: usize) -> usize {
    args.saturating_add(env).saturating_add(4).saturating_mul(WORD)
}

/// Starts the command in `line`, found by its own PATH. `prepare` runs first in the new process,
/// and is given the directory. If it or the execution fails, the process ends.
pub(crate) fn spawn(
    line: BorrowedFd,
    prepare: &dyn Fn(&CStr) -> Result<()>,
    _: &InChild,
) -> std::result::Result<Child, SpawnError> {
    let size = rustix::fs::fstat(line).map_err(SpawnError::Prepare)?.st_size as usize;
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a fresh private mapping, aligned to a page, of a file that its maker no longer
    // changes. It is never unmapped: the caller starts one command in its life.
    let bytes = unsafe {
        let start =
            rustix::mm::mmap(std::ptr::null_mut(), size, rights, MapFlags::PRIVATE, line, 0);
        std::slice::from_raw_parts_mut(start.map_err(SpawnError::Prepare)?.cast::<u8>(), size)
    };
    let (directory, args, env) = link(bytes).ok_or(SpawnError::Prepare(Errno::INVAL))?;
    let mut failure = None;
    let child = share_memory(libc::SIGCHLD, &mut || {
        failure = prepare(directory).err().map(SpawnError::Prepare).or_else(|| {
            // SAFETY: `link` made both lists of valid strings and ended each with a null pointer,
            // and `args` has a first string. The caller has one thread, and reads no variable.
            let result = unsafe {
                environ = env.as_ptr().cast();
                libc::execvp(*args.as_ptr().cast(), args.as_ptr().cast())
            };
            check(result).err().map(SpawnError::Execute)
        });
    });
    failure.map_or(child.map_err(SpawnError::Prepare), Err)
}

type Pointers = [[u8; WORD]];

/// Fills in the pointers, and returns the directory and the two lists.
fn link(bytes: &mut [u8]) -> Option<(&CStr, &Pointers, &Pointers)> {
    let &[args, env] = bytes.as_chunks::<WORD>().0.first_chunk()?;
    let args = usize::from_ne_bytes(args);
    let env = usize::from_ne_bytes(env);
    let (table, strings) =
        bytes.split_at_mut_checked(table_size(args, env)).filter(|_| args > 0)?;
    let mut strings = strings.split_inclusive(|&byte| byte == 0).map(CStr::from_bytes_with_nul);
    let directory = strings.next()?.ok()?;
    let (args, env) = table.as_chunks_mut().0[2..].split_at_mut(args + 1);
    for list in [&mut *args, &mut *env] {
        let (last, pointers) = list.split_last_mut()?;
        *last = [0; WORD];
        for pointer in pointers {
            *pointer = strings.next()?.ok()?.as_ptr().expose_provenance().to_ne_bytes();
        }
    }
    Some((directory, args, env))
}
