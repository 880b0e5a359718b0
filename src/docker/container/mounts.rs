//! A container's binds, volumes and tmpfs mounts.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use bollard_stubs::models::{self as api, HostConfig, MountType};

use crate::docker::engine::Engine;
use crate::docker::events::Labels;
use crate::docker::files::Files;
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::Notes;
use crate::docker::volumes::Volume;
use crate::error::Context;
use crate::image::tar_reader::clean;
use crate::policy::container::{ContainerMount, Content, check_lendable};
use crate::policy::host::ResolvedPath;
use crate::policy::{Access, Kind, engine as own_engine};
use crate::store::FileLock;

const MOST: usize = 256;
const LONGEST_PATH: usize = 4095;
/// Where clients expect an engine's socket.
const USUAL_SOCKETS: [&str; 2] = ["/var/run/docker.sock", "/run/docker.sock"];

#[derive(Clone)]
pub(in crate::docker) struct Mount {
    pub(in crate::docker) target: PathBuf,
    pub(in crate::docker) source: Source,
    pub(in crate::docker) is_read_only: bool,
    /// The options, as the client wrote them.
    pub(in crate::docker) mode: String,
}

#[derive(Clone)]
pub(in crate::docker) enum Source {
    /// As the client wrote it. It is looked up at each start.
    Bind {
        path: PathBuf,
    },
    Volume {
        volume: Volume,
        takes_image_files: bool,
    },
    Memory {
        size: Option<u64>,
    },
}

/// A mount that is asked for, before anything is made for it.
pub(in crate::docker) struct Request {
    target: PathBuf,
    wanted: Wanted,
    is_read_only: bool,
    mode: String,
}

enum Wanted {
    Bind { path: PathBuf, may_be_made: bool },
    Volume { name: Option<String>, labels: Labels, takes_image_files: bool },
    Memory { size: Option<u64> },
}

/// Reads `Binds`, `Mounts`, `Tmpfs` and `ShmSize`. `volumes` are the paths that get an anonymous one.
pub(in crate::docker) fn requests(
    host: &HostConfig,
    volumes: &[String],
    notes: &mut Notes,
) -> Answer<Vec<Request>> {
    let mut all = Vec::new();
    for bind in host.binds.iter().flatten() {
        all.push(Request::of_bind(bind, notes)?);
    }
    for mount in host.mounts.iter().flatten() {
        all.push(Request::of_mount(mount)?);
    }
    for (target, options) in host.tmpfs.iter().flatten() {
        all.push(Request::of_tmpfs(target, options, notes)?);
    }
    let mut unless_taken = Vec::new();
    if let Some(size) = host.shm_size.filter(|size| *size > 0) {
        unless_taken.push(Request::new("/dev/shm", Wanted::Memory { size: Some(size as u64) })?);
    }
    for target in volumes {
        unless_taken.push(Request::new(&format!("/{target}"), Wanted::volume(None))?);
    }
    if all.len() + unless_taken.len() > MOST {
        return Err(too_many());
    }
    for (index, request) in all.iter().enumerate() {
        if all[..index].iter().any(|other| other.target == request.target) {
            return Err(Refusal::invalid(format!(
                "Duplicate mount point: {}",
                request.target.display()
            )));
        }
    }
    for request in unless_taken {
        if all.iter().all(|other| other.target != request.target) {
            all.push(request);
        }
    }
    Ok(all)
}

fn too_many() -> Refusal {
    Refusal::invalid(format!("a container may have at most {MOST} mounts"))
}

impl Wanted {
    fn volume(name: Option<&str>) -> Self {
        Self::Volume { name: name.map(Into::into), labels: Labels::new(), takes_image_files: true }
    }
}

impl Request {
    fn new(target: &str, wanted: Wanted) -> Answer<Self> {
        let path = absolute(target).map(|path| Path::new("/").join(clean(path)))?;
        if path.parent().is_none() {
            return Err(Refusal::invalid("invalid mount: its destination cannot be /"));
        }
        Ok(Self { target: path, wanted, is_read_only: false, mode: String::new() })
    }

