//! Hard links. A mount covers one name of a file, and a grant of one name is a grant of them all.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::walk::{Found, Walk};
use super::{Guards, Mask};
use crate::policy::draft::Draft;
use crate::policy::host::ResolvedPath;
use crate::text::printable;
use crate::{Error, Result};

/// Refuses a guarded file that the project, or a path that the user granted, has under another name.
pub(super) fn refuse_second_names(
    draft: &Draft,
    guards: &Guards,
    shared: Option<&Path>,
) -> Result<()> {
    let mut reachable = None;
    for hidden in [true, false] {
        let paths = guards.watched.iter().filter(|(_, how)| (how.mask == Mask::Hide) == hidden);
        let guarded = Walk::links(&paths.map(|(path, _)| path.clone()).collect::<Vec<_>>())?;
        let guarded: HashMap<_, _> =
            guarded.into_iter().map(|file| (file.inode, file.path)).collect();
        if guarded.is_empty() {
            continue;
        }
        let names = match &reachable {
            Some(names) => names,
            None => {
                let grants = draft.policy.rw.iter().chain(&draft.policy.ro);
                let mut roots: Vec<PathBuf> =
                    grants.flat_map(|path| ResolvedPath::of(path)).map(|to| to.real).collect();
                roots.extend(
                    [draft.scope.workspace.as_path()].into_iter().chain(shared).map(Path::to_owned),
                );
                roots.retain(|root| draft.mounts.shows_live(root));
                reachable.insert(Walk::links(&roots)?)
            }
        };
        let is_open = |path| match hidden {
            true => draft.mounts.shows_live(path),
            false => draft.mounts.can_write(path),
        };
        if let Some(other) =
            names.iter().find(|name| guarded.contains_key(&name.inode) && is_open(&name.path))
        {
            let verb = if hidden { Mask::Hide } else { Mask::Protect }.verb();
            let path = printable(&guarded[&other.inode]);
            let other = printable(&other.path);
            return Err(Error::refused(format!(
                "cannot {verb} {path}: {other} is a hard link to it"
            ))
            .with_help(format!("{verb} that name too, or replace it with a copy")));
        }
    }
    Ok(())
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
