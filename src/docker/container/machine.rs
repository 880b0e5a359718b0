//! The machine on which a container runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, BufReader, BufWriter, Seek};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock, Weak};

use rustix::io::Errno;

use super::mounts::Source;
use super::{Container, user};
use crate::docker::engine::{Engine, Place};
use crate::docker::files::{Extent, Files, Owners, Unpacking};
use crate::docker::networks::{self, NONE, Neighbours};
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::{SHORT_ID, lock};
use crate::error::Context;
use crate::image::limits::MAX_GIB;
use crate::policy::container::Container as Blueprint;
use crate::policy::{Limits, ONE_ID, Policy};
use crate::sandbox::Writing;
use crate::sandbox::process::{Launch, NotStarted, Process, TerminalSize};
use crate::session::Session;
use crate::{Error, Result, exit_code};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Command,
    /// To copy from or to a container that is stopped. It has no network.
    Files,
}

/// Dropping it kills everything inside.
pub(in crate::docker) struct Machine {
    /// Whoever uses it shares the lock, so that nothing of it is left once it has ended.
    live: RwLock<Option<Live>>,
    is_killed: AtomicBool,
    engine: Weak<Engine>,
    /// Its container's, at the start.
    name: String,
    pub(super) address: Option<Ipv4Addr>,
    pub(in crate::docker) ports: Vec<Port>,
    /// Whether it has the engine's network grants.
    pub(in crate::docker) leads_out: bool,
}

/// The fields go in the order of ending.
struct Live {
    session: Session,
    _writing: Option<Writing>,
    _place: Place,
}

/// A published port. Before the start, `outside` is 0 where a free one is to be picked.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::docker) struct Port {
    pub(in crate::docker) inside: u16,
    pub(in crate::docker) outside: u16,
}

/// What is left out is the container's own.
#[derive(Default)]
pub(in crate::docker) struct Command<'a> {
    pub(in crate::docker) words: &'a [String],
    pub(in crate::docker) env: &'a [String],
    pub(in crate::docker) user: Option<&'a str>,
    pub(in crate::docker) directory: Option<&'a str>,
    pub(in crate::docker) terminal: Option<TerminalSize>,
    pub(in crate::docker) has_input: bool,
}

pub(in crate::docker) struct Failure {
    pub(in crate::docker) exit_code: u8,
    pub(in crate::docker) refusal: Refusal,
}

impl<T: Into<Refusal>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self { exit_code: exit_code::NOT_EXECUTABLE, refusal: cause.into() }
    }
}

impl Machine {
    pub(super) fn start(
        engine: &Arc<Engine>,
        container: &Arc<Container>,
        purpose: Purpose,
    ) -> Answer<Self> {
        let mut policy = policy_of(engine, container, purpose);
        let leads_out = policy.network().has_tcp() || !policy.secrets.is_empty();
        let place = engine.take_place(&mut policy)?;
        let may_write = container
            .mounts
            .iter()
            .any(|it| matches!(it.source, Source::Bind { .. }) && !it.is_read_only);
        let writing = may_write.then(|| engine.owner.begin_writing());
        fs::create_dir_all(&container.directory).cannot_at("create", &container.directory)?;
        let neighbours =
            Neighbours { engine: Arc::downgrade(engine), container: Arc::downgrade(container) };
        let blueprint = Blueprint {
            id: container.id[..SHORT_ID].into(),
            hostname: container.settings.hostname.clone(),
            hosts: container.settings.hosts.clone(),
            mounts: container
                .mounts
                .iter()
                .map(|mount| mount.for_policy(engine))
                .collect::<Answer<_>>()?,
            upper: Some(container.directory.join("root")),
            directory: Some(Arc::new(neighbours)),
            ..engine.owner.container()
        };
        let session = engine.machine(policy, blueprint).start()?;
        session.warnings().iter().filter(|it| *it != ONE_ID).for_each(|it| engine.warn(it));
        let address = session.sandbox().address()?;
        let name = container.state().name.clone();
        let mut machine = Self {
            live: RwLock::new(Some(Live { session, _writing: writing, _place: place })),
            is_killed: AtomicBool::new(false),
            engine: Arc::downgrade(engine),
            name,
            address,
            ports: Vec::new(),
            leads_out,
        };
        machine.furnish(engine, container)?;
        if address.is_some() {
            let published =
                container.settings.ports.iter().map(|port| machine.publish(engine, *port));
            machine.ports = published.collect::<Answer<_>>()?;
        }
        Ok(machine)
    }

