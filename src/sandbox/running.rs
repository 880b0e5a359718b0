//! A jail with its services around it: the guard, the observer and those of its network.

mod machine_root;
pub(crate) mod root_size;

use std::any::Any;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use coldroom_jail::cgroup::Usage;
use coldroom_jail::{self as jail, Jail, Namespaces, Starting};

use self::machine_root::MachineRoot;
use super::advice::explained;
use super::engine::OwnEngine;
use super::guard::Guard;
use super::late::{self, Extent, LateGrant, SharedExtent};
use super::network::{self, NetworkServices};
use super::observer::{self, Observer};
use super::owner::Owner;
use super::report::{Enforced, PublishedPort};
use crate::audit::Violations;
use crate::policy::secrets::Inherited;
use crate::policy::{Access, Audit, Blueprint, Current, HOME, Kind, Layer, Origin, engine};
use crate::{Error, Result};

/// Dropping it kills everything inside. The fields go in the order of ending.
pub(crate) struct RunningSandbox {
    pub(super) jail: Jail,
    engine: Option<OwnEngine>,
    /// If containers run beside it.
    pub(super) owner: Option<Arc<Owner>>,
    observer: Option<Observer>,
    pub(super) extent: Arc<SharedExtent>,
    /// The gateway and the like, which stop when dropped.
    services: Vec<Box<dyn Any + Send>>,
    pub(super) guard: Guard,
    /// At the start.
    pub(super) published: Vec<PublishedPort>,
    pub(super) violations: Violations,
    root: Option<MachineRoot>,
}

/// Whether a sandbox can be granted more while it runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grants {
    Fixed,
    Open,
}

/// What is still to be read of a sandbox that has ended.
pub(super) struct Remains {
    pub(super) used: Usage,
    pub(super) enforced: Enforced,
    /// With every late grant in it.
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) published: Vec<PublishedPort>,
    pub(super) granted: Vec<LateGrant>,
}

impl RunningSandbox {
    pub(super) fn start(
        blueprint: &Arc<Blueprint>,
        violations: &Violations,
        grants: Grants,
    ) -> Result<Self> {
        let mut guard = Guard::before(blueprint)?;
        let mut network = NetworkServices::new(&blueprint.network)?;
        let mut inherited = Inherited::new(&blueprint.network.secrets);
        let mut root =
            blueprint.machine.as_ref().map(|_| MachineRoot::new(blueprint)).transpose()?;
        let mut engine = OwnEngine::listen(blueprint)?;
        let socket = engine.as_ref().map(|engine| Kind::Bind { source: engine.socket() });
        network.relayed.extend(socket.map(|socket| (engine::socket(), socket)));
        let for_jail = for_jail(blueprint, &network.relayed, grants, root.as_ref());
        let starting = Starting::watched(&for_jail, |init| inherited.open(init));
        let starting = starting.map_err(explained)?;
        tracing::debug!("started init");

        let current = Current::new(Arc::clone(blueprint));
        let mut observer = None;
        if blueprint.has(Layer::Seccomp) {
            observer = Some(Observer::start(&current, violations.clone())?);
        }
        network.prepare(violations)?;
        let mut jail = starting.wait().map_err(|error| match error {
            jail::Error::Died if blueprint.limits.memory.is_some() => {
                explained(error).with_help("the memory limit may be too low to start in")
            }
            error => explained(error),
        })?;
        tracing::debug!(host_uid = jail.applied.host_uid, "every layer is on");
        inherited.wipe()?;

        let kept = jail.namespaces.as_ref().filter(|_| grants == Grants::Open);
        let namespaces = kept.map(Namespaces::try_clone).transpose().map_err(explained)?;
        if let Some((root, namespaces)) = root.as_mut().zip(jail.namespaces.as_ref()) {
            root.watch(Arc::clone(&jail.channel), namespaces.try_clone().map_err(explained)?)?;
        }
        let owner = Owner::of(&jail, &current, violations)?;
        if let Some((engine, owner)) = engine.as_mut().zip(owner.clone()) {
            engine.serve(owner)?;
        }
        guard.attach(jail.namespaces.take());
        if blueprint.container.is_some() {
            guard.confirm_masks()?;
        }
        if let Some((observer, listener)) = observer.as_mut().zip(jail.listener.take()) {
            observer.serve(listener);
        }
        network.serve(&jail, violations)?;
        let published = network.published.clone();
        let extent = Extent {
            blueprint: current,
            network,
            namespaces,
            watches: Vec::new(),
            granted: Vec::new(),
            paths: Vec::new(),
        };
        Ok(Self {
            jail,
            engine,
            owner,
            observer,
            extent: Arc::new(Mutex::new(Some(extent))),
            services: Vec::new(),
            guard,
            published,
            violations: violations.clone(),
            root,
        })
    }

