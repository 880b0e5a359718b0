//! Finds started sandboxes and running agents by name, and talks to their supervisors.
//!
//! Each has a folder `sandboxes/NAME` in the store, which its supervisor keeps locked.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::net::sockopt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::freeze::Paused;
pub(crate) use super::protocol::Stopped;
use super::protocol::{self, Answer, FIRST_SOCKET, Request, SOCKET, Snapshotted};
use super::wait::TICK;
use super::{Exec, Finished};
use crate::audit::Time;
use crate::error::Context;
use crate::policy::{Blueprint, Policy, Role, Version};
use crate::sandbox::report::PublishedPort;
use crate::sandbox::{Channel, ExecContext, LateGrant};
pub(super) use crate::store::layout::sandbox::ABOUT;
use crate::store::{CandidateId, layout, lock_if_idle, names_in, remove_tree};
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// A supervisor that sends not even a heartbeat for this long is stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// That of Coldroom 0.1.0 is silent while it hashes a Tester's candidate.
const LONGEST_FIRST_STOP: Duration = Duration::from_secs(120);
const LONGEST_TURN: Duration = Duration::from_secs(2);

/// What `ps` shows of a sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct About {
    pub(crate) version: Version,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) workspace: String,
    /// Whether `workspace` is only a name.
    #[serde(default)]
    pub(crate) no_project: bool,
    pub(crate) candidate: Option<CandidateId>,
    /// Of the supervisor.
    pub(crate) pid: u32,
    pub(crate) started: Time,
    #[serde(default)]
    pub(crate) published: Vec<PublishedPort>,
    /// The CLI, if this is the sandbox of a `coldroom agent`.
    #[serde(default)]
    pub(crate) agent: Option<String>,
    /// The network that it has joined.
    #[serde(default)]
    pub(crate) network: Option<String>,
}

impl About {
    /// A sandbox that this process has just started.
    pub(super) fn new(name: &str, blueprint: &Blueprint, published: &[PublishedPort]) -> Self {
        Self {
            version: Version,
            name: name.to_owned(),
            role: blueprint.role,
            workspace: blueprint.workspace.display().to_string(),
            no_project: !blueprint.has_project,
            candidate: None,
            pid: std::process::id(),
            started: Time::now(),
            published: published.to_vec(),
            agent: None,
            network: blueprint.network.member.as_ref().map(|member| member.network.to_string()),
        }
    }
}

pub(super) fn folder_of(store: &Path, name: &str) -> Result<PathBuf> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
    {
        return Ok(layout::sandboxes(store).join(name));
    }
    Err(Error::invalid(format!("`{}` cannot name a sandbox", printable(name)))
        .with_help("use up to 64 letters, digits, `-`, `_` and `.`, with a letter or digit first"))
}

/// The running sandboxes, by name. It also removes the folders of supervisors that were killed.
pub(crate) fn list(store: &Path) -> Result<Vec<About>> {
    let all = layout::sandboxes(store);
    let mut running = Vec::new();
    let Ok(turn) = File::open(&all) else { return Ok(running) };
    // A new folder is locked only a moment after it is made, so removing one takes the turn.
    let has_turn = take_turn(&turn).cannot_at("lock", &all)?;
    for name in names_in(&all)? {
        let folder = all.join(name);
        if let Some(_lock) = lock_if_idle(&folder)? {
            if has_turn {
                remove_tree(&folder)?;
            }
        } else if let Ok(json) = fs::read(folder.join(ABOUT)) {
            running.extend(serde_json::from_slice::<About>(&json));
        }
    }
    Ok(running)
}

