//! The layer of a machine's root that holds what Coldroom adds: its files and the mount points.
//!
//! It is written through an overlay of its own, so that each directory on the way keeps the owner
//! and mode that the image gave it. It then lies between the image and the machine's upper directory.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;

use super::failure::{During, Outcome};
use super::rootfs::View;
use crate::mount::{Node, Source, create, open};
use crate::plan::{Action, Operation, Plan, Scaffold};
use crate::step::Step;

/// The working directory must be the root's stage, with the layers in it.
pub(super) fn write<'a>(plan: &'a Plan, scaffold: &'a Scaffold, staging: &OwnedFd) -> Outcome<'a> {
    let root = create(&scaffold.overlay, MountAttrFlags::empty());
    let root = root.during_at(Step::MountOverlay, c"/")?;
    let view = View { root: root.as_fd(), staging };
    for (path, mode) in &scaffold.directories {
        if open(view.root, path.relative()).err() != Some(Errno::NOENT) {
            continue;
        }
        view.make(path, Node::Directory)
            .and_then(|made| rustix::fs::chmodat(made, c".", *mode, AtFlags::empty()))
            .during_at(Step::MakeMountPoint, &path.absolute)?;
    }
    for operation in plan.operations.iter().filter(|operation| operation.is_in_scaffold) {
        place(&view, operation).during_at(Step::MakeMountPoint, &operation.target.absolute)?;
    }
    Ok(())
}

fn place(view: &View, Operation { target, action, .. }: &Operation) -> Result<()> {
    let node = match action {
        Action::File(content) | Action::ProtectedFile(content) => {
            return view.write(target, content);
        }
        Action::Symlink(to) => return view.symlink(target, to),
        Action::Hide => return Ok(()),
        Action::Bind(Source::Opened(tree)) => Node::of(tree)?,
        Action::Bind(Source::System(path) | Source::Real(path)) => {
            Node::of_mode(rustix::fs::statat(CWD, path, AtFlags::empty())?.st_mode)
        }
        Action::New(_) | Action::Overlay(_) | Action::Protect(_) => Node::Directory,
    };
    view.make(target, node).map(drop)
}
