//! Makes a running agent's sandbox reachable by name. The agent's own process is the supervisor.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::door::{Door, NameLock};
use super::named::{About, Stopped};
use super::protocol::{self, HEARTBEAT, Request, answer};
use super::reach::Reach;
use crate::error::Context;
use crate::policy::Policy;
use crate::sandbox::{Attendant, Cancel, Channel, Invocation, Remote, Report};
use crate::{Error, Result, exit_code};

/// How long a CLI has after SIGTERM, to save its conversation and to restore the terminal.
const GRACE: Duration = Duration::from_secs(3);
/// The most characters that a name takes from its workspace.
const LONGEST_STEM: usize = 24;

/// Names the sandbox, and has `ps`, `exec`, `allow` and `stop` reach it while its command runs.
pub(crate) fn make_reachable(invocation: &mut Invocation, store: &Path, agent: String) {
    let name = name_for(&invocation.spec.workspace);
    invocation.set_name(&name);
    invocation.attendant = Some(Box::new(AgentAttendant {
        store: store.to_owned(),
        name,
        agent,
        policy: invocation.spec.policy.clone(),
        ended: Cancel::new(),
        thread: None,
    }));
}

/// The same throughout this process, so that a call keeps its name when it is tried again.
fn name_for(workspace: &Path) -> String {
    static SUFFIX: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()) & 0xff_ffff);
    let directory = workspace.file_name().unwrap_or_default().to_string_lossy();
    let words: Vec<&str> = directory.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let mut stem = words.join("-").trim_matches('-').to_lowercase();
    stem.truncate(LONGEST_STEM);
    format!("{}-{:06x}", if stem.is_empty() { "agent" } else { &stem }, *SUFFIX)
}

struct AgentAttendant {
    store: PathBuf,
    name: String,
    agent: String,
    policy: Policy,
    ended: Cancel,
    /// It gives the clients that asked for the stop.
    thread: Option<JoinHandle<Vec<Channel>>>,
}

impl Attendant for AgentAttendant {
    fn begin(&mut self, remote: Remote) -> Result<()> {
        let about = About {
            agent: Some(self.agent.clone()),
            ..About::new(&self.name, &remote.blueprint, &remote.published)
        };
        let reach = Reach::of(&remote.blueprint, &self.policy);
        let door = Door::open(NameLock::new(&self.store, &self.name)?, about, &reach)?;
        let mut server = Server {
            door,
            remote,
            ended: self.ended.clone(),
            clients: Vec::new(),
            stoppers: Vec::new(),
            kill_at: None,
        };
        let thread = thread::Builder::new().name("supervisor".into()).spawn(move || {
            if let Err(error) = server.serve() {
                tracing::warn!(%error, "the sandbox can no longer be reached by its name");
            }
            server.stoppers
        });
        self.thread = Some(thread.cannot("start a thread")?);
        Ok(())
    }

    fn end(&mut self, report: &mut Result<Report>) {
        let stoppers = self.join();
        if let Ok(report) = report {
            report.cancelled |= !stoppers.is_empty();
        }
        for stopper in stoppers {
            let stopped = report.as_ref().map_err(Error::clone).and_then(Stopped::of);
            // How the agent took its end is no verdict.
            _ = answer(&stopper, stopped.map(|it| Stopped { status: exit_code::SUCCESS, ..it }));
            // `stop` returns when this closes, which is to be after the run's last record.
            std::mem::forget(stopper);
        }
    }
}

impl AgentAttendant {
    fn join(&mut self) -> Vec<Channel> {
        self.ended.cancel();
        self.thread.take().and_then(|thread| thread.join().ok()).unwrap_or_default()
    }
}

impl Drop for AgentAttendant {
    fn drop(&mut self) {
        self.join();
    }
}

struct Server {
    door: Door,
    remote: Remote,
    ended: Cancel,
    clients: Vec<Channel>,
    stoppers: Vec<Channel>,
    kill_at: Option<Instant>,
}

impl Server {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            let (has_new_client, spoken) = self.wait()?;
            if self.ended.is_cancelled() {
                return Ok(());
            }
            for (client, has_spoken) in std::mem::take(&mut self.clients).into_iter().zip(spoken) {
                if !has_spoken {
                    self.clients.push(client);
                } else if let Err(error) = self.hear(client) {
                    tracing::debug!(%error, "a client has gone");
                }
            }
            self.stoppers.iter().for_each(protocol::send_heartbeat);
            if self.kill_at.is_some_and(|at| at <= Instant::now()) {
                self.remote.cancel.cancel();
            }
            if has_new_client {
                self.clients.extend(self.door.accept());
            }
        }
    }

    /// Gives whether a new client waits, and for each of the others whether it has spoken or left.
    fn wait(&self) -> io::Result<(bool, Vec<bool>)> {
        let timeout = self.kill_at.and_then(|_| Timespec::try_from(HEARTBEAT).ok());
        let own = [self.door.descriptor(), self.ended.descriptor()?];
        let all = own.into_iter().chain(self.clients.iter().map(AsFd::as_fd));
        let mut fds: Vec<PollFd> =
            all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()))?;
        let is_ready = |fd: &PollFd| !fd.revents().is_empty();
        Ok((is_ready(&fds[0]), fds[own.len()..].iter().map(is_ready).collect()))
    }

    /// An error ends the client's connection.
    fn hear(&mut self, client: Channel) -> io::Result<()> {
        let Remote { grantor, context, .. } = &self.remote;
        match protocol::receive(&client)? {
            None | Some((Request::Done { .. }, _)) => {}
            Some((Request::Exec { .. }, Some(subreaper))) => {
                answer(&client, self.remote.admit(subreaper).map(|()| context))?;
            }
            Some((Request::Allow { ro, network }, _)) => {
                self.door.allow(grantor, &client, ro, *network)?;
            }
            Some((Request::Run, _)) => answer(&client, grantor.run().map(PathBuf::into_os_string))?,
            Some((Request::Pause, _)) => {
                let refusal = Error::refused("a running agent cannot be paused for a freeze")
                    .with_help("stop it first, or freeze its workspace without `--sandbox`");
                answer::<()>(&client, Err(refusal))?;
            }
            Some((Request::Snapshot | Request::SnapshotFor { .. }, _)) => {
                let refusal = Error::refused("a running agent cannot be paused for a snapshot")
                    .with_help(
                        "make a machine with `coldroom start`, and run the agent with `exec`",
                    );
                answer::<()>(&client, Err(refusal))?;
            }
            Some((Request::Stop, _)) => {
                self.remote.terminate();
                self.kill_at.get_or_insert(Instant::now() + GRACE);
                self.stoppers.push(client);
                return Ok(());
            }
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
        }
        self.clients.push(client);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_workspace_gives_a_name_that_can_be_used() {
        let long = "x".repeat(200);
        for (directory, stem) in
            [("My App", "my-app"), (".é", "agent"), ("-$(a)", "a"), (&long, &long[..24])]
        {
            let name = name_for(&Path::new("/made-up").join(directory));
            assert_eq!(name.rsplit_once('-').unwrap().0, stem);
            assert!(crate::session::named::folder_of("/store".as_ref(), &name).is_ok(), "{name}");
        }
    }
}