    /// Listens on the sandbox's own loopback, from outside.
    pub(crate) fn listen(&self, port: u16) -> Result<TcpListener> {
        network::listen(&self.jail.channel, port)
    }

    /// Keeps `service` until the sandbox has ended.
    pub(crate) fn keep(&mut self, service: impl Any + Send) {
        self.services.push(Box::new(service));
    }

    /// Ends everything inside and around the sandbox.
    pub(super) fn stop(mut self, warnings: &mut Vec<String>) -> Result<Remains> {
        let applied = self.jail.applied.clone();
        let cgroup = self.jail.stop();
        // Before the guard looks at what was left, and before a candidate is hashed again.
        let container_images = self.engine.map(|engine| engine.stop(warnings));
        warnings.extend(self.root.iter_mut().flat_map(MachineRoot::finish));
        let Extent { blueprint, network, watches, granted, .. } =
            late::lock(&self.extent).take().expect("only the stop takes it");
        let blueprint = blueprint.get();
        let published = network.published.clone();
        warnings.extend(network.warning.clone());
        let peers = network.peers();
        drop(network);
        drop(self.services);
        if let Some(mut observer) = self.observer {
            warnings.extend(observer.stop());
            if blueprint.audit != Audit::Off {
                self.guard.hear(&observer.saves);
            }
        }
        let earlier = warnings.len();
        let mut held = self.guard.after(warnings);
        for watch in watches {
            held = held.and(watch.finish(warnings));
        }
        held.map_err(|error| error.with_warnings(&warnings[earlier..]))?;
        let enforced = Enforced::new(&blueprint, &applied, peers).with_engine(container_images);
        Ok(Remains { used: cgroup.usage(), enforced, blueprint, published, granted })
    }

    /// Ends a sandbox that will have no report. What its command planted is there all the same.
    pub(super) fn abandon(self, cause: Error) -> Error {
        let mut warnings = Vec::new();
        _ = self.stop(&mut warnings);
        cause.with_warnings(&warnings)
    }
}

/// The part of a blueprint that the kernel enforces. It borrows the mounts, and adds none.
fn for_jail<'a>(
    blueprint: &'a Blueprint,
    relayed: &'a [(Kind, Kind)],
    grants: Grants,
    root: Option<&'a MachineRoot>,
) -> jail::Blueprint<'a> {
    let own = blueprint.mounts.iter().filter(|mount| !matches!(mount.origin, Origin::Carried(_)));
    let mounts = own.map(|mount| {
        let relay = relayed.iter().find(|(granted, _)| *granted == mount.kind);
        let is_socket = blueprint.network.grants_socket(mount);
        jail::Mount {
            target: &mount.target,
            kind: relay.map_or(&mount.kind, |(_, relay)| relay),
            access: if is_socket { Access::Connect } else { mount.access },
            pins: &mount.pins,
        }
    });
    let container = blueprint.container.as_deref();
    jail::Blueprint {
        hostname: container.map_or(jail::HOSTNAME, |container| &container.hostname),
        sibling: container.map(|container| &*container.sibling),
        has_siblings: blueprint.for_containers.is_some(),
        user: blueprint.user,
        mounts: mounts.collect(),
        home: HOME.as_ref(),
        limits: blueprint.limits.for_jail(),
        landlock: blueprint.has(Layer::Landlock),
        seccomp: blueprint.has(Layer::Seccomp),
        watched_calls: observer::watched(blueprint, grants),
        low_ports: blueprint.network.member.is_some(),
        keep_namespaces: grants == Grants::Open
            || !blueprint.guards.watched.is_empty()
            || blueprint.for_containers.is_some()
            || root.is_some(),
        root_has_owners: blueprint.image_has_owners,
        machine: blueprint.machine.as_ref().zip(root).map(|(machine, root)| jail::Machine {
            upper: &root.upper,
            directories: &machine.directories,
            largest_file: root.limit,
        }),
    }
}
