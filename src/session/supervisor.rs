//! The small process that keeps one named sandbox up. No stream of any command passes through it.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::door::{Door, NameLock};
use super::freeze::Paused;
use super::named::{About, Stopped};
use super::protocol::{self, HEARTBEAT, Request, Snapshotted, answer};
use super::reach::Reach;
use super::{PausedSession, Session};
use crate::Result;
use crate::error::Context;
use crate::sandbox::{Channel, Report, Signals};
use crate::store::Candidate;

/// How long the clients of a sandbox that has ended by itself have to read its limits' counters.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor {
    session: Session,
    door: Door,
}

struct Client<'a> {
    channel: Channel,
    /// A command and its subreaper's channel, until no pause is under way.
    held: Option<(Vec<String>, OwnedFd)>,
    ticket: Option<usize>,
    paused: Option<PausedSession<'a>>,
}

/// What has happened since the supervisor last looked.
struct Ready {
    new_client: bool,
    sandbox_gone: bool,
    lifetime_over: bool,
    /// For each client, whether it has spoken or left.
    clients: Vec<bool>,
}

/// What a client's message leaves the supervisor to do.
enum Next {
    Serve,
    /// With the directory that it stays for, unless it stays until `image rm`.
    Snapshot(Option<PathBuf>),
    Stop,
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
    pub(crate) fn new(session: Session, name: &str, name_lock: NameLock) -> Result<Self> {
        let about = About {
            candidate: session.candidate.as_ref().map(Candidate::id),
            ..About::new(name, &session.blueprint, &session.published)
        };
        let door = Door::open(name_lock, about, &Reach::of(&session.blueprint, &session.policy))?;
        Ok(Self { session, door })
    }

    pub(crate) fn about(&self) -> About {
        self.door.about()
    }

    /// Serves until the sandbox is stopped. `summary` puts a Tester's verdict into words.
    pub(crate) fn serve(
        self,
        lifetime: &Lifetime,
        summary: fn(&Report) -> Option<String>,
    ) -> Result<()> {
        let stopper = thread::scope(|scope| {
            let mut snapshots = Vec::new();
            let stopper = self.wait_for_stop(lifetime, |client, owner| {
                snapshots.retain(|thread: &ScopedJoinHandle<()>| !thread.is_finished());
                snapshots.extend(self.begin_snapshot(scope, client, owner));
            });
            if let Ok(Some(stopper)) = &stopper
                && !snapshots.is_empty()
            {
                let finish = || snapshots.into_iter().for_each(|thread| _ = thread.join());
                protocol::with_heartbeats(stopper, finish);
            }
            stopper
        })?;
        let name_lock = self.door.close();
        let stopped = match &stopper {
            Some(stopper) => protocol::with_heartbeats(stopper, || self.session.stop()),
            None => self.session.stop(),
        };
        let stopped = stopped
            .and_then(|report| Ok(Stopped { verdict: summary(&report), ..Stopped::of(&report)? }));
        drop(name_lock);
        let Some(stopper) = stopper else { return Ok(()) };
        answer(&stopper, stopped).cannot("answer")
    }

