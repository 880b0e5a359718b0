//! A command of a container. Unlike a [`Job`](super::Job), it is driven by several threads: one
//! waits for it, while others type, resize and signal.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use coldroom_jail::{Channel, CommandLine, Event, Groups, Query, Request, Run};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::Signal;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;

use super::advice::explained_for_command;
use super::{Ended, ExecContext, Limit, PersistentSandbox};
use crate::Error;
use crate::error::Context;
use crate::policy::blueprint::Account;

/// For a subreaper to answer. A command inside can stop it.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long a killed command has to be gone.
const MOMENT: Duration = Duration::from_secs(2);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// The most that is passed on at once.
pub(crate) const CHUNK: usize = 32 << 10;
/// More than a pipe can hold. After the command's end, a process that it left may write for ever.
const LAST_CHUNKS: usize = 64;

pub(crate) struct Launch {
    pub(crate) command: Vec<String>,
    /// All of them.
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) folder: PathBuf,
    /// Unless it is uid 0.
    pub(crate) account: Option<Account>,
    pub(crate) terminal: Option<TerminalSize>,
    pub(crate) has_input: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct TerminalSize {
    pub(crate) rows: u16,
    pub(crate) columns: u16,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

pub(crate) enum NotStarted {
    /// The program could not be executed.
    Program(Errno),
    Other(Error),
}

impl From<Error> for NotStarted {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub(crate) struct Process {
    subreaper: Channel,
    pidfd: OwnedFd,
    context: ExecContext,
    /// What the cgroup's counters said at the start.
    counts: Vec<u64>,
    /// The master.
    terminal: Option<File>,
    input: Mutex<Option<Arc<File>>>,
    /// [`Self::wait`] takes them.
    outputs: Mutex<[Option<File>; 2]>,
    is_over: AtomicBool,
}

/// The two sides of the three streams.
struct Ends {
    theirs: [OwnedFd; 3],
    terminal: Option<File>,
    input: File,
    outputs: [Option<File>; 2],
}

impl Process {
    /// Returns once the program runs. `subreaper` leads to a new one of `sandbox`.
    pub(crate) fn start(
        sandbox: &PersistentSandbox,
        subreaper: Channel,
        launch: &Launch,
    ) -> Result<Self, NotStarted> {
        let context = ExecContext { env: Vec::new(), ..sandbox.context.clone() };
        let counts = context.counters.iter().map(|counter| counter.read()).collect();
        let ends = match launch.terminal {
            Some(size) => Ends::terminal(&subreaper, size).cannot("open a terminal")?,
            None => Ends::pipes().cannot("make a pipe")?,
        };
        if let (Some(account), Some(_)) = (&launch.account, &ends.terminal) {
            let give =
                |_: &OwnedFd| std::os::unix::fs::fchown(&ends.theirs[0], Some(account.uid), None);
            sandbox.inside()?.act(give)?.cannot("give the user the terminal")?;
        }
        let groups = launch.account.iter().flat_map(|account| account.groups.iter().copied());
        let run = Run {
            command_line: command_line(launch).cannot("pass on the command")?.0,
            streams: ends.theirs,
            has_terminal: ends.terminal.is_some(),
            user: launch.account.as_ref().map(Account::ids),
            groups: Groups::new(groups),
        };
        // If nobody is there to hear it, the channel says why.
        _ = subreaper
            .request(Request::Announce)
            .and_then(|()| subreaper.request(Request::Run(run)));
        set_socket_timeout(&subreaper, Timeout::Recv, Some(PATIENCE))
            .cannot("start the command")?;
        let pidfd = match subreaper.next_event(&mut [0; Event::ROOM]).cannot("start the command")? {
            Some(Event::Answer(pidfd)) => pidfd,
            Some(Event::NotExecuted(errno)) => return Err(NotStarted::Program(errno)),
            Some(Event::Failed(failure)) => {
                return Err(explained_for_command(failure, &launch.folder).into());
            }
            _ => return Err(Error::failed("the sandbox ended before the command started").into()),
        };
        Ok(Self {
            subreaper,
            pidfd,
            context,
            counts,
            terminal: ends.terminal,
            input: Mutex::new(launch.has_input.then(|| Arc::new(ends.input))),
            outputs: Mutex::new(ends.outputs),
            is_over: AtomicBool::new(false),
        })
    }

    /// On the host, until it has ended.
    pub(crate) fn pid(&self) -> Option<u32> {
        let about =
            fs::read_to_string(format!("/proc/self/fdinfo/{}", self.pidfd.as_raw_fd())).ok()?;
        about.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
    }

    /// To the command alone, and not to its children.
    pub(crate) fn signal(&self, signal: Signal) {
        _ = rustix::process::pidfd_send_signal(&self.pidfd, signal);
    }

    pub(crate) fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            _ = size.give_to(terminal);
        }
    }

    /// Fails once the input is closed or the command has ended.
    pub(crate) fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        let input = self.input.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let input = input.ok_or(io::ErrorKind::BrokenPipe)?;
        while !bytes.is_empty() {
            match (&*input).write(bytes) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if self.is_over.load(Ordering::Relaxed) => return Err(Errno::PIPE.into()),
                Err(_) => _ = poll(&mut [PollFd::new(&*input, PollFlags::OUT)], Some(&TICK)),
                Ok(count) => bytes = &bytes[count..],
            }
        }
        Ok(())
    }

    /// A terminal has no end of input, and so stays open.
    pub(crate) fn close_input(&self) {
        if self.terminal.is_none() {
            self.input.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
    }

    /// Gives `hear` all output, and returns when the command has ended. Call it once.
    pub(crate) fn wait(
        &self,
        timeout: Option<Duration>,
        hear: &mut dyn FnMut(Stream, &[u8]),
    ) -> Ended {
        let files =
            std::mem::take(&mut *self.outputs.lock().unwrap_or_else(PoisonError::into_inner));
        let room = [self.context.max_output.unwrap_or(u64::MAX); 2];
        let mut outputs = Outputs { files, room, chunk: vec![0; CHUNK], hear };
        let timeout = timeout.into_iter().chain(self.context.timeout).min();
        let mut deadline = timeout.and_then(|time| Instant::now().checked_add(time));
        let mut ended = Ended::killed();
        loop {
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                if ended.hit.contains(&Limit::Timeout) {
                    break;
                }
                ended.hit.push(Limit::Timeout);
                _ = self.subreaper.request(Request::Kill);
                self.signal(Signal::KILL);
                deadline = Some(Instant::now() + MOMENT);
            } else if outputs.carry(Some(&self.subreaper), left).has_event {
                match self.subreaper.next_event(&mut [0; Event::ROOM]) {
                    Ok(Some(Event::Stopped)) => continue,
                    Ok(Some(Event::Exited(exit))) => ended.record_exit(exit),
                    _ => {}
                }
                break;
            }
        }
        self.is_over.store(true, Ordering::Relaxed);
        self.close_input();
        for _ in 0..LAST_CHUNKS {
            if !outputs.carry(None, Some(Duration::ZERO)).had_output {
                break;
            }
        }
        ended.hit.extend(outputs.room.contains(&0).then_some(Limit::Output));
        _ = self
            .subreaper
            .request(Request::Drain(outputs.files.map(|file| file.map(OwnedFd::from))));
        let counts = self.context.counters.iter().zip(&self.counts);
        let reached = counts.filter(|(counter, before)| counter.read() > **before);
        ended.add_limits(reached.map(|(counter, _)| counter.controller));
        ended.hit.extend(self.context.is_root_full().then_some(Limit::RootSize));
        ended
    }
}

