//! What an engine holds of the sandbox beside which its containers run.

use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use coldroom_jail::cgroup::Cgroup;
use coldroom_jail::{Channel, HOSTNAME, Jail, Sibling};

use super::advice::explained;
use super::network;
use crate::audit::Violations;
use crate::policy::container::Container;
use crate::policy::{Blueprint, Current, Policy};
use crate::{Error, Result};

pub(crate) struct Owner {
    pub(crate) violations: Violations,
    pub(super) sibling: Arc<Sibling>,
    pub(super) init: Arc<Channel>,
    at_start: Arc<Blueprint>,
    current: Current<Blueprint>,
    traffic: Mutex<Traffic>,
    released: Condvar,
}

/// At least one of the two is always 0.
#[derive(Default)]
struct Traffic {
    writers: usize,
    holds: usize,
}

/// While this lives, something other than the sandbox's own processes may write in its view.
pub(crate) struct Writing(Arc<Owner>);

/// While this lives, nothing does.
pub(crate) struct Hold(Arc<Owner>);

impl Owner {
    /// `None` unless containers are to run beside it.
    pub(super) fn of(
        jail: &Jail,
        current: &Current<Blueprint>,
        violations: &Violations,
    ) -> Result<Option<Arc<Self>>> {
        let at_start = current.get();
        let (Some(_), Some(namespaces)) = (&at_start.for_containers, &jail.namespaces) else {
            return Ok(None);
        };
        let namespaces = namespaces.try_clone().map_err(explained)?;
        Ok(Some(Arc::new(Self {
            violations: violations.clone(),
            sibling: Arc::new(Sibling { namespaces, cgroup: Arc::clone(&jail.cgroup) }),
            init: Arc::clone(&jail.channel),
            at_start,
            current: current.clone(),
            traffic: Mutex::default(),
            released: Condvar::new(),
        })))
    }

    /// With every late grant in it.
    pub(crate) fn blueprint(&self) -> Arc<Blueprint> {
        self.current.get()
    }

    /// The most that a container gets now, besides parts of the view.
    pub(crate) fn policy(&self) -> Policy {
        let mut policy = self.at_start.for_containers.as_deref().cloned().unwrap_or_default();
        let first = &self.at_start.network;
        let now = &self.blueprint().network;
        let hosts = now.allow_hosts.iter().filter(|rule| !first.allow_hosts.contains(rule));
        policy.allow_hosts.extend(hosts.cloned());
        policy.host_ports.extend(now.host_ports.iter().filter(|it| !first.host_ports.contains(it)));
        policy
    }

    /// Every container joins it, if it has limits.
    pub(crate) fn cgroup(&self) -> &Cgroup {
        &self.sibling.cgroup
    }

    /// A container that has nothing yet.
    pub(crate) fn container(&self) -> Container {
        Container {
            beside: self.blueprint(),
            sibling: Arc::clone(&self.sibling),
            is_build: false,
            id: format!("{:012x}", fastrand::u64(..1 << 48)),
            hostname: HOSTNAME.into(),
            hosts: Vec::new(),
            mounts: Vec::new(),
            upper: None,
            directory: None,
        }
    }

    /// Listens on the sandbox's loopback.
    pub(crate) fn listen(&self, port: u16) -> Result<TcpListener> {
        network::listen(&self.init, port)
    }

    /// Waits for the end of any freeze.
    pub(crate) fn begin_writing(self: &Arc<Self>) -> Writing {
        let waited = self.released.wait_while(self.traffic(), |traffic| traffic.holds > 0);
        waited.unwrap_or_else(PoisonError::into_inner).writers += 1;
        Writing(Arc::clone(self))
    }

    /// For a freeze or a snapshot, which stops only the sandbox's own processes.
    pub(crate) fn hold(self: &Arc<Self>) -> Result<Hold> {
        let mut traffic = self.traffic();
        if traffic.writers > 0 {
            return Err(Error::refused("a container of the sandbox can be writing its files")
                .with_help("stop each container that has a writable bind, with `docker stop`"));
        }
        traffic.holds += 1;
        Ok(Hold(Arc::clone(self)))
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.traffic().writers -= 1;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.traffic().holds -= 1;
        self.0.released.notify_all();
    }
}
