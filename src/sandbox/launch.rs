//! Brings a sandbox up, ready for commands, and takes it down.

use std::any::Any;
use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::AddressFamily;
use rustix::process::{PidfdFlags, Signal};

use super::cgroup::Cgroup;
use super::guard::Guard;
use super::ids::Ids;
use super::observer::Observer;
use super::plan::Plan;
use super::report::Enforced;
use super::wire::{Channel, Message, Tag};
use super::{PreparedSandbox, doctor, init, sys};
use crate::audit::Violations;
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result, egress};

/// Init makes the network and cgroup namespaces itself.
const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;

/// Room for the action and the path of a failure.
pub(super) const FAILURE_ROOM: usize = 4352;

/// A running sandbox. Dropping it kills everything inside. The fields go in the order of ending.
pub(crate) struct RunningSandbox {
    init: Init,
    observer: Option<Observer>,
    /// The proxy and the like, which stop when dropped.
    services: Vec<Box<dyn Any + Send>>,
    pub(super) cgroup: Cgroup,
    pub(super) guard: Guard,
    pub(super) channel: Arc<Channel>,
    pub(super) enforced: Enforced,
    pub(super) violations: Violations,
    pub(super) ids: Ids,
}

struct Init(sys::Child);

impl Drop for Init {
    fn drop(&mut self) {
        _ = rustix::process::pidfd_send_signal(&self.0.pidfd, Signal::KILL);
        // Init can be reaped only once every other process of its namespace has gone.
        self.0.reap();
    }
}

impl RunningSandbox {
    pub(crate) fn start(blueprint: &PreparedSandbox, violations: &Violations) -> Result<Self> {
        let mut guard = Guard::before(blueprint)?;
        let cgroup = Cgroup::create(&blueprint.limits)?;
        let mut ids = Ids::choose(blueprint.user)?;
        let plan = Plan::new(blueprint, &mut ids, cgroup.limits_pids())?;
        tracing::debug!(mounts = plan.operations.len(), host_uid = ids.host.uid, "planned");

        let (channel, inner) = Channel::pair().cannot("make a socket pair")?;
        let me = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())
            .map_err(|errno| refusal("open a pidfd", errno))?;
        let mut keep: Vec<_> =
            plan.descriptors().chain([inner.0.as_raw_fd(), me.as_raw_fd()]).collect();
        keep.sort_unstable();
        let init =
            sys::fork(NAMESPACES, |child| init::main(&plan, &inner, me.as_fd(), &keep, child));
        let init = Init(init.map_err(|errno| refusal("make a user namespace", errno))?);
        drop(inner);
        let pid = init.0.pid;
        let admitted = ids
            .map(pid)
            .and_then(|()| cgroup.join(pid.as_raw_pid()))
            .and_then(|()| guard.attach(pid));
        // If init has already failed, what it says is the cause of any error above.
        _ = match admitted {
            Ok(()) => channel.send(Tag::Go, &[], &[]),
            Err(_) => channel.send(Tag::Kill, &[], &[]),
        };
        tracing::debug!(%pid, "started init");

        let enforced = Enforced::new(blueprint, &plan, ids.host.uid);
        let is_observed = plan.filter.as_ref().is_some_and(|filter| filter.notifies);
        let mut observer = is_observed
            .then(|| Observer::start(&blueprint.blueprint, violations.clone()))
            .transpose()?;
        let listener = match (
            channel.receive(&mut [0; FAILURE_ROOM]).cannot("hear from the sandbox")?,
            admitted,
        ) {
            (Some(Message { tag: Tag::Ready, fds: [listener, ..], .. }), _) => listener,
            (Some(message), _) if message.tag == Tag::Failed => return Err(failure(&message)),
            (_, Err(error)) => return Err(error),
            _ => {
                let error = Error::failed("the sandbox died while it was being set up");
                return Err(match blueprint.limits.memory {
                    Some(_) => error.with_help("the memory limit may be too low to start in"),
                    None => error,
                });
            }
        };
        tracing::debug!("every layer is on");

        if let Some((observer, listener)) = observer.as_mut().zip(listener) {
            observer.serve(listener);
        }
        let mut running = Self {
            init,
            observer,
            services: Vec::new(),
            cgroup,
            guard,
            channel: Arc::new(channel),
            enforced,
            violations: violations.clone(),
            ids,
        };
        let network = &blueprint.network;
        if !network.is_empty() {
            let listeners = network.listening_ports().into_iter().map(|port| running.listen(port));
            let listeners = listeners.collect::<Result<_>>()?;
            let channel = Arc::clone(&running.channel);
            let socket_inside = move |family| Ok(socket(&channel, family)?);
            running.keep(egress::start(network, listeners, socket_inside, violations.clone())?);
        }
        Ok(running)
    }

    /// Listens on the sandbox's own loopback, from outside.
    pub(crate) fn listen(&self, port: u16) -> Result<TcpListener> {
        let listener = socket(&self.channel, AddressFamily::INET).and_then(|socket| {
            rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
            rustix::net::listen(&socket, 1024).map(|()| socket.into())
        });
        listener.cannot(&format!("listen on port {port} inside the sandbox"))
    }

    /// Keeps `service` until the sandbox has ended.
    pub(crate) fn keep(&mut self, service: impl Any + Send) {
        self.services.push(Box::new(service));
    }

    /// Ends everything inside and around the sandbox, and returns what is still to be read.
    pub(super) fn stop(self, warnings: &mut Vec<String>) -> Result<(Cgroup, Enforced)> {
        drop((self.init, self.services));
        warnings.extend(self.observer.and_then(|mut observer| observer.stop()));
        let earlier = warnings.len();
        self.guard.after(warnings).map_err(|error| error.with_warnings(&warnings[earlier..]))?;
        Ok((self.cgroup, self.enforced))
    }

    /// Ends a sandbox that will have no report. What its command planted is there all the same.
    pub(super) fn abandon(self, cause: Error) -> Error {
        let mut warnings = Vec::new();
        _ = self.stop(&mut warnings);
        cause.with_warnings(&warnings)
    }
}

fn socket(channel: &Channel, family: AddressFamily) -> rustix::io::Result<OwnedFd> {
    channel.ask(Tag::Socket, family.as_raw().into())
}

/// The error in a [`Tag::Failed`] message.
pub(super) fn failure(message: &Message) -> Error {
    let words = message.text.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    let words: Vec<String> = words.map(|word| printable(OsStr::from_bytes(word))).collect();
    refusal(&words.join(" "), Errno::from_raw_os_error(message.numbers[0] as i32))
}

/// A step of setting up that this host refused, with the fix if one is known.
pub(super) fn refusal(action: &str, errno: Errno) -> Error {
    let error = Error::unsupported(format!("cannot {action}: {errno}"));
    doctor::advice(action, errno).into_iter().fold(error, Error::with_help)
}
