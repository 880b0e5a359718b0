//! Stops every process of a sandbox, and proves that none of them ran.
//!
//! One SIGSTOP is not enough: it takes effect later, and a process that is still running can undo it
//! with SIGCONT. So the signal is repeated until the sandbox's /proc shows that nothing moves.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use coldroom_jail::{Channel, Query};
use rustix::io::Errno;
use rustix::process::Signal;

use crate::error::Context;
use crate::{Error, Result};

/// How long init has to answer, and the processes to stop.
const PATIENCE: Duration = Duration::from_secs(20);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);
const INIT: u32 = 1;

/// A sandbox whose processes are stopped until [`Self::end`].
pub(crate) struct Pause {
    /// The sandbox's own /proc.
    proc: OwnedFd,
    /// The threads that were stopped already.
    suspended: Threads,
}

/// Every live thread but init, by the ids of its process and itself.
#[derive(Debug, PartialEq)]
pub(crate) struct Threads(BTreeMap<(u32, u32), Thread>);

#[derive(Debug, PartialEq)]
struct Thread {
    state: State,
    /// How often it has left the processor. It cannot run and stop again without adding to this.
    switches: u64,
}

#[derive(Debug, PartialEq)]
enum State {
    Stopped,
    /// It waits for its debugger, or for the child of its `vfork`, and so cannot take the signal.
    Blocked,
    Active,
}

impl Pause {
    /// Stops nothing yet: [`Self::settle`] does.
    pub(super) fn begin(init: &Channel) -> Result<Self> {
        let proc = signal_everyone(init, None).cannot("pause the sandbox")?;
        let mut suspended = Threads::read(&proc).cannot("list the sandbox's processes")?;
        suspended.0.retain(|_, thread| thread.state == State::Stopped);
        Ok(Self { proc, suspended })
    }

    /// Returns once nothing runs, with what [`Self::threads`] gives for as long as that lasts.
    pub(super) fn settle(&mut self, init: &Channel) -> Result<Threads> {
        let started = Instant::now();
        let mut earlier = None;
        while started.elapsed() < PATIENCE {
            signal_everyone(init, Some(Signal::STOP)).cannot("pause the sandbox")?;
            let threads = self.threads()?;
            let is_still = threads.0.values().all(|thread| thread.state != State::Active);
            // A look takes time. Only two that agree show that all were stopped at one moment.
            if is_still && earlier.as_ref() == Some(&threads) {
                self.suspended.0.retain(|id, thread| threads.0.get(id) == Some(thread));
                return Ok(threads);
            }
            earlier = Some(threads);
            std::thread::sleep(BETWEEN_LOOKS);
        }
        Err(Error::failed("cannot pause the sandbox: a process in it does not stop")
            .with_help("end what keeps sending SIGCONT there, or waits for a stuck file system"))
    }

    pub(crate) fn threads(&self) -> Result<Threads> {
        Threads::read(&self.proc).cannot("list the sandbox's processes")
    }

    /// The `maps` file of each process of `threads`, by way of a thread that lives.
    pub(crate) fn memory_maps(&self, threads: &Threads) -> Vec<PathBuf> {
        let processes: BTreeMap<u32, u32> = threads.0.keys().copied().collect();
        let proc = path_of(&self.proc);
        processes.iter().map(|(pid, tid)| proc.join(format!("{pid}/task/{tid}/maps"))).collect()
    }

    /// Lets every process go on, but those that somebody else had stopped.
    pub(super) fn end(self, init: &Channel) -> Result<()> {
        let suspended: BTreeSet<u32> = self.suspended.0.keys().map(|(pid, _)| *pid).collect();
        if suspended.is_empty() {
            return signal_everyone(init, Some(Signal::CONT))
                .map(drop)
                .cannot("resume the sandbox");
        }
        let proc = path_of(&self.proc);
        let all = numbers_in(&proc).cannot("resume the sandbox")?;
        // The youngest first, so that a shell does not wake to find its job stopped.
        for pid in all.iter().rev().filter(|pid| !suspended.contains(pid)) {
            let sent = File::open(proc.join(pid.to_string()))
                .and_then(|process| Ok(rustix::process::pidfd_send_signal(process, Signal::CONT)?));
            unless_gone(sent).cannot("resume the sandbox")?;
        }
        Ok(())
    }
}

impl Threads {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn read(proc: &OwnedFd) -> io::Result<Self> {
        let proc = path_of(proc);
        let mut threads = BTreeMap::new();
        for pid in numbers_in(&proc)?.into_iter().filter(|&pid| pid != INIT) {
            let tasks = proc.join(format!("{pid}/task"));
            for tid in unless_gone(numbers_in(&tasks))?.unwrap_or_default() {
                if let Some(Some(thread)) = unless_gone(Thread::read(&tasks.join(tid.to_string())))?
                {
                    threads.insert((pid, tid), thread);
                }
            }
        }
        Ok(Self(threads))
    }
}

impl Thread {
    /// `None` for one that has ended.
    fn read(task: &Path) -> io::Result<Option<Self>> {
        let status = fs::read(task.join("status"))?;
        let status = String::from_utf8_lossy(&status);
        let field = |name: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(name));
            value.map(str::trim).ok_or_else(|| io::Error::other(format!("/proc has no {name}")))
        };
        let count = |name| field(name)?.parse::<u64>().map_err(io::Error::other);
        let state = match field("State:")?.chars().next() {
            Some('Z' | 'X') => return Ok(None),
            Some('T') => State::Stopped,
            Some('t') => State::Blocked,
            Some('D') if !fs::read(task.join("children"))?.is_empty() => State::Blocked,
            _ => State::Active,
        };
        let switches = count("voluntary_ctxt_switches:")? + count("nonvoluntary_ctxt_switches:")?;
        Ok(Some(Self { state, switches }))
    }
}

/// Has init send `signal` to every other process, and gives the sandbox's /proc.
fn signal_everyone(init: &Channel, signal: Option<Signal>) -> io::Result<OwnedFd> {
    match init.ask(Query::Proc { signal_all: signal.map(Signal::as_raw) }, Some(PATIENCE)) {
        Ok(proc) if rustix::fs::fstatfs(&proc)?.f_type == rustix::fs::PROC_SUPER_MAGIC => Ok(proc),
        Ok(_) | Err(Errno::NOENT) => Err(io::Error::other("it has no /proc")),
        Err(Errno::PIPE) => Err(io::Error::other("it has ended")),
        Err(Errno::AGAIN) => Err(io::Error::other("its init does not answer")),
        Err(errno) => Err(errno.into()),
    }
}

fn path_of(folder: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

fn numbers_in(folder: &Path) -> io::Result<BTreeSet<u32>> {
    let mut numbers = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        numbers.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(numbers)
}

/// A process may end at any moment.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        result => result.map(Some),
    }
}