    /// Fills its new volumes and makes its working directory, before the root may be sealed.
    fn furnish(&self, engine: &Engine, container: &Container) -> Answer<()> {
        let directory = Path::new(&container.settings.directory);
        let unfilled = container.mounts.iter().filter(|mount| mount.takes_image_files());
        let mut empty: Vec<&Path> = unfilled.map(|mount| mount.target.as_path()).collect();
        self.act(|files| {
            empty.retain(|target| files.is_empty_directory(target).unwrap_or(false));
            files.make_directories(directory).map(drop)
        })?
        .cannot_at("make the working directory", directory)?;
        self.fill_volumes(engine, container, &empty)?;
        if container.settings.has_read_only_root {
            self.with(|session| session.sandbox().seal_root())?;
        }
        Ok(())
    }

    /// Gives each the files that it covers, which only another machine can see.
    fn fill_volumes(
        &self,
        engine: &Engine,
        container: &Container,
        targets: &[&Path],
    ) -> Answer<()> {
        let mut covered: Vec<PathBuf> = Vec::new();
        if let Some((image, _)) = lock(&container.held).as_ref().filter(|_| !targets.is_empty()) {
            let tree = image.tree()?;
            covered.extend(targets.iter().filter_map(|target| tree.resolve(target).ok()?));
        }
        if covered.is_empty() {
            return Ok(());
        }
        let mut policy = engine.most().image(&container.image);
        policy.clear_network();
        policy.set_limits(Limits::default());
        policy.gpu = None;
        policy.device.clear();
        let bare = engine.machine(policy, engine.owner.container()).start()?;
        for path in &covered {
            let mut tar = tempfile::tempfile_in(&engine.directory).cannot("fill a volume")?;
            let name = path.strip_prefix("/").unwrap_or(path);
            let pack =
                |files: Files| files.pack(path, name, Extent::OneMount, &mut BufWriter::new(&tar));
            let packed = bare.sandbox().inside()?.act(|root| pack(Files(root.as_fd())))?;
            packed.and_then(|()| tar.rewind()).cannot_at("read the image's", path)?;
            self.unpack(engine, BufReader::new(tar), "/".as_ref(), Owners::AsInArchive, true)?;
        }
        Ok(())
    }

    fn publish(&self, engine: &Engine, Port { inside, outside }: Port) -> Answer<Port> {
        let listener = match engine.client.is_sandbox() {
            true => engine.owner.listen(outside),
            false => TcpListener::bind((Ipv4Addr::LOCALHOST, outside))
                .cannot(&format!("publish on 127.0.0.1:{outside}")),
        };
        // Clients look for these words, to try another port.
        let listener = listener.map_err(|error| {
            let cause = match outside {
                1..1024 => "a port below 1024 needs root, or the port is already allocated",
                _ => "the port is already allocated",
            };
            Error::failed(format!("{error}; {cause}"))
        })?;
        let outside = listener.local_addr().cannot("read a listener's port")?.port();
        self.with(|session| session.sandbox().forward(listener, inside))?;
        Ok(Port { inside, outside })
    }

    pub(in crate::docker) fn with<T>(&self, work: impl FnOnce(&Session) -> Result<T>) -> Answer<T> {
        let live = self.live.read().unwrap_or_else(PoisonError::into_inner);
        let live =
            live.as_ref().ok_or_else(|| Refusal::conflict("the container is not running"))?;
        Ok(work(&live.session)?)
    }

    /// Works on its files, as its root user.
    pub(in crate::docker) fn act<T>(&self, work: impl FnOnce(&Files) -> T) -> Answer<T> {
        self.with(|session| session.sandbox().inside()?.act(|root| work(&Files(root.as_fd()))))
    }

    pub(in crate::docker) fn unpack(
        &self,
        engine: &Engine,
        tar: impl io::Read,
        into: &Path,
        owners: Owners,
        may_change_kind: bool,
    ) -> Answer<()> {
        let is_limited = self.with(|session| Ok(!session.sandbox().context.counters.is_empty()))?;
        let how = Unpacking {
            owners,
            may_change_kind,
            may_fill_memory: !is_limited,
            most_bytes: MAX_GIB << 30,
            is_wanted: &|| !self.is_killed() && engine.check_room().is_ok(),
        };
        self.act(|files| files.unpack(tar, into, &how))?.map_err(|error| match error.kind() {
            io::ErrorKind::ReadOnlyFilesystem => Refusal::forbidden(error.to_string()),
            _ => Refusal::invalid(format!("cannot unpack the archive: {error}")),
        })
    }

