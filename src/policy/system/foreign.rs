//! Directories of a read-only image that belong to another of its users than root.
//!
//! Such a sandbox has one uid, so it can make no mount point in them. The overlay cannot even look
//! up one that is closed to others.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use coldroom_jail::{Ownership, User};

use crate::policy::draft::Draft;
use crate::policy::{Access, Kind, Origin};
use crate::text::printable;
use crate::{Error, Result};

const RULE: &str = "a mount lies in a directory of another user of the image";
const OPEN_TO_OTHERS: u32 = 0o005;

/// Covers what is in the way of a mount, such as /home for a project in /home/ubuntu.
pub(in crate::policy) fn cover(draft: &mut Draft) -> Result<()> {
    let mut covered = Vec::new();
    for mount in draft.mounts.iter() {
        let is_guard = matches!(mount.kind, Kind::Hidden | Kind::Protected);
        if !is_guard && is_in_image(draft, &mount.target) {
            covered.extend(in_the_way(draft, &mount.target)?);
        }
    }
    for directory in covered {
        // What they would hide goes out of sight anyway.
        let within = draft.mounts.within(&directory).filter(|mount| mount.kind == Kind::Hidden);
        let masks = within.map(|mount| mount.target.clone());
        let masks: Vec<PathBuf> = masks.filter(|mask| is_in_image(draft, mask)).collect();
        masks.iter().for_each(|mask| draft.mounts.remove(mask));
        draft.mount(directory, Kind::Tmpfs { size: None }, Access::Read, RULE);
    }
    Ok(())
}

fn is_in_image(draft: &Draft, target: &Path) -> bool {
    target.parent().is_some_and(|parent| draft.mounts.supplying(parent).origin == Origin::Image)
}

fn in_the_way(draft: &Draft, target: &Path) -> Result<Option<PathBuf>> {
    let mut directory = PathBuf::from("/");
    for name in target.iter().skip(1) {
        let above = directory.clone();
        directory.push(name);
        let Some(found) = status(draft, &directory) else { break };
        if !found.is_dir() || !is_foreign(draft, &found) {
            continue;
        }
        if found.mode() & OPEN_TO_OTHERS != OPEN_TO_OTHERS {
            if above.parent().is_some() {
                return Ok(Some(above));
            }
            let [target, directory] = [target, &directory].map(printable);
            let message =
                format!("cannot mount {target}: the image keeps {directory} for one user");
            return Err(Error::unsupported(message)
                .with_help("pass `--writable-root`, or choose another `workdir`"));
        }
        if status(draft, target).is_none() {
            return Ok(Some(directory));
        }
    }
    Ok(None)
}

fn status(draft: &Draft, inside: &Path) -> Option<Metadata> {
    draft.mounts.in_root_layers(inside)?.symlink_metadata().ok()
}

fn is_foreign(draft: &Draft, found: &Metadata) -> bool {
    let caller = User { uid: draft.host.uid, gid: draft.host.gid };
    let shifted = User { uid: Ownership::SHIFT, gid: Ownership::SHIFT };
    ![caller, shifted].contains(&User { uid: found.uid(), gid: found.gid() })
}
