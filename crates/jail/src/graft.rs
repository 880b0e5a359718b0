//! Adds read-only mounts to a jail that is running.
//!
//! Init has given up the right to mount, so children of the caller do it from outside. Landlock needs
//! no new rule: it lets everything in the view be read. Each tree is made read-only and given its
//! masks in a mount namespace that no command is in, and then appears in the jail in one step.
//!
//! The children are copies of a program with threads, so nothing that they call allocates or frees.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, OpenTreeFlags};
use rustix::thread::move_into_link_name_space;

use crate::blueprint::Access;
use crate::channel::Channel;
use crate::error::{Context, Error, Result};
use crate::init::{During, NEW_ROOT, Outcome, become_user, hide, make_staging};
use crate::message::Event;
use crate::mount::{Node, Source, attach, c_string, copy, make_directories, open, take};
use crate::plan::{FileSystem, SandboxPath, attributes};
use crate::remask::Namespaces;
use crate::step::Step;
use crate::sys;

/// One thing to add to the view.
pub struct Graft<'a> {
    /// An absolute path inside, with no symlink in it.
    pub target: &'a Path,
    /// The private mount in which the target lies.
    pub holder: &'a Path,
    /// Whether that is read-only. No command may be able to put another mount at its path.
    pub is_sealed: bool,
    /// What goes there.
    pub content: Content<'a>,
}

/// What a [`Graft`] shows.
pub enum Content<'a> {
    /// A host path, read-only.
    Tree {
        /// It has no symlink in it.
        source: &'a Path,
        /// The source, or a directory above it. Root's command reads as the owner of this.
        granted: &'a Path,
        /// Paths from the source that are covered, if they exist.
        hidden: Vec<&'a Path>,
    },
    /// A symlink with this text, unless something has its name.
    Link(&'a Path),
}

/// Grafts of which only the mount points and the symlinks are in the jail yet.
pub struct ReadyGrafts<'a> {
    namespaces: &'a Namespaces,
    trees: Vec<OwnedFd>,
    mount_points: Vec<OwnedFd>,
}

struct Tree {
    target: CString,
    source: Source,
    hidden: Vec<CString>,
}

struct Place {
    target: CString,
    holder: CString,
    is_sealed: bool,
    /// The target, with the holder for its root.
    within: SandboxPath,
    entry: Entry,
}

enum Entry {
    MountPoint(Node),
    Link(CString),
}

impl Namespaces {
    /// Does all that can fail for want of a right, a file or a place.
    pub fn prepare(&self, grafts: &[Graft]) -> Result<ReadyGrafts<'_>> {
        let trees = self.build_trees(grafts)?;
        let mut built = trees.iter();
        let mut places = Vec::new();
        for Graft { target, holder, is_sealed, content } in grafts {
            let entry = match content {
                Content::Link(to) => Entry::Link(c_string(to)?),
                Content::Tree { .. } => {
                    let tree = built.next().ok_or(Error::Died)?;
                    Entry::MountPoint(Node::of(tree).cannot_at("find", target)?)
                }
            };
            let within =
                target.strip_prefix(holder).or(Err(Errno::XDEV)).cannot_at("use", target)?;
            places.push(Place {
                target: c_string(target)?,
                holder: c_string(holder)?,
                is_sealed: *is_sealed,
                within: SandboxPath::new(Path::new("/").join(within))?,
                entry,
            });
        }
        let mount_points = self.in_child(|parent| {
            move_into_link_name_space(self.mounts.as_fd(), None).during(Step::JoinJail)?;
            for place in &places {
                place.check().during_at(Step::MakeMountPoint, &place.target)?;
            }
            for place in &places {
                if let Some(made) = place.make().during_at(Step::MakeMountPoint, &place.target)? {
                    parent.report(Event::Answer(made)).during(Step::Answer)?;
                }
            }
            Ok(())
        })?;
        Ok(ReadyGrafts { namespaces: self, trees, mount_points })
    }

    fn build_trees(&self, grafts: &[Graft]) -> Result<Vec<OwnedFd>> {
        let mut ids = self.ids.for_sources();
        let mut trees = Vec::new();
        for graft in grafts {
            if let Content::Tree { source, granted, hidden } = &graft.content {
                trees.push(Tree {
                    target: c_string(graft.target)?,
                    source: ids.source_in(granted, source, Access::Read)?,
                    hidden: hidden.iter().map(c_string).collect::<Result<_>>()?,
                });
            }
        }
        let tmpfs = FileSystem::tmpfs(c"755", None)?;
        self.in_child(|parent| {
            let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
            sys::unshare(CloneFlags::CLONE_NEWNS).during(Step::MakeStaging)?;
            rustix::mount::mount_change(c"/", private).during(Step::MakeMountsPrivate)?;
            let staging = make_staging(&tmpfs).during(Step::MakeStaging)?;
            for tree in &trees {
                parent.report(Event::Answer(tree.build(&staging)?)).during(Step::Answer)?;
            }
            Ok(())
        })
    }

    /// Does `work` as the jail's user, with every capability of its user namespace, and outside its
    /// PID namespace, where a command could see it. Gives the descriptors that it sends.
    pub(crate) fn in_child<'a>(
        &self,
        work: impl FnOnce(&Channel) -> Outcome<'a>,
    ) -> Result<Vec<OwnedFd>> {
        let (ours, theirs) = Channel::pair().cannot("make a socket pair")?;
        let child = sys::fork(0, |_| {
            rustix::process::umask(Mode::empty());
            let done = move_into_link_name_space(self.user.as_fd(), None)
                .and_then(|()| become_user(self.ids.inside))
                .during(Step::JoinJail)
                .and_then(|()| work(&theirs));
            _ = theirs.report(done.map_or_else(Event::Failed, |()| Event::Ready(None)));
        })
        .cannot("start a process")?;
        drop(theirs);
        let mut answers = Vec::new();
        let ended = loop {
            match ours.next_event(&mut [0; Event::ROOM]) {
                Ok(Some(Event::Answer(fd))) => answers.push(fd),
                Ok(Some(Event::Ready(_))) => break Ok(answers),
                Ok(Some(Event::Failed(failure))) => break Err(failure.into()),
                Ok(_) => break Err(Error::Died),
                Err(errno) => break Err(errno).cannot("take the new mounts"),
            }
        };
        // The child has a copy of this end, so closing it would not stop a wait for room.
        _ = rustix::net::shutdown(&ours, rustix::net::Shutdown::Both);
        child.reap();
        ended
    }
}

