//! Brings a jail up, ready for commands, and takes it down.

use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{PidfdFlags, Signal};

use crate::blueprint::Blueprint;
use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::error::{Context, Error, Result};
use crate::ids::Ids;
use crate::message::{Event, Request};
use crate::plan::Plan;
use crate::remask::Namespaces;
use crate::seccomp::{Listener, OwnIds, Rules};
use crate::step::Step;
use crate::{init, sys};

/// Init makes the network and cgroup namespaces itself.
const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;

/// A jail with every layer on. Dropping it kills everything inside.
pub struct Jail {
    // The fields are dropped in this order: a cgroup can be removed only once it is empty.
    init: Init,
    /// Its limits, and what it has used.
    pub cgroup: Arc<Cgroup>,
    /// To init.
    pub channel: Arc<Channel>,
    /// What is in force.
    pub applied: Applied,
    /// If the blueprint asked for them.
    pub namespaces: Option<Namespaces>,
    /// If there is a filter, and the host allows a listener. A call that the filter notifies waits
    /// until it is answered here.
    pub listener: Option<Listener>,
}

/// What the host made of a blueprint.
#[derive(Debug, Clone)]
pub struct Applied {
    /// The kernel's Landlock ABI, unless Landlock was left off.
    pub landlock_abi: Option<u32>,
    /// Whether a filter is installed.
    pub seccomp: bool,
    /// The command's uid on the host.
    pub host_uid: u32,
    /// The uids that exist inside.
    pub uids: Range<u32>,
    /// The host id that must own a pipe for the command to reopen it, if that is not the caller's.
    pub pipe_owner: Option<u32>,
    /// A machine's [`upper`](crate::Machine::upper).
    pub upper: Option<PathBuf>,
}

/// A jail whose init is still at work. The caller can get ready meanwhile.
pub struct Starting {
    jail: Jail,
    /// How the part of the setup that is done from outside went.
    admitted: Result<()>,
    rules: Rules,
    own_ids: Option<OwnIds>,
}

struct Init(sys::Child);

impl Drop for Init {
    fn drop(&mut self) {
        _ = rustix::process::pidfd_send_signal(&self.0.pidfd, Signal::KILL);
        // Init can be reaped only once every other process of its namespace has gone.
        self.0.reap();
    }
}

impl Starting {
    /// Forks init, and lets it build the jail.
    pub fn new(blueprint: &Blueprint) -> Result<Self> {
        Self::watched(blueprint, |_| {})
    }

    /// The same, and calls `on_fork` with init's pid while its files in /proc can still be opened.
    pub fn watched(blueprint: &Blueprint, on_fork: impl FnOnce(i32)) -> Result<Self> {
        let cgroup = match blueprint.sibling.filter(|sibling| sibling.cgroup.has_limits()) {
            Some(sibling) => Arc::clone(&sibling.cgroup),
            None => Arc::new(Cgroup::create(&blueprint.limits)?),
        };
        let mut ids = Ids::choose(blueprint)?;
        let rules = Rules::of(blueprint, &ids);
        let plan = Plan::new(blueprint, &rules, &mut ids, &cgroup)?;
        let (init, channel) = fork_init(&plan)?;
        on_fork(init.0.pid.as_raw_pid());
        let applied = Applied {
            landlock_abi: plan.landlock.as_ref().map(|landlock| landlock.abi),
            seccomp: plan.filter.is_some(),
            host_uid: ids.host.uid,
            uids: ids.uids(),
            pipe_owner: ids.pipe_owner(),
            upper: blueprint.machine.map(|machine| machine.upper.into()),
        };
        let channel = Arc::new(channel);
        let mut jail = Jail { init, cgroup, channel, applied, namespaces: None, listener: None };
        let admitted = jail.admit(blueprint, &ids);
        // If init has already failed, what it says is the cause of any error in admitting it.
        _ = jail.channel.request(if admitted.is_ok() { Request::Go } else { Request::Kill });
        Ok(Self { jail, admitted, rules, own_ids: ids.only_own() })
    }

    /// Waits until every layer is on.
    pub fn wait(self) -> Result<Jail> {
        let Self { mut jail, admitted, rules, own_ids } = self;
        match jail.channel.next_event(&mut [0; Event::ROOM]).cannot("hear from the sandbox")? {
            Some(Event::Ready(listener)) => {
                let init = jail.init.0.pid;
                let channel = Arc::clone(&jail.channel);
                jail.listener = listener.map(|fd| Listener::new(fd, rules, init, channel, own_ids));
                Ok(jail)
            }
            Some(Event::Failed(failure)) => Err(failure.into()),
            _ => admitted.and(Err(Error::Died)),
        }
    }
}

impl Jail {
    fn admit(&mut self, blueprint: &Blueprint, ids: &Ids) -> Result<()> {
        let init = self.init.0.pid;
        ids.map(init)?;
        self.cgroup.join(init)?;
        if blueprint.keep_namespaces {
            self.namespaces = Some(Namespaces::of(init, ids)?);
        }
        Ok(())
    }

    /// Kills everything inside, and returns once it has gone. The cgroup still tells what was used.
    pub fn stop(self) -> Arc<Cgroup> {
        drop(self.init);
        self.cgroup
    }
}

fn fork_init(plan: &Plan) -> Result<(Init, Channel)> {
    let (outside, inside) = Channel::pair().cannot("make a socket pair")?;
    let parent = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())
        .map_err(|errno| Error::refused(Step::OpenPidfd, errno))?;
    let mut kept = plan.descriptors();
    kept.extend([inside.0.as_raw_fd(), parent.as_raw_fd()]);
    kept.sort_unstable();
    let child = sys::fork(NAMESPACES, |me| init::main(plan, &inside, parent.as_fd(), &kept, me))
        .map_err(|errno| Error::refused(Step::MakeUserNamespace, errno))?;
    Ok((Init(child), outside))
}
