//! Directories of a read-only image that belong to another of its users than root.
//!
//! Such a sandbox has one uid, so it can make no mount point in them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use coldroom_jail::{Ownership, User};

use crate::policy::draft::Draft;
use crate::policy::{Access, Kind, Origin};

/// Covers each one that lacks a mount point, such as /home/ubuntu for a project in there.
pub(in crate::policy) fn cover(draft: &mut Draft) {
    let mut covered: Vec<PathBuf> = Vec::new();
    for mount in draft.mounts.iter() {
        let Some(parent) = mount.target.parent() else { continue };
        if draft.mounts.supplying(parent).origin != Origin::Image {
            continue;
        }
        let above = parent.ancestors().filter(|directory| is_foreign(draft, directory));
        if let Some(topmost) = above.last()
            && !is_searchable_to(draft, &mount.target)
        {
            covered.push(topmost.into());
        }
    }
    for directory in covered {
        let rule = "it belongs to another user of the image, and holds a mount";
        draft.mount(directory, Kind::Tmpfs { size: None }, Access::Read, rule);
    }
}

/// Whether the image has `target` already, and any user can get there.
fn is_searchable_to(draft: &Draft, target: &Path) -> bool {
    let status = |path: &Path| draft.mounts.in_root_layers(path)?.symlink_metadata().ok();
    let is_open = |path: &Path| status(path).is_some_and(|status| status.mode() & 0o001 != 0);
    status(target).is_some() && target.ancestors().skip(1).all(is_open)
}

fn is_foreign(draft: &Draft, directory: &Path) -> bool {
    let Some(file) = draft.mounts.in_root_layers(directory) else { return false };
    let caller = User { uid: draft.host.uid, gid: draft.host.gid };
    let shifted = User { uid: Ownership::SHIFT, gid: Ownership::SHIFT };
    directory.parent().is_some()
        && file.symlink_metadata().is_ok_and(|status| {
            status.is_dir()
                && ![caller, shifted].contains(&User { uid: status.uid(), gid: status.gid() })
        })
}
