//! Snapshots a machine, at a moment when nothing in it runs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use coldroom_jail::Steward;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::freeze::Paused;
use super::{PausedSession, Session, lock};
use crate::error::Context;
use crate::image::snapshot::{Baseline, Machine, Mapped};
use crate::image::{self, Image};
use crate::policy::{Access, Kind, Origin};
use crate::store::Store;
use crate::text::printable;
use crate::{Error, ErrorKind, Result};

/// The files of a machine at one moment, as an image in the store. To fork the machine, give its
/// [`digest`](Self::digest) to [`Policy::image`](crate::Policy::image).
///
/// It stays until `coldroom image rm`, which is refused while this value lives.
pub struct Snapshot {
    store: Store,
    image: Image,
    warnings: Vec<String>,
}

impl Snapshot {
    /// `sha256:` and 64 hexadecimal digits.
    pub fn digest(&self) -> &str {
        &self.image.details.digest
    }

    /// Gives it a name, such as `my-app:ready`, which another image may have had.
    pub fn tag(&self, name: &str) -> Result<()> {
        image::tag(&self.store, name, &self.image)
    }

    /// One for each place that the machine can write and that the snapshot does not hold.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("digest", &self.digest()).finish_non_exhaustive()
    }
}

/// What a session keeps from one snapshot to the next.
#[derive(Default)]
pub(super) struct Snapshots {
    /// The store that the sandbox was given, if any.
    store: Option<PathBuf>,
    /// It is locked during a snapshot.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    steward: Option<Steward>,
    last: Option<Baseline>,
}

impl Snapshots {
    pub(super) fn new(store: Option<&Path>) -> Self {
        let store = store.map(Into::into).or_else(|| Store::default_dir().ok());
        Self { store: store.and_then(|path| std::path::absolute(path).ok()), ..Self::default() }
    }
}

impl Session {
    /// Stores the root of a machine, which is a sandbox with an image and a writable root.
    /// Meanwhile every process in it is stopped, and new commands wait.
    ///
    /// The snapshot has files and no processes. It has no project or grant, since those are the
    /// host's. Only what changed since the last one is stored, and if nothing did, the digest is the
    /// same.
    ///
    /// ```no_run
    /// use coldroom::{Exec, Policy, Role, Sandbox};
    ///
    /// let machine = |image: &str| {
    ///     let policy = Policy::new().image(image).writable_root(true);
    ///     Sandbox::new(Role::Developer, ".").without_project().policy(policy).start()
    /// };
    /// let first = machine("debian:12")?;
    /// first.exec(Exec::new(["touch", "/etc/ready"]))?;
    /// let fork = machine(first.snapshot()?.digest())?;
    /// assert!(fork.exec(Exec::new(["test", "-f", "/etc/ready"]))?.success());
    /// # Ok::<(), coldroom::Error>(())
    /// ```
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.pause_machine()?.snapshot()
    }

    /// Like [`Self::snapshot`], but `gc` removes the image once it is not in use.
    pub(crate) fn snapshot_image(&self) -> Result<Image> {
        self.pause_machine()?.into_image(&self.snapshot_store()?)
    }

    pub(super) fn pause_machine(&self) -> Result<PausedSession<'_>> {
        self.machine()?;
        self.pause_all()
    }

    /// The base image and the upper directory.
    fn machine(&self) -> Result<(&Image, &Path)> {
        if self.candidate.is_some() {
            return Err(Error::refused("a tester's sandbox cannot be snapshotted").with_help(
                "what a tester writes is thrown away; snapshot a developer's machine instead",
            ));
        }
        self.blueprint.image().zip(self.sandbox.machine_root()).ok_or_else(|| {
            Error::invalid("this sandbox is not a machine, so it has no root to snapshot").with_help(
                "start it with `--image REF --writable-root`; for a project, use `freeze --sandbox`",
            )
        })
    }

    fn has_ended(&self) -> bool {
        let is_gone = |gone| {
            let mut fds = [PollFd::from_borrowed_fd(gone, PollFlags::IN)];
            rustix::event::poll(&mut fds, Some(&Timespec::default())) == Ok(1)
        };
        lock(&self.conclusion).is_none() || self.sandbox.gone().is_ok_and(is_gone)
    }

    fn snapshot_store(&self) -> Result<Store> {
        Store::open(self.snapshots.store.clone().map_or_else(Store::default_dir, Ok)?)
    }

    fn left_out(&self) -> Vec<String> {
        let shared = self.blueprint.mounts.iter().filter(|mount| {
            mount.access == Access::Write
                && matches!(mount.kind, Kind::Bind { .. })
                && !matches!(mount.origin, Origin::Cache(_))
                && !mount.target.starts_with("/dev")
        });
        let warning = |target: &Path| {
            format!("the snapshot does not hold {}, which is the host's", printable(target))
        };
        shared.map(|mount| warning(&mount.target)).collect()
    }
}

impl PausedSession<'_> {
    pub(super) fn snapshot(self) -> Result<Snapshot> {
        self.snapshot_for(None)
    }

    /// With an `owner`, the image is an intermediate one that stays while that directory exists.
    pub(super) fn snapshot_for(self, owner: Option<PathBuf>) -> Result<Snapshot> {
        let warnings = self.session.left_out();
        let store = self.session.snapshot_store()?;
        let image = self.into_image(&store)?;
        match owner {
            Some(owner) => image::keep_for(&store, &image, &owner)?,
            None => image::keep(&image)?,
        }
        Ok(Snapshot { store, image, warnings })
    }

    fn into_image(mut self, store: &Store) -> Result<Image> {
        let session = self.session;
        let (base, upper) = session.machine()?;
        let State { steward, last } = &mut *lock(&session.snapshots.state);
        let steward = match steward {
            Some(steward) => steward,
            None => steward.insert(Steward::new().cannot("read the machine's files")?),
        };
        let machine = Machine { store, steward, base, upper };
        let taken = self.while_still("snapshot", |paused| {
            machine.snapshot(last.as_ref(), &Mapped::read(&paused.memory_maps()))
        });
        // Its upper directory may have been half removed.
        if session.has_ended() {
            return Err(Error::new(ErrorKind::NotFound, "the sandbox ended during the snapshot"));
        }
        let (image, baseline) = taken?;
        *last = Some(baseline);
        Ok(image)
    }

    fn memory_maps(&self) -> Vec<PathBuf> {
        match (&*lock(&self.session.pause), &self.still) {
            (Some(pause), Some(threads)) => pause.memory_maps(threads),
            _ => Vec::new(),
        }
    }
}
