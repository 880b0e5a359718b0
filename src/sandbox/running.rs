//! A jail with its services around it: the guard, the observer and those of its network.

use std::any::Any;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::Arc;

use coldroom_jail::cgroup::Usage;
use coldroom_jail::{self as jail, Jail, Query, Starting};
use rustix::net::AddressFamily;

use super::advice::explained;
use super::guard::Guard;
use super::network::NetworkServices;
use super::observer::{self, Observer};
use super::report::Enforced;
use crate::audit::Violations;
use crate::error::Context;
use crate::policy::secrets::Inherited;
use crate::policy::{Access, Audit, Blueprint, HOME, Kind, Layer};
use crate::{Error, Result};

/// Dropping it kills everything inside. The fields go in the order of ending.
pub(crate) struct RunningSandbox {
    pub(super) jail: Jail,
    observer: Option<Observer>,
    pub(super) network: NetworkServices,
    /// The gateway and the like, which stop when dropped.
    services: Vec<Box<dyn Any + Send>>,
    pub(super) guard: Guard,
    enforced: Enforced,
    pub(super) violations: Violations,
}

impl RunningSandbox {
    pub(crate) fn start(blueprint: &Arc<Blueprint>, violations: &Violations) -> Result<Self> {
        let mut guard = Guard::before(blueprint)?;
        let mut network = NetworkServices::new(&blueprint.network)?;
        let mut inherited = Inherited::new(&blueprint.network.secrets);
        let for_jail = for_jail(blueprint, &network.relayed);
        let starting = Starting::watched(&for_jail, |init| inherited.open(init));
        let starting = starting.map_err(explained)?;
        tracing::debug!("started init");

        let mut observer = None;
        if blueprint.has(Layer::Seccomp) {
            observer = Some(Observer::start(blueprint, violations.clone())?);
        }
        network.prepare(&blueprint.network, violations)?;
        let mut jail = starting.wait().map_err(|error| match error {
            jail::Error::Died if blueprint.limits.memory.is_some() => {
                explained(error).with_help("the memory limit may be too low to start in")
            }
            error => explained(error),
        })?;
        tracing::debug!(host_uid = jail.applied.host_uid, "every layer is on");
        inherited.wipe()?;

        guard.attach(jail.namespaces.take());
        if let Some((observer, listener)) = observer.as_mut().zip(jail.listener.take()) {
            observer.serve(listener);
        }
        let enforced = Enforced::new(blueprint, &jail.applied);
        let violations = violations.clone();
        let mut running =
            Self { jail, observer, network, services: Vec::new(), guard, enforced, violations };
        running.network.serve(&running.jail, &blueprint.network, &running.violations)?;
        Ok(running)
    }

    /// Listens on the sandbox's own loopback, from outside.
    pub(crate) fn listen(&self, port: u16) -> Result<TcpListener> {
        listen(&self.jail, port)
    }

    /// Keeps `service` until the sandbox has ended.
    pub(crate) fn keep(&mut self, service: impl Any + Send) {
        self.services.push(Box::new(service));
    }

    /// Ends everything inside and around the sandbox, and returns what is still to be read.
    pub(super) fn stop(mut self, warnings: &mut Vec<String>) -> Result<(Usage, Enforced)> {
        let cgroup = self.jail.stop();
        warnings.extend(self.network.warning.clone());
        drop(self.network);
        drop(self.services);
        if let Some(mut observer) = self.observer {
            warnings.extend(observer.stop());
            if self.enforced.audit() != Audit::Off {
                self.guard.hear(&observer.saves);
            }
        }
        let earlier = warnings.len();
        self.guard.after(warnings).map_err(|error| error.with_warnings(&warnings[earlier..]))?;
        Ok((cgroup.usage(), self.enforced))
    }

    /// Ends a sandbox that will have no report. What its command planted is there all the same.
    pub(super) fn abandon(self, cause: Error) -> Error {
        let mut warnings = Vec::new();
        _ = self.stop(&mut warnings);
        cause.with_warnings(&warnings)
    }
}

pub(super) fn listen(jail: &Jail, port: u16) -> Result<TcpListener> {
    let listen = || -> rustix::io::Result<TcpListener> {
        let socket = jail.channel.ask(Query::Socket(AddressFamily::INET), None)?;
        rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
        rustix::net::listen(&socket, 1024)?;
        Ok(socket.into())
    };
    listen().cannot(&format!("listen on port {port} inside the sandbox"))
}

/// The part of a blueprint that the kernel enforces. It borrows the mounts, and adds none.
fn for_jail<'a>(blueprint: &'a Blueprint, relayed: &'a [(Kind, Kind)]) -> jail::Blueprint<'a> {
    let mounts = blueprint.mounts.iter().map(|mount| {
        let relay = relayed.iter().find(|(granted, _)| *granted == mount.kind);
        let is_socket = blueprint.network.grants_socket(mount);
        jail::Mount {
            target: &mount.target,
            kind: relay.map_or(&mount.kind, |(_, relay)| relay),
            access: if is_socket { Access::Connect } else { mount.access },
            pins: &mount.pins,
        }
    });
    jail::Blueprint {
        user: blueprint.user,
        mounts: mounts.collect(),
        home: HOME.as_ref(),
        limits: blueprint.limits.for_jail(),
        landlock: blueprint.has(Layer::Landlock),
        seccomp: blueprint.has(Layer::Seccomp),
        watched_calls: observer::watched(blueprint.audit),
        keep_namespaces: !blueprint.guards.watched.is_empty(),
    }
}
