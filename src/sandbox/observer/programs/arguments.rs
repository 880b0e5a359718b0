//! Reads what a process is about to run, or has begun to.

use std::collections::HashMap;
use std::path::PathBuf;

use coldroom_jail::Call;
use rustix::fs::FileType;

use super::super::files::Inspector;
use super::super::task::{BLOCK, Task, entry_of};
use super::status;
use crate::audit::timeline::Program;
use crate::host_path::LastLink;

/// More than is recorded, so that a secret or a tool call's command is seen whole.
const MOST_BYTES: usize = 64 << 10;
/// The most blocks of memory that are read for them.
const MOST_BLOCKS: usize = 1024;

/// Gives nothing if there is no such file, as in most steps of a search of PATH, or if the caller's
/// memory cannot be read.
pub(super) fn asked_for(files: &Inspector, call: &Call) -> Option<Program> {
    let task = files.task;
    let (start, path, argv) = match (call.number, call.args) {
        (libc::SYS_execve, [path, argv, ..]) => (libc::AT_FDCWD, path, argv),
        (_, [start, path, argv, ..]) => (start as i32, path, argv),
    };
    let named = task.path(path)?;
    let path = match files.view.resolve(task, start, &named, LastLink::Follow) {
        Some(target) if target.found == Some(FileType::RegularFile) => target.path,
        Some(_) => return None,
        // Such as a file in memory.
        None if named.as_os_str().is_empty() => task.link(&entry_of(start))?,
        None => named,
    };
    let mut bytes = Vec::new();
    let is_whole =
        argv == 0 || Memory { task, blocks: HashMap::new() }.list(argv, &mut bytes).is_some();
    Some(program(task, Some(path), &bytes, is_whole))
}

/// For a script these are its interpreter's.
pub(super) fn running(pid: u32) -> Option<Program> {
    let task = Task::new(pid);
    let bytes = status::read(pid, "cmdline", MOST_BYTES).filter(|bytes| !bytes.is_empty())?;
    Some(program(&task, task.link("exe"), &bytes, bytes.len() < MOST_BYTES))
}

/// Each of `words` ends in a NUL.
fn program(task: &Task, path: Option<PathBuf>, words: &[u8], is_whole: bool) -> Program {
    let text = |path: Option<PathBuf>| path.unwrap_or_default().to_string_lossy().into_owned();
    Program {
        path: text(path),
        argv: String::from_utf8_lossy(words).split_terminator('\0').map(Into::into).collect(),
        cwd: text(task.link("cwd")),
        cut: !is_whole,
        ..Program::default()
    }
}

/// Arguments mostly lie together, so a few reads give them all.
struct Memory<'a> {
    task: &'a Task,
    blocks: HashMap<u64, Vec<u8>>,
}

impl Memory<'_> {
    /// From an address to the end of its block.
    fn at(&mut self, address: u64) -> Option<&[u8]> {
        let within = address % BLOCK as u64;
        let start = address - within;
        if !self.blocks.contains_key(&start) && self.blocks.len() < MOST_BLOCKS {
            self.blocks.insert(start, self.task.bytes(start, BLOCK)?);
        }
        Some(&self.blocks.get(&start)?[within as usize..])
    }

    /// Adds each string of a list of pointers to `words`, with its NUL. Gives nothing if it stops early.
    fn list(&mut self, mut list: u64, words: &mut Vec<u8>) -> Option<()> {
        loop {
            let mut pointer = [0; size_of::<u64>()];
            for byte in &mut pointer {
                *byte = self.at(list)?[0];
                list = list.checked_add(1)?;
            }
            match u64::from_ne_bytes(pointer) {
                0 => return Some(()),
                address => self.string(address, words)?,
            }
        }
    }

    fn string(&mut self, mut address: u64, words: &mut Vec<u8>) -> Option<()> {
        while words.len() < MOST_BYTES {
            let piece = self.at(address)?;
            if let Some(end) = memchr::memchr(0, piece) {
                words.extend(&piece[..=end]);
                return Some(());
            }
            words.extend(piece);
            address = address.checked_add(piece.len() as u64)?;
        }
        None
    }
}
