//! A container: a machine that runs beside another sandbox, and sees the host only through it.
//!
//! A bind is a copy of that sandbox's own mounts, so whatever is read-only, hidden or protected
//! there is so here. Pins and watches are not mounts in view, and so are made again.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coldroom_jail::Sibling;

use super::draft::Draft;
use super::guards::{Guards, Mask, Watched};
use super::host::{overlap, rebase};
use super::hosts::{Directory, Network};
use super::{Access, Blueprint, ImageRoot, Kind, Mount, Origin, grants};
use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Container {
    /// The other sandbox, as it is now.
    pub(crate) beside: Arc<Blueprint>,
    pub(crate) sibling: Arc<Sibling>,
    /// Whether it is a step of a build, which has the user and the variables of any machine.
    pub(crate) is_build: bool,
    /// Twelve hexadecimal digits.
    pub(crate) id: String,
    pub(crate) hostname: String,
    /// More lines of /etc/hosts.
    pub(crate) hosts: Vec<(String, IpAddr)>,
    pub(crate) mounts: Vec<ContainerMount>,
    /// Holds what it writes to its root, from one start to the next.
    pub(crate) upper: Option<PathBuf>,
    pub(crate) directory: Option<Arc<dyn Directory>>,
}

#[derive(Debug, Clone)]
pub(crate) struct ContainerMount {
    pub(crate) target: PathBuf,
    pub(crate) content: Content,
    pub(crate) is_read_only: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Content {
    /// A path in the other sandbox's view, with no symlink in it.
    Borrowed(PathBuf),
    /// A directory in the store.
    Volume(PathBuf),
    Memory {
        size: Option<u64>,
    },
}

impl ContainerMount {
    /// What the other sandbox calls a path of the container, if that is in a bind.
    pub(crate) fn source_of(mounts: &[Self], path: &Path) -> Option<PathBuf> {
        let holders = mounts.iter().filter(|mount| path.starts_with(&mount.target));
        let deepest = holders.max_by_key(|mount| mount.target.iter().count())?;
        let Content::Borrowed(source) = &deepest.content else { return None };
        Some(rebase(path, &deepest.target, source))
    }
}

impl Container {
    /// A container has its image's variables, and none of the caller's.
    pub(super) fn reset_variables(&self, draft: &mut Draft, image: &ImageRoot) {
        if !self.is_build {
            draft.env.retain(|name, _| name == "PATH");
            draft.env.extend(image.env.iter().cloned());
        }
    }

    /// Takes the place of the guards.
    pub(super) fn add(&self, draft: &mut Draft, network: &mut Network) -> Result<Guards> {
        network.roster.directory = self.directory.clone();
        self.add_names(draft, network);
        let mut guards = Guards::default();
        let mut mounts: Vec<&ContainerMount> = self.mounts.iter().collect();
        mounts.sort_by_key(|mount| &mount.target);
        for mount in mounts {
            self.add_mount(draft, mount, &mut guards)?;
        }
        draft.drop_unplaceable();
        Ok(guards)
    }

    fn add_names(&self, draft: &mut Draft, network: &Network) {
        const RULE: &str = "the container's names";
        // On a network, the resolver gives its address there.
        let own = if network.member.is_some() { "" } else { &self.hostname };
        let mut hosts = format!("127.0.0.1\tlocalhost {own}\n::1\tlocalhost\n");
        hosts.extend(self.hosts.iter().map(|(name, address)| format!("{address}\t{name}\n")));
        draft.file("/etc/hosts", hosts, RULE);
        draft.file("/etc/hostname", format!("{}\n", self.hostname), RULE);
    }