    /// `[SOURCE:]TARGET[:OPTIONS]`
    fn of_bind(written: &str, notes: &mut Notes) -> Answer<Self> {
        let (source, target, mode) = match written.split(':').collect::<Vec<_>>()[..] {
            [target] => (None, target, ""),
            [source, target] => (Some(source), target, ""),
            [source, target, mode] => (Some(source), target, mode),
            _ => return Err(Refusal::invalid(format!("invalid volume specification: {written}"))),
        };
        let wanted = match source.filter(|source| source.starts_with('/')) {
            Some(path) => Wanted::Bind { path: absolute(path)?.into(), may_be_made: true },
            None => Wanted::volume(source),
        };
        let mut request = Self { mode: mode.into(), ..Self::new(target, wanted)? };
        for option in mode.split(',') {
            match (option, &mut request.wanted) {
                ("ro", _) => request.is_read_only = true,
                ("nocopy", Wanted::Volume { takes_image_files, .. }) => *takes_image_files = false,
                // These are about SELinux's labels and Docker Desktop's caches, of which there are none.
                (
                    "" | "rw" | "private" | "rprivate" | "z" | "Z" | "cached" | "delegated"
                    | "consistent",
                    _,
                ) => {}
                ("shared" | "rshared" | "slave" | "rslave", _) => {
                    notes.warn(format!("`{option}` has no effect: mounts do not propagate"))
                }
                _ => return Err(Refusal::invalid(format!("invalid mode: {option}"))),
            }
        }
        Ok(request)
    }

    fn of_mount(mount: &api::Mount) -> Answer<Self> {
        let source = mount.source.as_deref().filter(|source| !source.is_empty());
        let wanted = match mount.typ {
            Some(MountType::BIND) => Wanted::Bind {
                path: absolute(source.unwrap_or_default())?.into(),
                may_be_made: mount
                    .bind_options
                    .as_ref()
                    .is_some_and(|it| it.create_mountpoint == Some(true)),
            },
            Some(MountType::VOLUME) => {
                let options = mount.volume_options.clone().unwrap_or_default();
                Wanted::Volume {
                    name: source.map(Into::into),
                    labels: options.labels.into_iter().flatten().collect(),
                    takes_image_files: options.no_copy != Some(true),
                }
            }
            Some(MountType::TMPFS) => {
                let size = mount.tmpfs_options.as_ref().and_then(|options| options.size_bytes);
                Wanted::Memory { size: size.filter(|size| *size > 0).map(|size| size as u64) }
            }
            _ => return Err(Refusal::invalid("a mount's type must be bind, volume or tmpfs")),
        };
        let target = mount.target.as_deref().unwrap_or_default();
        Ok(Self { is_read_only: mount.read_only == Some(true), ..Self::new(target, wanted)? })
    }

    fn of_tmpfs(target: &str, options: &str, notes: &mut Notes) -> Answer<Self> {
        let mut request = Self::new(target, Wanted::Memory { size: None })?;
        for option in options.split(',') {
            match option.split_once('=') {
                Some(("size", size)) => {
                    let size = size
                        .parse::<crate::policy::units::Size>()
                        .map_err(|why| Refusal::invalid(format!("invalid tmpfs size: {why}")))?;
                    request.wanted = Wanted::Memory { size: Some(size.into()) };
                }
                _ if option == "ro" => request.is_read_only = true,
                _ if ["", "rw", "exec", "nosuid", "nodev", "mode=1777"].contains(&option) => {}
                _ => notes.warn(format!("the tmpfs option `{option}` has no effect in Coldroom")),
            }
        }
        Ok(request)
    }
}

fn absolute(path: &str) -> Answer<&Path> {
    if path.starts_with('/') && path.len() <= LONGEST_PATH && !path.contains('\0') {
        return Ok(path.as_ref());
    }
    Err(Refusal::invalid(format!("invalid mount path: `{path}` must be absolute")))
}

/// Checks each bind, and makes what is missing. `inherited` are the mounts of `VolumesFrom`.
pub(in crate::docker) fn provide(
    engine: &Engine,
    mut requests: Vec<Request>,
    mut inherited: Vec<Mount>,
    notes: &mut Notes,
) -> Answer<(Vec<Mount>, Vec<FileLock>)> {
    let is_anonymous =
        |request: &Request| matches!(request.wanted, Wanted::Volume { name: None, .. });
    requests.retain(|request| {
        !is_anonymous(request) || inherited.iter().all(|it| it.target != request.target)
    });
    inherited.retain(|mount| requests.iter().all(|request| request.target != mount.target));
    if requests.len() + inherited.len() > MOST {
        return Err(too_many());
    }
    // A refusal should leave no volume behind.
    requests.sort_by_key(|request| matches!(request.wanted, Wanted::Volume { .. }));
    let mut mounts = inherited;
    for Request { target, wanted, mut is_read_only, mode } in requests {
        let source = match wanted {
            Wanted::Memory { size } => Source::Memory { size },
            Wanted::Bind { path, may_be_made } => {
                let real = look_up(engine, &path, may_be_made)?;
                is_read_only = is_read_only || !check_writable(engine, &real, notes)?;
                Source::Bind { path }
            }
            Wanted::Volume { name, labels, takes_image_files } => Source::Volume {
                volume: engine.make_volume(name.as_deref(), labels)?,
                takes_image_files,
            },
        };
        mounts.push(Mount { target, source, is_read_only, mode });
    }
    let locks =
        mounts.iter().filter_map(Mount::volume).map(Volume::hold).collect::<crate::Result<_>>()?;
    Ok((mounts, locks))
}