    pub(in crate::docker) fn spawn(
        &self,
        engine: &Engine,
        container: &Container,
        command: &Command,
    ) -> Result<Process, Failure> {
        let settings = &container.settings;
        let account = user::find(engine, self, settings, command.user)?;
        let mut env: BTreeMap<OsString, OsString> =
            self.with(|session| Ok(session.sandbox().context.env.iter().cloned().collect()))?;
        env.remove(std::ffi::OsStr::new("PWD"));
        let terminal = command.terminal.map(|_| ("TERM", "xterm"));
        for (name, value) in [("HOME", account.home.as_str()), ("HOSTNAME", &settings.hostname)]
            .into_iter()
            .chain(terminal)
        {
            env.entry(name.into()).or_insert(value.into());
        }
        for entry in settings.given_env.iter().chain(command.env) {
            match entry.split_once('=') {
                Some((name, value)) => env.insert(name.into(), value.into()),
                None => env.remove(std::ffi::OsStr::new(entry)),
            };
        }
        let is_root = (account.uid, account.gid, &account.groups[..]) == (0, 0, &[0]);
        let launch = Launch {
            command: command.words.into(),
            env,
            folder: command.directory.unwrap_or(&settings.directory).into(),
            account: (!is_root && !engine.has_one_id).then_some(account),
            terminal: command.terminal,
            has_input: command.has_input,
        };
        // Docker's client reads the exit code from these words.
        self.with(|session| Ok(session.spawn(&launch)))?.map_err(|cause| {
            let (exit_code, why) = match cause {
                NotStarted::Other(error) => return error.into(),
                NotStarted::Program(Errno::NOENT | Errno::NOTDIR)
                    if command.words[0].contains('/') =>
                {
                    (exit_code::NOT_FOUND, "no such file or directory".into())
                }
                NotStarted::Program(Errno::NOENT | Errno::NOTDIR) => {
                    (exit_code::NOT_FOUND, "executable file not found in $PATH".into())
                }
                NotStarted::Program(errno) => {
                    (exit_code::NOT_EXECUTABLE, errno.to_string().to_lowercase())
                }
            };
            Failure {
                exit_code,
                refusal: Refusal::invalid(format!("exec: {:?}: {why}", command.words[0])),
            }
        })
    }

    pub(in crate::docker) fn is_killed(&self) -> bool {
        self.is_killed.load(Ordering::Relaxed)
    }

    /// Does not wait.
    pub(super) fn kill(&self) {
        if !self.is_killed.swap(true, Ordering::Relaxed) {
            _ = self.with(|session| {
                session.sandbox().kill();
                Ok(())
            });
        }
    }

    /// Returns once nothing of it is left. Gives the cause, if a guard had stopped it.
    pub(super) fn end(&self) -> Option<String> {
        self.kill();
        let mut live = self.live.write().unwrap_or_else(PoisonError::into_inner);
        let Live { session, _writing, _place } = live.take()?;
        let known = session.warnings().len();
        let report = match session.stop() {
            Ok(report) => report,
            Err(error) => return Some(Refusal::from(error).message),
        };
        let engine = self.engine.upgrade()?;
        report.warnings().iter().skip(known).for_each(|warning| engine.warn(warning));
        // A sandbox's own report has those of its containers.
        let run = report.run.as_ref().filter(|_| !report.violations().is_empty());
        if let Some(run) = run.and_then(|run| run.file_name()) {
            engine.warn(&format!(
                "the container {} was denied something: see `coldroom audit {}`",
                self.name,
                run.display()
            ));
        }
        None
    }
}

fn policy_of(engine: &Engine, container: &Container, purpose: Purpose) -> Policy {
    let settings = &container.settings;
    let mut policy = engine.most().image(&container.image);
    let mut limits = policy.limits();
    limits.memory = settings.limits.memory.or(limits.memory);
    limits.cpus = settings.limits.cpus.or(limits.cpus);
    limits.pids = settings.limits.pids.or(limits.pids);
    policy.set_limits(limits);
    policy.device.clone_from(&settings.devices);
    policy.gpu = settings.has_gpu.then_some(true);
    let alias = (purpose == Purpose::Command).then(|| alias_of(engine, container));
    let state = container.state();
    if purpose == Purpose::Files || !state.leads_out() {
        policy.clear_network();
    }
    if let Some(alias) = alias.filter(|_| !state.endpoints.contains_key(NONE)) {
        policy.network = Some(networks::of_sandboxes());
        policy.network_aliases = Vec::from_iter(alias.parse());
    }
    policy
}

/// The word from which its address comes. A container that takes another's name so takes its
/// address too, which a proxy that looks names up only once relies on.
fn alias_of(engine: &Engine, container: &Container) -> String {
    let name = container.state().name.clone();
    let is_taken = engine.all_containers().iter().any(|other| {
        let state = other.state();
        other.id != container.id && state.status.is_up() && state.started_as == name
    });
    let word = if is_taken { container.id.clone() } else { name };
    let digest = crate::audit::digest(format!("{} {word}", engine.directory.display()));
    container.state().started_as = word;
    format!("c{}", &digest[digest.len() - SHORT_ID..])
}
