//! The small process that keeps one named sandbox up. No stream of any command passes through it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::SocketFlags;

use super::freeze::Paused;
use super::named::{self, ABOUT, About, Stopped};
use super::protocol::{self, Answer, HEARTBEAT, Request, SOCKET};
use super::{PausedSession, Session};
use crate::audit::Time;
use crate::error::Context;
use crate::policy::Version;
use crate::sandbox::{Channel, Report, Signals};
use crate::store::{Store, remove_tree};
use crate::{Error, Result};

/// How long the clients of a sandbox that has ended by itself have to read its limits' counters.
const LINGER: Duration = Duration::from_secs(2);

/// A name that is taken for as long as this lives.
pub(crate) struct NameLock {
    name: String,
    path: PathBuf,
    folder: File,
}

impl NameLock {
    pub(crate) fn new(store: &Store, name: &str) -> Result<Self> {
        let path = named::folder_of(store.path(), name)?;
        let all = crate::store::layout::sandboxes(store.path());
        fs::create_dir_all(&all).cannot_at("make", &all)?;
        if path.exists() {
            named::list(store.path())?;
        }
        let claimed = File::open(&all).and_then(|turn| {
            turn.lock_shared()?;
            fs::create_dir(&path)?;
            let folder = File::open(&path)?;
            folder.lock().map(|()| folder)
        });
        match claimed {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Err(Error::refused(format!("a sandbox named {name} is running"))
                    .with_help(format!("choose another name, or run `coldroom stop {name}`")))
            }
            claimed => {
                Ok(Self { folder: claimed.cannot_at("make", &path)?, name: name.into(), path })
            }
        }
    }
}

impl Drop for NameLock {
    fn drop(&mut self) {
        // What is left here is swept up by the next `ps` or `gc`.
        _ = remove_tree(&self.path);
    }
}

pub(crate) struct Supervisor {
    session: Session,
    name_lock: NameLock,
    listener: OwnedFd,
}

struct Client<'a> {
    channel: Channel,
    /// A command and its keeper's channel, until no pause is under way.
    held: Option<(Vec<String>, OwnedFd)>,
    ticket: Option<usize>,
    paused: Option<PausedSession<'a>>,
}

/// What ends a sandbox besides `stop`.
pub(crate) struct Lifetime {
    pub(crate) idle: Duration,
    /// A pidfd.
    pub(crate) caller: Option<OwnedFd>,
    pub(crate) signals: Signals,
}

impl Supervisor {
    /// When this returns, the sandbox can be reached by its name.
    pub(crate) fn new(session: Session, name_lock: NameLock) -> Result<Self> {
        let about = About {
            version: Version,
            name: name_lock.name.clone(),
            role: session.blueprint.role,
            workspace: session.blueprint.workspace.display().to_string(),
            candidate: session.test.as_ref().map(|test| test.candidate().id()),
            pid: std::process::id(),
            started: Time::now(),
        };
        let listener = protocol::socket().and_then(|socket| {
            fs::write(name_lock.path.join(ABOUT), serde_json::to_vec(&about)?)?;
            super::reach::record(&session, &name_lock.path)?;
            rustix::net::bind(&socket, &protocol::address(&name_lock.folder, SOCKET)?)?;
            rustix::net::listen(&socket, 1024)?;
            Ok(socket)
        });
        Ok(Self { session, listener: listener.cannot_at("listen in", &name_lock.path)?, name_lock })
    }

    /// Serves until the sandbox is stopped. `summary` puts a Tester's verdict into words.
    pub(crate) fn serve(
        self,
        lifetime: &Lifetime,
        summary: fn(&Report) -> Option<String>,
    ) -> Result<()> {
        let stopper = self.wait_for_stop(lifetime)?;
        // Whoever calls from now on is refused, and does not wait.
        drop(self.listener);
        let stopped = match &stopper {
            Some(stopper) => protocol::with_heartbeats(stopper, || self.session.stop()),
            None => self.session.stop(),
        };
        let stopped = stopped.and_then(|report| {
            Ok(Stopped {
                report: serde_json::to_value(&report).cannot("write the report")?,
                status: report.exit_status(),
                verdict: summary(&report),
                receipt: report
                    .receipt()
                    .map(fs::read_to_string)
                    .transpose()
                    .cannot("read the receipt")?,
                denied: report.denied,
                warnings: report.warnings,
            })
        });
        drop(self.name_lock);
        stopper.map_or(Ok(()), |stopper| answer(&stopper, stopped).cannot("answer"))
    }