    /// Takes a snapshot on a thread of its own, so that other clients are heard meanwhile. The
    /// pause begins here, where no command is being admitted.
    fn begin_snapshot<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        client: &Channel,
        owner: Option<PathBuf>,
    ) -> Option<ScopedJoinHandle<'scope, ()>> {
        let begin = || {
            let paused = protocol::with_heartbeats(client, || self.session.pause_machine())?;
            let client = Channel(client.0.try_clone().cannot("keep the connection")?);
            let take = move || {
                let taken = protocol::with_heartbeats(&client, || paused.snapshot_for(owner));
                let taken = taken.map(|snapshot| Snapshotted {
                    digest: snapshot.digest().into(),
                    warnings: snapshot.warnings().into(),
                });
                _ = answer(&client, taken);
            };
            let builder = thread::Builder::new().name("snapshot".into());
            builder.spawn_scoped(scope, take).cannot("start a thread")
        };
        begin().map_err(|error| answer::<()>(client, Err(error))).ok()
    }

    /// Returns the client that asked for the stop, if one did.
    fn wait_for_stop(
        &self,
        lifetime: &Lifetime,
        mut snapshot: impl FnMut(&Channel, Option<PathBuf>),
    ) -> Result<Option<Channel>> {
        let mut clients: Vec<Client> = Vec::new();
        let mut busy_at = Instant::now();
        let mut beat_at = Instant::now();
        loop {
            let ready = self.poll(lifetime, &clients, busy_at)?;
            if ready.sandbox_gone {
                self.linger(clients);
                return Ok(None);
            }
            if ready.lifetime_over {
                return Ok(None);
            }
            busy_at = Instant::now();
            let mut stopper = None;
            for (mut client, spoken) in std::mem::take(&mut clients).into_iter().zip(ready.clients)
            {
                let next = if spoken { self.hear(&mut client) } else { Ok(Next::Serve) };
                match next {
                    Ok(Next::Serve) => clients.push(client),
                    Ok(Next::Snapshot(owner)) => {
                        snapshot(&client.channel, owner);
                        clients.push(client);
                    }
                    Ok(Next::Stop) => stopper = Some(client.channel),
                    Err(_) => {}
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
            if ready.new_client
                && let Some(channel) = self.door.accept()
            {
                clients.push(Client { channel, held: None, ticket: None, paused: None });
            }
        }
    }

    /// Waits until something happens, or a heartbeat is due.
    fn poll(&self, lifetime: &Lifetime, clients: &[Client], busy_at: Instant) -> Result<Ready> {
        let timeout = if clients.is_empty() {
            Timespec::try_from(lifetime.idle.saturating_sub(busy_at.elapsed())).ok()
        } else if clients.iter().any(|client| client.held.is_some()) {
            Timespec::try_from(HEARTBEAT).ok()
        } else {
            None
        };
        let mut fds = Vec::new();
        let mut watch = |fd| {
            fds.push(PollFd::from_borrowed_fd(fd, PollFlags::IN));
            fds.len() - 1
        };
        let listener = watch(self.door.descriptor());
        let signals = watch(lifetime.signals.descriptor());
        let sandbox = watch(self.session.sandbox.gone()?);
        let caller = lifetime.caller.as_ref().map(|pidfd| watch(pidfd.as_fd()));
        let channels: Vec<usize> =
            clients.iter().map(|client| watch(client.channel.as_fd())).collect();
        let count = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))
            .cannot("wait for commands")?;

        let is_ready = |index: usize| !fds[index].revents().is_empty();
        let signal = if is_ready(signals) { lifetime.signals.next() } else { None };
        let is_terminated =
            matches!(signal, Some(Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP));
        let is_idle = count == 0 && clients.is_empty();
        Ok(Ready {
            new_client: is_ready(listener),
            sandbox_gone: is_ready(sandbox),
            lifetime_over: is_idle || is_terminated || caller.is_some_and(is_ready),
            clients: channels.into_iter().map(is_ready).collect(),
        })
    }

    /// An error ends the client's connection.
    fn hear<'a>(&'a self, client: &mut Client<'a>) -> io::Result<Next> {
        let session = &self.session;
        let channel = &client.channel;
        let Some((request, fd)) = protocol::receive(channel)? else { return Ok(Next::Serve) };
        match (request, fd, &mut client.paused) {
            (Request::Exec { command }, Some(subreaper), None) => {
                client.held = Some((command, subreaper))
            }
            (Request::Done { outcome }, ..) => {
                if let Some(ticket) = client.ticket {
                    session.record_outcome(ticket, outcome);
                }
            }
            (Request::Pause, _, None) => {
                match protocol::with_heartbeats(channel, || session.pause()) {
                    Ok(paused) => {
                        client.paused = Some(paused);
                        let workspace = session.blueprint.workspace.as_os_str();
                        answer(channel, Ok((workspace, &session.policy)))?;
                    }
                    Err(error) => answer::<()>(channel, Err(error))?,
                }
            }
            (Request::Settle, _, Some(paused)) => {
                answer(channel, protocol::with_heartbeats(channel, || paused.settle()))?;
            }
            (Request::HasStayedStill, _, Some(paused)) => {
                answer(channel, paused.has_stayed_still())?
            }
            (Request::Allow { ro, network }, ..) => {
                self.door.allow(&session.sandbox.grantor, channel, ro, *network)?;
            }
            (Request::Run, ..) => {
                answer(channel, session.sandbox.grantor.run().map(PathBuf::into_os_string))?;
            }
            (Request::Snapshot, ..) => return Ok(Next::Snapshot(None)),
            (Request::SnapshotFor { owner }, ..) => return Ok(Next::Snapshot(Some(owner.into()))),
            (Request::Stop, ..) => return Ok(Next::Stop),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(Next::Serve)
    }

    /// Lets the client's command in, if it has one that waits.
    fn admit(&self, client: &mut Client) -> io::Result<()> {
        let Some((command, subreaper)) = client.held.take() else { return Ok(()) };
        let ticket = self.session.admit(command, subreaper);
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
