//! What the host's /proc tells of a process in the sandbox.

use std::fs::File;
use std::io::Read;

/// The kernel's PF_FORKNOEXEC.
const ONLY_FORKED: u64 = 0x40;

/// The fields of `stat`. See proc_pid_stat(5).
pub(super) struct Stat {
    pub(super) parent: u32,
    pub(super) group: u32,
    /// With its pid, this tells a process from all others.
    pub(super) started: u64,
    pub(super) image: Image,
    /// As wait(2) gives it, from the process's end until it is reaped.
    pub(super) status: Option<i32>,
}

/// Tells one program of a process from the next.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Image {
    pub(super) is_only_forked: bool,
    /// Of the code, the stack and the end of the variables. The last is 0 during an exec or an exit.
    addresses: [u64; 3],
}

impl Image {
    pub(super) fn has_replaced(self, earlier: Self) -> bool {
        earlier.is_only_forked && !self.is_only_forked || self != earlier && self.addresses[2] != 0
    }
}

impl Stat {
    pub(super) fn of(pid: u32) -> Option<Self> {
        let text = read(pid, "stat", 2 << 10)?;
        // The name is the process's own choice, and may hold brackets and spaces.
        let after_name = text.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let is_only_forked = field(9)? & ONLY_FORKED != 0;
        Some(Self {
            parent: field(4)? as u32,
            group: field(5)? as u32,
            started: field(22)?,
            image: Image { is_only_forked, addresses: [field(26)?, field(28)?, field(51)?] },
            status: field(52).filter(|_| fields[0] == "Z").map(|status| status as i32),
        })
    }
}

/// The process of a thread: as the host numbers it, and as the sandbox does.
pub(super) fn process_of(thread: u32) -> Option<(u32, u32)> {
    let text = read(thread, "status", 4 << 10)?;
    let line = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"NStgid:"))?;
    let mut pids = str::from_utf8(line).ok()?.split_whitespace().map(str::parse);
    Some((pids.next()?.ok()?, pids.next_back()?.ok()?))
}

/// The kernel gives each of these files in one read.
pub(super) fn read(pid: u32, name: &str, most: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; most];
    let length = File::open(format!("/proc/{pid}/{name}")).ok()?.read(&mut bytes).ok()?;
    bytes.truncate(length);
    Some(bytes)
}