struct Outputs<'a> {
    files: [Option<File>; 2],
    /// How many more bytes of each are passed on.
    room: [u64; 2],
    chunk: Vec<u8>,
    hear: &'a mut dyn FnMut(Stream, &[u8]),
}

struct Carried {
    has_event: bool,
    had_output: bool,
}

impl Outputs<'_> {
    /// Waits for output or an event, and passes on a chunk of each stream that has one.
    fn carry(&mut self, events: Option<&Channel>, patience: Option<Duration>) -> Carried {
        let [stdout, stderr] = self.files.each_ref().map(|file| file.as_ref().map(AsFd::as_fd));
        let sources = [stdout, stderr, events.map(AsFd::as_fd)];
        let mut fds: Vec<PollFd> =
            sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        _ = poll(&mut fds, patience.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
        let ready = sources.map(|source| source.is_some() && ready.next() == Some(true));
        for (index, stream) in [Stream::Stdout, Stream::Stderr].into_iter().enumerate() {
            let Some(file) = self.files[index].as_mut().filter(|_| ready[index]) else { continue };
            match file.read(&mut self.chunk) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // A terminal ends with EIO.
                Ok(0) | Err(_) => self.files[index] = None,
                Ok(count) => {
                    let kept = self.room[index].min(count as u64);
                    self.room[index] -= kept;
                    if kept > 0 {
                        (self.hear)(stream, &self.chunk[..kept as usize]);
                    }
                }
            }
        }
        Carried { has_event: ready[2], had_output: ready[0] || ready[1] }
    }
}

impl Ends {
    fn pipes() -> io::Result<Self> {
        let pipe = || -> io::Result<(File, File)> {
            let (read, write) = io::pipe()?;
            let read = File::from(OwnedFd::from(read));
            // So that any user inside can open /dev/stdout.
            read.set_permissions(Permissions::from_mode(0o666))?;
            Ok((read, OwnedFd::from(write).into()))
        };
        let (stdin, input) = pipe()?;
        let (output, stdout) = pipe()?;
        let (errors, stderr) = pipe()?;
        // A process inside can open the other end of each, and take what a poll has promised.
        for own in [&input, &output, &errors] {
            rustix::io::ioctl_fionbio(own, true)?;
        }
        let theirs = [stdin, stdout, stderr].map(OwnedFd::from);
        Ok(Self { theirs, terminal: None, input, outputs: [Some(output), Some(errors)] })
    }

    fn terminal(subreaper: &Channel, size: TerminalSize) -> io::Result<Self> {
        let master = File::from(subreaper.ask(Query::Terminal, Some(PATIENCE))?);
        rustix::pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        size.give_to(&master)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        Ok(Self {
            theirs: [slave.try_clone()?, slave.try_clone()?, slave],
            input: master.try_clone()?,
            outputs: [Some(master.try_clone()?), None],
            terminal: Some(master),
        })
    }
}

impl TerminalSize {
    fn give_to(self, terminal: &File) -> rustix::io::Result<()> {
        let size = Winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(terminal, size)
    }
}

fn command_line(launch: &Launch) -> io::Result<CommandLine> {
    let pairs = launch.env.iter().map(|(name, value)| [name, OsStr::new("="), value]);
    let env: Vec<OsString> = pairs.map(|parts| parts.into_iter().collect()).collect();
    let env: Vec<&OsStr> = env.iter().map(OsString::as_os_str).collect();
    let args: Vec<&OsStr> = launch.command.iter().map(OsStr::new).collect();
    CommandLine::new(launch.folder.as_os_str(), &args, &env)
}
