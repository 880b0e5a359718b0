//! Wipes the secrets from the memory that a sandbox's init has inherited.
//!
//! Init is a fork of Coldroom, whose heap holds copies of the environment and of earlier requests,
//! freed or not. No command may read init's memory, so this is a second line of defence.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Secrets;
use super::spelling::spellings;
use crate::Result;
use crate::error::Context;

/// An allocator overwrites the start of what is freed, so pieces are looked for, of this length.
const PIECE: usize = 8;
/// How much is read at once.
const STEP: usize = 64 << 10;

/// As numbers, which compare faster than bytes.
type Pieces = BTreeSet<u64>;

pub(crate) struct Inherited<'a> {
    secrets: &'a Secrets,
    memory: Option<io::Result<Memory>>,
}

struct Memory {
    file: File,
    /// What is private, writable and no file's: the heaps and the stacks.
    ranges: Vec<Range<u64>>,
}

impl<'a> Inherited<'a> {
    pub(crate) fn new(secrets: &'a Secrets) -> Self {
        Self { secrets, memory: None }
    }

    /// This must come before init makes itself undumpable.
    pub(crate) fn open(&mut self, init: i32) {
        if !self.secrets.is_empty() {
            self.memory = Some(Memory::of(init));
        }
    }

    /// This must come before the first command, and once init has built the sandbox: a path that it
    /// needs for that could by chance hold a piece of a secret.
    pub(crate) fn wipe(self) -> Result<()> {
        let Some(memory) = self.memory else { return Ok(()) };
        let mut values = self.secrets.known_values();
        values.extend(self.secrets.iter().flat_map(|secret| (secret.companions)()));
        let pieces = pieces_of(&values);
        let wiped = memory.and_then(|memory| memory.wipe(&pieces));
        wiped.cannot("wipe the secrets from the memory of the sandbox's init").map_err(|error| {
            error.with_help("that takes /proc/PID/mem, which kernel.yama.ptrace_scope = 3 forbids")
        })
    }
}

impl Memory {
    fn of(pid: i32) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{pid}/mem"))?;
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        let ranges = String::from_utf8_lossy(&maps).lines().filter_map(anonymous_range).collect();
        Ok(Self { file, ranges })
    }

    fn wipe(&self, pieces: &Pieces) -> io::Result<()> {
        // Steps overlap, so that each piece lies whole in one of them.
        let mut buffer = vec![0; STEP + PIECE - 1];
        for range in &self.ranges {
            let mut found = Vec::new();
            for start in range.clone().step_by(STEP) {
                let length = (range.end - start).min(buffer.len() as u64) as usize;
                let bytes = &mut buffer[..length];
                self.file.read_exact_at(bytes, start)?;
                found.extend(find(bytes, pieces).into_iter().map(|at| start + at as u64));
            }
            found.into_iter().try_for_each(|at| self.file.write_all_at(&[0; PIECE], at))?;
        }
        Ok(())
    }
}

/// Reads a line of proc_pid_maps(5).
fn anonymous_range(line: &str) -> Option<Range<u64>> {
    let [range, "rw-p", _, _, "0", ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let (start, end) = range.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

fn pieces_of(values: &[String]) -> Pieces {
    let mut pieces = Pieces::new();
    for spelling in values.iter().flat_map(|value| spellings(value)) {
        pieces.extend(spelling.text.as_bytes().array_windows().map(|it| u64::from_ne_bytes(*it)));
    }
    pieces
}

/// Where each piece starts.
fn find(bytes: &[u8], pieces: &Pieces) -> Vec<usize> {
    let mut found = Vec::new();
    let mut at = 0;
    while let Some(window) = bytes[at..].first_chunk::<PIECE>() {
        // A piece is printable, and most memory is not.
        match window.iter().rposition(|byte| !matches!(byte, b' '..=b'~')) {
            Some(last) => at += last + 1,
            None => {
                found.extend(pieces.contains(&u64::from_ne_bytes(*window)).then_some(at));
                at += 1;
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tail_of_a_freed_value_is_found_and_other_text_is_not() {
        let pieces = pieces_of(&["made-up-0123456789".into()]);
        assert_eq!(find(b"\0\0\x7f123456789\0made-up text", &pieces), [3, 4]);
    }
}
