//! Hard links. A mount masks one name of a file, and a grant of one name is a grant of them all.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::walk::{Found, Inode, Walk};
use super::{Guards, Mask};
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

/// Says which writable files of the workspace have a name outside it.
pub(super) fn warning(draft: &Draft, found: &Found) -> Option<String> {
    let mut inside: HashMap<_, u64> = HashMap::new();
    for file in &found.linked {
        *inside.entry(file.inode).or_default() += 1;
    }
    let shared = found.linked.iter().filter(|file| inside[&file.inode] < file.names);
    let shared: Vec<_> = shared.filter(|file| draft.mounts.can_write(&file.path)).collect();
    let first = printable(shared.iter().map(|file| &file.path).min()?);
    let which = match shared.len() {
        1 => format!("{first} is"),
        count => format!("{count} files, such as {first}, are"),
    };
    Some(format!(
        "{which} hard-linked outside the workspace: a write here changes the file there too"
    ))
}
