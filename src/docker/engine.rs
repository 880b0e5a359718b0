//! All that one engine has, and its end.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use coldroom_jail::Ownership;
use rustix::process::{Resource, Rlimit};

use super::catalog::Catalog;
use super::container::{Container, Execs};
use super::events::{Events, Labels};
use super::lock;
use super::networks::Networks;
use super::refusal::{Answer, Refusal};
use super::screen::Notes;
use super::volumes::{Volume, Volumes};
use crate::Result;
use crate::error::Context;
use crate::policy::container::Container as Blueprint;
use crate::policy::{Policy, Role};
use crate::sandbox::{Owner, Sandbox};
use crate::store::{self, Store, TempDir, layout};

/// Marks a temporary directory of the store as an engine's.
const MARK: &str = "containers";
const MOST_WARNINGS: usize = 50;
const MOST_IMAGES_REPORTED: usize = 1000;

/// Whom an engine answers.
#[derive(Clone, Copy)]
pub(super) enum Client {
    /// The user's own programs. The function hears each warning.
    User(fn(&str)),
    /// The commands of its owner.
    Sandbox,
}

/// The most that an engine has at one time. docs/docker.md lists them.
pub(super) struct Most {
    pub(super) containers: usize,
    /// Running containers, and builds.
    pub(super) machines: usize,
    pub(super) execs: usize,
    pub(super) networks: usize,
    pub(super) volumes: usize,
    pub(super) connections: usize,
}

impl Client {
    pub(super) fn most(self) -> Most {
        match self {
            Self::User(_) => Most {
                containers: 4096,
                machines: 1024,
                execs: 8192,
                networks: 1024,
                volumes: 8192,
                connections: 4096,
            },
            Self::Sandbox => Most {
                containers: 128,
                machines: 32,
                execs: 256,
                networks: 32,
                volumes: 256,
                connections: 256,
            },
        }
    }

    pub(super) fn is_sandbox(self) -> bool {
        matches!(self, Self::Sandbox)
    }
}

pub(super) struct Engine {
    pub(super) client: Client,
    pub(super) owner: Arc<Owner>,
    pub(super) store: Store,
    /// For all that ends with the engine.
    pub(super) directory: PathBuf,
    pub(super) images: Catalog,
    pub(super) networks: Networks,
    pub(super) volumes: Volumes,
    pub(super) events: Events,
    pub(super) execs: Execs,
    /// By id. Take it before any container's state.
    pub(super) containers: Mutex<BTreeMap<String, Arc<Container>>>,
    /// Whether containers have uid 0 alone.
    pub(super) has_one_id: bool,
    /// Whether it has more on disk than it may.
    pub(super) is_full: AtomicBool,
    has_ended: AtomicBool,
    load: Mutex<Load>,
    warnings: Mutex<BTreeSet<String>>,
    images_run: Mutex<BTreeSet<String>>,
}

/// What the machines that run now have taken.
#[derive(Default)]
struct Load {
    machines: usize,
    pids: u32,
}

/// The right to run one machine. The engine's end waits until none is left.
pub(super) struct Place {
    engine: Arc<Engine>,
    pids: u32,
}

/// A new directory for an engine. This removes those of engines that were killed.
pub(super) fn make_directory(store: &Store) -> Result<TempDir> {
    let all = layout::tmp(store.path());
    for other in store::names_in(&all)?.iter().map(|name| all.join(name)) {
        let directory = TempDir::inside(&other);
        if directory.join(MARK).exists()
            && let Some(_lock) = store::lock_if_idle(&other)?
        {
            super::catalog::discard_all(store, &directory);
            store::remove_tree(&other)?;
        }
    }
    let directory = store.temp_dir()?;
    fs::create_dir(directory.path().join(MARK)).cannot_at("write in", directory.path())?;
    Ok(directory)
}

impl Engine {
    pub(super) fn new(
        client: Client,
        owner: Arc<Owner>,
        store: Store,
        directory: &Path,
    ) -> Result<Arc<Self>> {
        let ownership = Ownership::detect().cannot("find which ids you have")?;
        let lasting = (!client.is_sandbox()).then(|| layout::volumes(store.path()));
        Ok(Arc::new(Self {
            client,
            owner,
            images: Catalog::new(&store, client.is_sandbox().then_some(directory)),
            networks: Networks::new(),
            volumes: Volumes::new(directory.join("volumes"), lasting, ownership),
            events: Events::default(),
            execs: Execs::default(),
            containers: Mutex::default(),
            has_one_id: matches!(ownership, Ownership::Single { .. }),
            is_full: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            load: Mutex::default(),
            warnings: Mutex::default(),
            images_run: Mutex::default(),
            directory: directory.into(),
            store,
        }))
    }

    pub(super) fn directory_of(&self, container: &str) -> PathBuf {
        self.directory.join(MARK).join(container)
    }

    /// The newest first.
    pub(super) fn all_containers(&self) -> Vec<Arc<Container>> {
        let mut all: Vec<_> = lock(&self.containers).values().cloned().collect();
        all.sort_by_key(|container| std::cmp::Reverse(container.created));
        all
    }

    /// By its id, its name, or the start of its id.
    pub(super) fn container(&self, wanted: &str) -> Answer<Arc<Container>> {
        let all = lock(&self.containers);
        let name = wanted.trim_start_matches('/');
        let named = || all.values().find(|container| container.state().name == name);
        if let Some(container) = all.get(wanted).or_else(named) {
            return Ok(Arc::clone(container));
        }
        let mut matching = all.values().filter(|container| container.id.starts_with(wanted));
        match (matching.next().filter(|_| !wanted.is_empty()), matching.next()) {
            (Some(container), None) => Ok(Arc::clone(container)),
            (Some(_), Some(_)) => {
                Err(Refusal::invalid(format!("{wanted} starts the ids of several containers")))
            }
            (None, _) => Err(Refusal::not_found(format!("No such container: {wanted}"))),
        }
    }