/// The real path of a bind's source in the owner's view.
fn look_up(engine: &Engine, written: &Path, may_be_made: bool) -> Answer<PathBuf> {
    let shown = written.display();
    let is_sandbox = engine.client.is_sandbox();
    let is_usual_socket = USUAL_SOCKETS.iter().any(|usual| written == Path::new(usual));
    let path = match is_sandbox {
        true if is_usual_socket => own_engine::SOCKET.into(),
        true => written.to_owned(),
        // The user's own links lie outside the grants too.
        false => ResolvedPath::of(written).cannot_at("find", written)?.real,
    };
    let inside = engine.owner.inside()?;
    let found = inside.act(|root| Files(root.as_fd()).resolve(&path))?;
    let found = found.map_err(|error| Refusal::invalid(format!("cannot bind {shown}: {error}")))?;
    let view = engine.owner.blueprint();
    let holder = view.mounts.supplying(&found.real);
    let is_granted = holder.is_live() || view.network.grants_socket(holder);
    if holder.kind == Kind::Hidden {
        let rule = &holder.origin;
        return Err(Refusal::forbidden(format!("cannot bind {shown}: it is hidden ({rule})")));
    }
    if !is_sandbox && !is_granted {
        let help = match is_usual_socket {
            true => "bind this server's own socket, and name it with `--socket` too".into(),
            false => {
                format!("start Coldroom with `--ro {shown}`, `--rw {shown}` or `--socket {shown}`")
            }
        };
        return Err(Refusal::forbidden(format!(
            "cannot bind {shown}: it is not granted\nhelp: {help}"
        )));
    }
    check_lendable(&view, &found.real)?;
    if !found.exists {
        let missing = || {
            Refusal::invalid(format!(
                "bind source path does not exist: {shown}, and it cannot be made\nhelp: make it \
                 first, or give a tester that folder with `--scratch`"
            ))
        };
        if !may_be_made || view.mounts.deciding(&found.real).access != Access::Write {
            return Err(missing());
        }
        let _writing = engine.owner.begin_writing();
        inside
            .act(|root| Files(root.as_fd()).make_directories(&found.real))?
            .map_err(|_| missing())?;
    }
    Ok(found.real)
}

/// For a bind that is to be writable. Returns whether any of it is.
fn check_writable(engine: &Engine, real: &Path, notes: &mut Notes) -> Answer<bool> {
    let view = engine.owner.blueprint();
    let top = view.mounts.deciding(real);
    if top.access == Access::Write || view.network.grants_socket(top) {
        return Ok(true);
    }
    let shown = real.display();
    if engine.client.is_sandbox() {
        notes.warn(format!(
            "{shown} is read-only in the container, as in the sandbox: {}",
            top.origin
        ));
    } else {
        notes.lacks(
            &format!("writing to {shown}"),
            &format!("it is read-only ({}), so add `:ro`", top.origin),
        )?;
    }
    Ok(view.mounts.within(real).any(|under| under.access == Access::Write))
}

impl Mount {
    pub(in crate::docker) fn volume(&self) -> Option<&Volume> {
        match &self.source {
            Source::Volume { volume, .. } => Some(volume),
            _ => None,
        }
    }

    pub(super) fn takes_image_files(&self) -> bool {
        matches!(self.source, Source::Volume { takes_image_files: true, .. }) && !self.is_read_only
    }

    pub(super) fn for_policy(&self, engine: &Engine) -> Answer<ContainerMount> {
        let content = match &self.source {
            Source::Bind { path } => Content::Borrowed(look_up(engine, path, false)?),
            Source::Volume { volume, .. } => Content::Volume(volume.data()),
            Source::Memory { size } => Content::Memory { size: *size },
        };
        Ok(ContainerMount { target: self.target.clone(), content, is_read_only: self.is_read_only })
    }
}