    /// Returns the client that asked for the stop, if one did.
    fn wait_for_stop(&self, lifetime: &Lifetime) -> Result<Option<Channel>> {
        let mut clients: Vec<Client> = Vec::new();
        let mut busy_at = Instant::now();
        let mut beat_at = Instant::now();
        loop {
            let left = if clients.is_empty() {
                Some(lifetime.idle.saturating_sub(busy_at.elapsed()))
            } else {
                clients.iter().any(|client| client.held.is_some()).then_some(HEARTBEAT)
            };
            let left = left.and_then(|left| Timespec::try_from(left).ok());
            let gone = self.session.sandbox.gone()?;
            let own = [
                self.listener.as_fd(),
                lifetime.signals.descriptor(),
                gone,
                lifetime.caller.as_ref().map_or(gone, AsFd::as_fd),
            ];
            let all = own.into_iter().chain(clients.iter().map(|client| client.channel.as_fd()));
            let mut fds: Vec<PollFd> =
                all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let count = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, left.as_ref()));
            let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
            let (&[called, signalled, gone, orphaned], spoken) =
                ready.split_first_chunk().expect("listed above");
            let is_told = signalled
                && matches!(
                    lifetime.signals.next(),
                    Some(Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP)
                );
            let is_idle = count.cannot("wait for commands")? == 0 && clients.is_empty();
            if gone {
                self.linger(clients);
                return Ok(None);
            }
            if is_idle || is_told || orphaned {
                return Ok(None);
            }
            busy_at = Instant::now();
            let mut stopper = None;
            for (mut client, &spoken) in std::mem::take(&mut clients).into_iter().zip(spoken) {
                match spoken.then(|| self.hear(&mut client)) {
                    None | Some(Ok(false)) => clients.push(client),
                    Some(Ok(true)) => stopper = Some(client.channel),
                    Some(Err(_)) => {}
                }
            }
            if stopper.is_some() {
                return Ok(stopper);
            }
            if !self.session.is_paused() {
                clients.retain_mut(|client| self.admit(client).is_ok());
            } else if beat_at.elapsed() >= HEARTBEAT {
                beat_at = Instant::now();
                for client in clients.iter().filter(|client| client.held.is_some()) {
                    protocol::send_heartbeat(&client.channel);
                }
            }
            if called
                && let Ok(socket) = rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC)
                && is_own(&socket)
            {
                clients.push(Client {
                    channel: Channel(socket),
                    held: None,
                    ticket: None,
                    paused: None,
                });
            }
        }
    }

    /// Returns whether the client asked for the stop. An error ends its connection.
    fn hear<'a>(&'a self, client: &mut Client<'a>) -> io::Result<bool> {
        let session = &self.session;
        let channel = &client.channel;
        let Some((request, fd)) = protocol::receive(channel)? else { return Ok(false) };
        match (request, fd, &mut client.paused) {
            (Request::Exec { command }, Some(keeper), None) => {
                client.held = Some((command, keeper))
            }
            (Request::Done { outcome }, ..) => {
                if let Some(ticket) = client.ticket {
                    session.note(ticket, outcome);
                }
            }
            (Request::Pause, _, None) => {
                let paused = protocol::with_heartbeats(channel, || session.pause());
                let paused = paused.map(|paused| client.paused = Some(paused));
                let workspace = session.blueprint.workspace.as_os_str();
                answer(channel, paused.map(|()| (workspace, &session.policy)))?;
            }
            (Request::Settle, _, Some(paused)) => {
                answer(channel, protocol::with_heartbeats(channel, || paused.settle()))?;
            }
            (Request::HasStayedStill, _, Some(paused)) => {
                answer(channel, paused.has_stayed_still())?
            }
            (Request::Stop, ..) => return Ok(true),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(false)
    }

    /// Lets the client's command in, if it has one that waits.
    fn admit(&self, client: &mut Client) -> io::Result<()> {
        let Some((command, keeper)) = client.held.take() else { return Ok(()) };
        let ticket = self.session.admit(command, keeper);
        client.ticket = ticket.as_ref().ok().copied();
        answer(&client.channel, ticket.map(|_| &self.session.sandbox.context))
    }

    /// The kernel may have killed init for memory, which only the cgroup can tell the commands.
    fn linger<'a>(&'a self, clients: Vec<Client<'a>>) {
        let started = Instant::now();
        for mut client in clients.into_iter().filter(|client| client.ticket.is_some()) {
            let left = LINGER.saturating_sub(started.elapsed());
            if protocol::is_readable(&client.channel, left).unwrap_or(false) {
                _ = self.hear(&mut client);
            }
        }
    }
}

fn answer<T: serde::Serialize>(to: &Channel, answer: Answer<T>) -> io::Result<()> {
    protocol::send(to, &answer, None)
}

/// The store is private, and no sandbox of this store can see it. This also turns away a sandbox of
/// another store that was granted the folder: it has the caller's uid, but not its user namespace.
fn is_own(socket: &OwnedFd) -> bool {
    let namespace =
        |process: &dyn std::fmt::Display| fs::read_link(format!("/proc/{process}/ns/user")).ok();
    rustix::net::sockopt::socket_peercred(socket).is_ok_and(|peer| {
        peer.uid == rustix::process::geteuid()
            && namespace(&peer.pid).is_some_and(|ns| Some(ns) == namespace(&"self"))
    })
}