    /// Gives the volume that has the name, if one does.
    pub(super) fn make_volume(&self, name: Option<&str>, labels: Labels) -> Answer<Volume> {
        self.check_room()?;
        let (volume, is_new) = self.volumes.create(name, labels, self.client.most().volumes)?;
        if is_new {
            self.events.add(
                "volume",
                "create",
                &volume.name,
                [("driver".into(), "local".into())].into(),
            );
        }
        Ok(volume)
    }

    pub(super) fn notes(&self) -> Notes {
        Notes::new(self.owner.policy().docker_lenient == Some(true))
    }

    /// Tells the user, once. Not every client shows the warnings that it gets.
    pub(super) fn warn(&self, warning: &str) {
        let mut warnings = lock(&self.warnings);
        if let Client::User(_) = self.client
            && warnings.len() == MOST_WARNINGS
        {
            warnings.clear();
        }
        let is_new = warnings.len() < MOST_WARNINGS && warnings.insert(warning.into());
        if let (Client::User(hear), true) = (self.client, is_new) {
            hear(warning);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::SeqCst)
    }

    /// Refuses what would add to the disk, if the engine may have no more there.
    pub(super) fn check_room(&self) -> Answer<()> {
        if self.has_ended() {
            return Err(Refusal::conflict("the engine has ended"));
        }
        if self.is_full.load(Ordering::Relaxed) {
            return Err(Refusal::forbidden(super::quota::FULL));
        }
        Ok(())
    }

    /// Where no cgroup counts the processes of a sandbox's containers, they divide its limit among
    /// them. So this may lower the policy's.
    pub(super) fn take_place(self: &Arc<Self>, policy: &mut Policy) -> Answer<Place> {
        raise_limit_on_descriptors();
        let is_counted =
            self.owner.cgroup().version(coldroom_jail::cgroup::Controller::Pids).is_some();
        let divided = self.owner.policy().pids.filter(|_| self.client.is_sandbox() && !is_counted);
        let mut load = lock(&self.load);
        // With the load locked, so that the end finds this place or this finds the end.
        self.check_room()?;
        let most = self.client.most().machines;
        if load.machines == most {
            return Err(Refusal::forbidden(format!(
                "this engine runs at most {most} containers at once"
            )));
        }
        let mut pids = 0;
        if let Some(whole) = divided {
            pids = policy.pids.filter(|asked| *asked < whole).unwrap_or(whole.div_ceil(4));
            if pids > whole - load.pids {
                return Err(Refusal::forbidden(format!(
                    "other containers have taken {} of the sandbox's {whole} processes: stop one, \
                     or ask for fewer with `--pids-limit`",
                    load.pids
                )));
            }
            policy.pids = Some(pids);
        }
        load.machines += 1;
        load.pids += pids;
        Ok(Place { engine: Arc::clone(self), pids })
    }

    /// The most that a container gets. Limits that the owner's cgroup has are left to that.
    pub(super) fn most(&self) -> Policy {
        let mut policy = self.owner.policy();
        if self.owner.cgroup().has_limits() {
            policy.memory = None;
            policy.cpus = None;
        }
        policy
    }

    pub(super) fn machine(&self, mut policy: Policy, blueprint: Blueprint) -> Sandbox {
        // Each command is told where it starts. With this, no /workspace is made for the machine.
        policy.workdir = Some("/".into());
        let sandbox = Sandbox::new(Role::Developer, "/workspace").without_project();
        let mut sandbox = sandbox.store(&self.store).policy(policy.writable_root(true));
        self.adopt(&mut sandbox, blueprint);
        sandbox
    }

    /// Makes a machine run beside the owner, and answer to it.
    pub(super) fn adopt(&self, machine: &mut Sandbox, blueprint: Blueprint) {
        machine.invocation.spec.container = Some(Arc::new(blueprint));
        machine.invocation.answers_to =
            self.client.is_sandbox().then(|| self.owner.violations.clone());
    }

    pub(super) fn note_run(&self, image: &str) {
        let mut images = lock(&self.images_run);
        if images.len() < MOST_IMAGES_REPORTED {
            images.insert(image.into());
        }
    }

    /// Returns once nothing runs, and nothing can start. Gives the warnings, and the images that ran.
    pub(super) fn end(&self) -> (Vec<String>, Vec<String>) {
        self.has_ended.store(true, Ordering::SeqCst);
        while lock(&self.load).machines > 0 {
            self.all_containers().iter().for_each(|container| container.abort());
            std::thread::sleep(Duration::from_millis(5));
        }
        let containers = std::mem::take(&mut *lock(&self.containers));
        containers.values().for_each(|container| container.release());
        self.images.end();
        let [warnings, images] =
            [&self.warnings, &self.images_run].map(|set| lock(set).iter().cloned().collect());
        (warnings, images)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut load = lock(&self.engine.load);
        load.machines -= 1;
        load.pids -= self.pids;
    }
}

/// A container takes about thirty, and the usual soft limit is 1,024.
fn raise_limit_on_descriptors() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
        let wanted = maximum.unwrap_or(u64::MAX).min(1 << 20).max(current.unwrap_or(0));
        // With fewer, a container fails to start and says why.
        _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    });
}