/// False if the holder of the lock seems to be stuck.
fn take_turn(turn: &File) -> io::Result<bool> {
    let started = Instant::now();
    while started.elapsed() < LONGEST_TURN {
        match turn.try_lock() {
            Err(fs::TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            Err(fs::TryLockError::Error(error)) => return Err(error),
            Ok(()) => return Ok(true),
        }
    }
    Ok(false)
}

/// A sandbox that some supervisor keeps up.
pub(crate) struct Named {
    name: String,
    folder: PathBuf,
}

/// While this lives, every process in the sandbox is stopped, and new commands wait.
pub(crate) struct PausedSandbox {
    pub(crate) workspace: PathBuf,
    /// Only the keys of a policy file.
    pub(crate) policy: Policy,
    connection: Connection,
}

impl Paused for PausedSandbox {
    fn settle(&mut self) -> Result<()> {
        self.connection.ask(&Request::Settle)
    }

    fn has_stayed_still(&self) -> Result<bool> {
        self.connection.ask(&Request::HasStayedStill)
    }
}

impl Named {
    pub(crate) fn new(store: &Path, name: &str) -> Result<Self> {
        Ok(Self { name: name.to_owned(), folder: folder_of(store, name)? })
    }

    pub(crate) fn exec(&self, exec: Exec) -> Result<Finished> {
        exec.run_as_user(&|exec| self.enter(exec))
    }

    fn enter(&self, exec: Exec) -> Result<Finished> {
        let wait = exec.wait();
        let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
        let connection = self.connect(SOCKET)?;
        connection.send(&Request::Exec { command: exec.words() }, Some(theirs.as_fd()))?;
        drop(theirs);
        let mut silence = Duration::ZERO;
        let context = loop {
            if let Some(answer) = connection.listen::<Answer<ExecContext>>(&mut silence)? {
                break answer?;
            }
            if let Some(finished) = wait.expired() {
                return Ok(finished);
            }
        };
        let finished = exec.run(&context, &ours)?;
        // If the sandbox was stopped meanwhile, it has counted the command as killed.
        _ = connection.send(&Request::Done { outcome: finished.outcome() }, None);
        Ok(finished)
    }

    pub(crate) fn allow(&self, policy: Policy) -> Result<LateGrant> {
        let mut network = Box::new(policy.into_late_grant()?);
        let ro = network.ro.drain(..).map(Into::into).collect();
        self.connect(SOCKET)?.ask(&Request::Allow { ro, network })
    }

    /// The directory of the run that records the sandbox.
    pub(crate) fn run(&self) -> Result<PathBuf> {
        self.connect(SOCKET)?.ask::<OsString>(&Request::Run).map(PathBuf::from)
    }

    pub(crate) fn pause(&self) -> Result<PausedSandbox> {
        let connection = self.connect(SOCKET)?;
        let (workspace, policy) = connection.ask::<(OsString, _)>(&Request::Pause)?;
        Ok(PausedSandbox { workspace: workspace.into(), policy, connection })
    }

    pub(crate) fn snapshot(&self) -> Result<Snapshotted> {
        self.connect(SOCKET)?.ask(&Request::Snapshot)
    }

    /// Like [`Self::snapshot`], but `gc` may remove the image once this sandbox has ended.
    pub(crate) fn temporary_snapshot(&self) -> Result<Snapshotted> {
        let connection = self.connect(SOCKET)?;
        let owner = std::path::absolute(&self.folder).cannot_at("find", &self.folder)?;
        connection.ask(&Request::SnapshotFor { owner: owner.into() })
    }

    /// Returns once nothing of the sandbox is left.
    pub(crate) fn stop(&self) -> Result<Stopped> {
        let connection;
        let stopped;
        if self.is_of_first_version() {
            connection = Connection { patience: LONGEST_FIRST_STOP, ..self.connect(FIRST_SOCKET)? };
            let answer: Answer<Stopped, String> = connection.exchange(&Request::Stop)?;
            stopped = answer.map_err(Error::failed)?;
        } else {
            connection = self.connect(SOCKET)?;
            stopped = connection.ask(&Request::Stop)?;
        }
        // The connection ends with the supervisor.
        _ = protocol::is_readable(&connection.channel, LONGEST_SILENCE);
        Ok(stopped)
    }

    /// After Ctrl-Z, the process that would answer is stopped too.
    fn is_suspended_agent(&self) -> bool {
        let json = fs::read(self.folder.join(ABOUT)).unwrap_or_default();
        let Ok(About { agent: Some(_), pid, .. }) = serde_json::from_slice(&json) else {
            return false;
        };
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line.starts_with("State:\tT"))
    }

    fn is_of_first_version(&self) -> bool {
        self.folder.join(FIRST_SOCKET).exists()
    }

    fn connect(&self, socket: &str) -> Result<Connection> {
        let name = &self.name;
        if self.is_suspended_agent() {
            return Err(Error::failed(format!("the agent {name} is suspended"))
                .with_help("resume it with `fg`, and run this in another terminal"));
        }
        match self.dial(socket) {
            Ok(channel) => {
                Ok(Connection { name: name.clone(), channel, patience: LONGEST_SILENCE })
            }
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                Err(stuck(name, None).caused_by(cause))
            }
            Err(_) if socket != FIRST_SOCKET && self.dial(FIRST_SOCKET).is_ok() => {
                Err(Error::unsupported(format!("the sandbox {name} was started by Coldroom 0.1.0"))
                    .with_help(format!("run `coldroom stop {name}`, and start it again")))
            }
            Err(cause) => {
                let detail = match cause.kind() {
                    io::ErrorKind::NotFound => String::new(),
                    _ => format!(": {cause}"),
                };
                let message = format!("no sandbox named {name} is running{detail}");
                Err(Error::new(ErrorKind::NotFound, message)
                    .caused_by(cause)
                    .with_help("`coldroom ps` lists those that are; an idle one stops by itself"))
            }
        }
    }

    fn dial(&self, name: &str) -> io::Result<Channel> {
        let folder = File::open(&self.folder)?;
        let socket = protocol::socket()?;
        // Connecting waits while the supervisor's queue is full.
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(LONGEST_SILENCE))?;
        rustix::net::connect(&socket, &protocol::address(&folder, name)?)?;
        Ok(Channel(socket))
    }
}