    fn add_mount(
        &self,
        draft: &mut Draft,
        mount: &ContainerMount,
        guards: &mut Guards,
    ) -> Result<()> {
        let target = draft.mounts.resolve(&mount.target).cannot_at("follow", &mount.target)?.real;
        if grants::is_reserved(&target) || Path::new("/dev/pts").starts_with(&target) {
            let message = format!("a container cannot have a mount at {}", printable(target));
            return Err(Error::invalid(message));
        }
        let covered = draft.mounts.within(&target).map(|under| under.target.clone());
        covered.collect::<Vec<_>>().iter().for_each(|under| draft.mounts.remove(under));
        guards.watched.retain(|_, watched| {
            watched.views.retain(|view| !view.starts_with(&target));
            !watched.views.is_empty()
        });
        let access = if mount.is_read_only { Access::Read } else { Access::Write };
        match &mount.content {
            Content::Volume(source) => {
                draft.mount(target, Kind::Volume { source: source.clone() }, access, "a volume");
            }
            Content::Memory { size } => {
                let size = size.iter().copied().chain(draft.policy.tmpfs_size.map(u64::from)).min();
                draft.mount(target, Kind::Tmpfs { size }, access, "a tmpfs of the container");
            }
            Content::Borrowed(source) => {
                check_lendable(&self.beside, source)?;
                let loan = Loan { beside: &self.beside, source, target: &target, access };
                loan.add_mounts(draft);
                if loan.add_watches(guards) {
                    // A mask is put back by its path.
                    draft.mounts.pin_above(&target);
                }
            }
        }
        Ok(())
    }
}

/// Refuses a path of a sandbox's view that belongs to that sandbox alone.
pub(crate) fn check_lendable(beside: &Blueprint, source: &Path) -> Result<()> {
    let is_kernels = |mount: &Mount| {
        matches!(mount.kind, Kind::Proc | Kind::Terminals | Kind::Device)
            && overlap(&mount.target, source)
    };
    if !beside.mounts.iter().any(is_kernels) {
        return Ok(());
    }
    let source = printable(source);
    Err(Error::refused(format!("{source} cannot be bound: a container has its own /proc and /dev")))
}

/// One bind.
struct Loan<'a> {
    beside: &'a Blueprint,
    source: &'a Path,
    target: &'a Path,
    /// The most that was asked for.
    access: Access,
}

impl Loan<'_> {
    fn add_mounts(&self, draft: &mut Draft) {
        let theirs = &self.beside.mounts;
        let top = theirs.deciding(self.source);
        let rule = match self.access {
            Access::Write => top.origin.to_string(),
            _ => "the bind is read-only".into(),
        };
        let mut mount = self.copy(self.source, top, Origin::Other(rule));
        mount.pins = self.pins();
        draft.mounts.insert(mount);
        for under in theirs.within(self.source).filter(|under| under.target != self.source) {
            let origin = Origin::Carried(under.origin.to_string());
            draft.mounts.insert(self.copy(&under.target, under, origin));
        }
    }

    fn copy(&self, path: &Path, theirs: &Mount, origin: Origin) -> Mount {
        let access = match theirs.access {
            _ if self.beside.network.grants_socket(theirs) => Access::Connect,
            Access::Write => self.access,
            _ => Access::Read,
        };
        let kind =
            Kind::Borrowed { source: path.into(), is_read_only: self.access == Access::Read };
        Mount::new(rebase(path, self.source, self.target), kind, access, origin)
    }

    /// The kernel lets a directory be renamed that is a mount point only in another namespace.
    fn pins(&self) -> BTreeSet<PathBuf> {
        let theirs = &self.beside.mounts;
        let mut pins = BTreeSet::new();
        for holder in theirs.iter().filter(|_| self.access == Access::Write) {
            for pin in holder.pins.iter().filter(|pin| pin.starts_with(self.source)) {
                let is_in_view = theirs.deciding(pin).target == holder.target;
                let was_removed_by_host = holder.is_live() && theirs.file_behind(pin).is_none();
                if pin != self.source && is_in_view && !was_removed_by_host {
                    pins.insert(rebase(pin, self.source, self.target));
                }
            }
        }
        pins
    }

    /// Returns whether there are any.
    fn add_watches(&self, guards: &mut Guards) -> bool {
        let mut has_any = false;
        for (path, theirs) in &self.beside.guards.watched {
            if theirs.mask != Mask::Hide && self.access == Access::Read {
                continue;
            }
            // A file that is bound by itself stays the same file when the host replaces it.
            let is_beneath =
                |view: &&PathBuf| view.starts_with(self.source) && *view != self.source;
            for view in theirs.views.iter().filter(is_beneath) {
                let new = || Watched { views: BTreeSet::new(), ..theirs.clone() };
                let own = guards.watched.entry(path.clone()).or_insert_with(new);
                own.views.insert(rebase(view, self.source, self.target));
                has_any = true;
            }
        }
        has_any
    }
}