impl ReadyGrafts<'_> {
    /// The namespaces, with relative paths starting at the `index`th [`Content::Tree`]. They then
    /// lead there even if a command has renamed a directory above it.
    pub fn beneath(&self, index: usize) -> Result<Namespaces> {
        let tree = self.trees[index].try_clone().cannot("duplicate a descriptor")?;
        Ok(Namespaces { start: Some(tree), ..self.namespaces.try_clone()? })
    }

    /// Puts the trees in view. After an error, some of them may be.
    pub fn attach(self) -> Result<()> {
        let attached = self.namespaces.in_child(|_| {
            move_into_link_name_space(self.namespaces.mounts.as_fd(), None)
                .during(Step::JoinJail)?;
            let mut pairs = self.trees.iter().zip(&self.mount_points);
            pairs.try_for_each(|(tree, mount_point)| attach(tree, mount_point)).during(Step::Graft)
        });
        attached.map(drop)
    }
}

impl Tree {
    /// Before Linux 6.15 nothing can be mounted on a detached tree. So the masks go on one that is
    /// attached in `staging`, and the result is a copy of that.
    fn build(&self, staging: &OwnedFd) -> Outcome<'_, OwnedFd> {
        let read_only = attributes(Access::Read);
        let mut tree = take(&self.source, read_only).during_at(Step::Bind, &self.target)?;
        if !self.hidden.is_empty() {
            let stage = open(staging.as_fd(), NEW_ROOT).and_then(|stage| attach(&tree, stage));
            stage.during_at(Step::Bind, &self.target)?;
            for path in &self.hidden {
                match open(tree.as_fd(), path) {
                    Err(Errno::NOENT | Errno::NOTDIR) => {}
                    found => {
                        let hidden = found.and_then(|found| hide(staging, found, read_only));
                        hidden.during_at(Step::Hide, path)?;
                    }
                }
            }
            tree = copy(tree.as_fd(), c"").during_at(Step::Bind, &self.target)?;
        }
        confirm(&tree).during_at(Step::ConfirmMount, &self.target)?;
        Ok(tree)
    }
}

fn confirm(tree: &OwnedFd) -> Result<(), Errno> {
    let wanted = StatVfsMountFlags::RDONLY | StatVfsMountFlags::NOSUID | StatVfsMountFlags::NODEV;
    let holds = rustix::fs::fstatvfs(tree)?.f_flag.contains(wanted);
    if holds { Ok(()) } else { Err(Errno::NOTRECOVERABLE) }
}

impl Place {
    /// Refuses a target that a command, or an image, has taken for something else.
    fn check(&self) -> Result<(), Errno> {
        let holder = open(CWD, &self.holder)?;
        let found = match open_in_mount(holder.as_fd(), self.within.relative()) {
            Err(Errno::NOENT) => return Ok(()),
            found => FileType::from_raw_mode(rustix::fs::fstat(found?)?.st_mode),
        };
        match (&self.entry, found) {
            (Entry::Link(_), _)
            | (Entry::MountPoint(Node::Directory), FileType::Directory)
            | (Entry::MountPoint(Node::File), FileType::RegularFile) => Ok(()),
            _ => Err(Errno::EXIST),
        }
    }

    /// Returns the mount point, unless this is a symlink.
    fn make(&self) -> Result<Option<OwnedFd>, Errno> {
        let holder = open(CWD, &self.holder)?;
        // The jail's own mount stays read-only. This copy is never attached, and ends with the child.
        let mut writable = None;
        if self.is_sealed {
            let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_EMPTY_PATH;
            let copy = rustix::mount::open_tree(&holder, c"", flags)?;
            sys::make_writable(copy.as_fd())?;
            writable = Some(copy);
        }
        let (name, above) = self.within.names.split_last().ok_or(Errno::BUSY)?;
        let above = make_directories(writable.as_ref().unwrap_or(&holder).as_fd(), above)?;
        match &self.entry {
            Entry::MountPoint(node) => {
                make_unreadable(&above, name, *node)?;
                open_in_mount(holder.as_fd(), self.within.relative()).map(Some)
            }
            Entry::Link(to) => match rustix::fs::symlinkat(to, above, name) {
                Ok(()) | Err(Errno::EXIST) => Ok(None),
                Err(errno) => Err(errno),
            },
        }
    }
}

/// Until the tree is on it, a command must not take the mount point for an empty file or directory.
fn make_unreadable(above: &OwnedFd, name: &CStr, node: Node) -> Result<(), Errno> {
    let made = match node {
        Node::Directory => rustix::fs::mkdirat(above, name, Mode::empty()),
        Node::File => rustix::fs::mknodat(above, name, FileType::RegularFile, Mode::empty(), 0),
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { made }
}

/// Like [`open`], but it enters no other mount.
fn open_in_mount(from: BorrowedFd, path: &CStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    rustix::fs::openat2(from, path, flags, Mode::empty(), resolve)
}