impl Stopped {
    /// Adds a warning of the caller's, for a person and to the report.
    pub(crate) fn warn(&mut self, warning: String) {
        if let Some(serde_json::Value::Array(warnings)) = self.report.get_mut("warnings") {
            warnings.push(warning.as_str().into());
        }
        self.warnings.push(warning);
    }
}

struct Connection {
    name: String,
    channel: Channel,
    /// The longest silence to put up with.
    patience: Duration,
}

impl Connection {
    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.exchange::<Answer<T>>(request)?
    }

    fn exchange<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.send(request, None)?;
        let mut silence = Duration::ZERO;
        loop {
            if let Some(answer) = self.listen(&mut silence)? {
                return Ok(answer);
            }
        }
    }

    fn send(&self, request: &Request, fd: Option<BorrowedFd>) -> Result<()> {
        protocol::send(&self.channel, request, fd).cannot(&self.action())
    }

    /// Waits a moment for the answer. Silence is counted in such moments, so that the time for which
    /// this process was suspended is not held against the supervisor.
    fn listen<T: DeserializeOwned>(&self, silence: &mut Duration) -> Result<Option<T>> {
        if protocol::is_readable(&self.channel, TICK).cannot(&self.action())? {
            *silence = Duration::ZERO;
            let answer = protocol::receive(&self.channel).cannot(&self.action())?;
            return Ok(answer.map(|(answer, _)| answer));
        }
        *silence += TICK;
        if *silence < self.patience {
            return Ok(None);
        }
        let supervisor = sockopt::socket_peercred(&self.channel).ok();
        Err(stuck(&self.name, supervisor.map(|peer| peer.pid.as_raw_pid())))
    }

    fn action(&self) -> String {
        format!("reach the sandbox {}", self.name)
    }
}

fn stuck(name: &str, supervisor: Option<i32>) -> Error {
    let pid = supervisor.map_or("PID".into(), |pid| pid.to_string());
    Error::failed(format!("the supervisor of the sandbox {name} does not answer")).with_help(
        format!("`kill -CONT {pid}` resumes it if it is suspended, and `kill -KILL {pid}` ends the sandbox"),
    )
}
