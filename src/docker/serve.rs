//! The engine of `coldroom serve`, for the user's own programs.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::engine::{self, Client, Engine};
use super::http::Service;
use crate::error::Context;
use crate::host_path::draft_name;
use crate::policy::unused::is_in_project;
use crate::policy::{Limits, ONE_ID, Policy, Role};
use crate::sandbox::Sandbox;
use crate::session::Session;
use crate::store::{Store, TempDir};
use crate::text::printable;
use crate::{Error, Result};

/// The most bytes of a path that a socket's address holds.
const LONGEST_PATH: usize = 107;
const GRACE: Duration = Duration::from_secs(10);

pub(crate) struct Server {
    socket: Socket,
    service: Service,
    engine: Arc<Engine>,
    /// It runs no command, and only holds the granted paths with their guards.
    owner: Session,
    _directory: TempDir,
}

/// Dropping it removes the file.
struct Socket {
    path: PathBuf,
    inode: u64,
}

impl Server {
    /// `policy` is the most that a container gets. When this returns, the socket is there.
    pub(crate) fn start(
        store: &Store,
        socket: &Path,
        policy: Policy,
        warn: fn(&str),
    ) -> Result<Self> {
        check(&policy)?;
        let path = vacant(socket)?;
        let most = Policy { env: policy.env.clone(), ..policy.for_containers() };
        // Limits that this host cannot enforce stop the server, and not each of its containers.
        let trial = Sandbox::new(Role::Developer, "/workspace").without_project().store(store);
        trial.policy(most.clone()).start()?.stop()?;

        let directory = engine::make_directory(store)?;
        let (listener, socket) = listen(path)?;
        let owner = Sandbox::new(Role::Developer, "/workspace").without_project().store(store);
        let mut owner = owner.policy(for_owner(policy)).on_warning(warn);
        owner.invocation.spec.served = Some(Arc::new(most));
        // The socket is more than any grant of a directory, so only `--socket` gives it.
        let view = owner.blueprint()?;
        if view.mounts.shows_live(&socket.path) && !view.network.sockets.contains(&socket.path) {
            owner = owner.policy(Policy::new().hide(&socket.path));
        }
        let owner = owner.start()?;
        let held = owner.sandbox().owner.clone().expect("a served sandbox is an owner");
        let engine = Engine::new(Client::User(warn), held, store.clone(), directory.path())?;
        if engine.has_one_id {
            warn(&ONE_ID.replace("this machine", "each container"));
        }
        let service = Service::start(Arc::clone(&engine), listener)?;
        Ok(Self { socket, service, engine, owner, _directory: directory })
    }

    /// Readable if a guard has failed, and the server must stop.
    pub(crate) fn failed(&self) -> Result<BorrowedFd<'_>> {
        self.owner.sandbox().gone()
    }

    /// Gives each container its stop signal, and at most [`GRACE`] to end.
    pub(crate) fn wind_down(&self) {
        thread::scope(|scope| {
            for container in self.engine.all_containers() {
                let patience = container.settings.stop_timeout.map_or(GRACE, |own| own.min(GRACE));
                let signal = container.settings.stop_signal;
                if container.state().status.is_up() {
                    let stop = move || container.stop(&self.engine, signal, Some(patience));
                    // One that gets no thread is killed with the rest.
                    _ = thread::Builder::new().spawn_scoped(scope, stop);
                }
            }
        });
    }

    /// Ends and removes every container.
    pub(crate) fn stop(self) -> Result<()> {
        drop((self.socket, self.service));
        self.engine.end();
        self.owner.stop().map(drop)
    }
}

/// Refuses the keys that a client chooses for each container, or that are about a project.
fn check(policy: &Policy) -> Result<()> {
    let keys = [
        ("image", policy.image.is_some()),
        ("workdir", policy.workdir.is_some()),
        ("publish", !policy.publish.is_empty()),
        ("network", policy.network.is_some() || !policy.network_aliases.is_empty()),
    ];
    if let Some((key, _)) = keys.into_iter().find(|(_, is_given)| *is_given) {
        return Err(Error::invalid(format!("a server cannot have `{key}`"))
            .with_help("its clients choose that for each container"));
    }
    if let Some(path) = policy.hide.iter().chain(&policy.protect).find(|it| is_in_project(it)) {
        let shown = printable(path);
        return Err(Error::invalid(format!("a server has no project in which to find {shown}"))
            .with_help("give `hide` and `protect` absolute paths, such as \"$PWD/**/*.key\""));
    }
    Ok(())
}

/// The paths and their guards, without what each container gets for itself.
fn for_owner(mut policy: Policy) -> Policy {
    policy.clear_hosts();
    policy.host_ports.clear();
    policy.env = Default::default();
    policy.trace = None;
    policy.docker = None;
    policy.docker_lenient = None;
    policy.writable_root = None;
    policy.set_limits(Limits::default());
    policy
}

/// The real path for a new socket. One that a killed server left there is removed.
fn vacant(socket: &Path) -> Result<PathBuf> {
    let shown = printable(socket);
    let absolute = std::path::absolute(socket).cannot_at("find", socket)?;
    let (Some(parent), Some(name)) = (absolute.parent(), absolute.file_name()) else {
        return Err(Error::invalid(format!("{shown} cannot be a socket")));
    };
    if absolute.as_os_str().len() > LONGEST_PATH {
        return Err(Error::invalid(format!("no client could reach {shown}"))
            .with_help(format!("the path of a socket has at most {LONGEST_PATH} bytes")));
    }
    let path = parent.canonicalize().cannot_at("find", parent)?.join(name);
    let Ok(found) = path.symlink_metadata() else { return Ok(path) };
    if !found.file_type().is_socket() {
        return Err(Error::refused(format!("{shown} exists, and is no socket")));
    }
    match UnixStream::connect(&absolute) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            fs::remove_file(&path).cannot_at("remove", socket).map(|()| path)
        }
        _ => Err(Error::refused(format!("a server is listening at {shown}"))
            .with_help("stop it, or name another socket")),
    }
}

/// It has another name at first, so that no client finds it before it is private and listens.
fn listen(path: PathBuf) -> Result<(UnixListener, Socket)> {
    let listen = || {
        let name = draft_name();
        let directory = File::open(path.parent().unwrap_or(&path))?;
        let listener = UnixListener::bind(
            Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(&name),
        )?;
        let draft = path.with_file_name(name);
        let draft = Socket { inode: draft.symlink_metadata()?.ino(), path: draft };
        fs::set_permissions(&draft.path, Permissions::from_mode(0o600))?;
        // A link fails if another server has come meanwhile.
        fs::hard_link(&draft.path, &path)?;
        io::Result::Ok((listener, Socket { path: path.clone(), inode: draft.inode }))
    };
    listen().cannot_at("listen at", &path)
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}
