//! Hard links. A mount masks one name of a file, and a grant of one name is a grant of them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::walk::{Found, Inode, Linked, Walk};
use super::{Guards, Mask, SharedFile};
use crate::policy::draft::Draft;
use crate::policy::host::ResolvedPath;
use crate::text::printable;
use crate::{Error, Result};

/// Refuses a guarded file that the workspace, or a path that the user granted, has under another name.
pub(super) fn refuse_second_names(
    draft: &Draft,
    guards: &Guards,
    shared: Option<&Path>,
) -> Result<()> {
    let hidden = linked_files(guards, |mask| mask == Mask::Hide)?;
    let protected = linked_files(guards, |mask| mask != Mask::Hide)?;
    if hidden.is_empty() && protected.is_empty() {
        return Ok(());
    }
    let reachable = Walk::links(&granted_roots(draft, shared))?;
    for other in &reachable {
        if let Some(path) = hidden.get(&other.inode)
            && draft.mounts.shows_live(&other.path)
        {
            return Err(refusal(Mask::Hide, path, &other.path));
        }
    }
    for other in &reachable {
        if let Some(path) = protected.get(&other.inode)
            && draft.mounts.can_write(&other.path)
        {
            return Err(refusal(Mask::Protect, path, &other.path));
        }
    }
    Ok(())
}

/// The guarded files that have more than one name, of those whose mask is `wanted`.
fn linked_files(guards: &Guards, wanted: fn(Mask) -> bool) -> Result<HashMap<Inode, PathBuf>> {
    let guarded = guards.watched.iter().filter(|(_, watched)| wanted(watched.mask));
    let paths: Vec<PathBuf> = guarded.map(|(path, _)| path.clone()).collect();
    Ok(Walk::links(&paths)?.into_iter().map(|file| (file.inode, file.path)).collect())
}

fn granted_roots(draft: &Draft, shared: Option<&Path>) -> Vec<PathBuf> {
    let grants = draft.policy.rw.iter().chain(&draft.policy.ro);
    let mut roots: Vec<PathBuf> =
        grants.flat_map(|path| ResolvedPath::of(path)).map(|resolved| resolved.real).collect();
    roots.push(draft.scope.workspace.clone());
    roots.extend(shared.map(Path::to_owned));
    roots.retain(|root| draft.mounts.shows_live(root));
    roots
}

fn refusal(mask: Mask, path: &Path, other: &Path) -> Error {
    let verb = mask.verb();
    let path = printable(path);
    let other = printable(other);
    Error::refused(format!("cannot {verb} {path}: {other} is a hard link to it"))
        .with_help(format!("{verb} that name too, or replace it with a copy"))
}

/// The files that a command could change, and that have a name outside the workspace.
pub(super) fn shared_files(draft: &Draft, guards: &Guards, found: &Found) -> Vec<SharedFile> {
    let mut by_inode: BTreeMap<Inode, BTreeSet<&PathBuf>> = BTreeMap::new();
    for Linked { path, inode } in &found.linked {
        by_inode.entry(*inode).or_default().insert(path);
    }
    let is_editable_config = |path: &Path| {
        path.ends_with("config")
            && path.parent().is_some_and(|folder| guards.editable_configs.contains(folder))
    };
    let mut shared = Vec::new();
    for (inode, inside) in by_inode {
        let writable =
            inside.iter().filter(|path| draft.mounts.can_write(path) || is_editable_config(path));
        let names: Vec<PathBuf> = writable.map(|path| path.to_path_buf()).collect();
        let Some(Ok(status)) = names.first().map(|name| name.symlink_metadata()) else { continue };
        let can_change = || {
            status.uid() == rustix::process::geteuid().as_raw()
                || access(&names[0], Access::WRITE_OK).is_ok()
        };
        if status.is_file() && status.nlink() > inside.len() as u64 && can_change() {
            shared.push(SharedFile { names, inode, size: status.len() });
        }
    }
    shared
}
