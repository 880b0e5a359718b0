//! Carries out an undo's edits, so that a kill at any point leaves what [`leftovers`] can mend.
//!
//! No file is written in place: it may be a hard link to one elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use crate::checkpoint::Scope;
use crate::checkpoint::roots::Roots;
use crate::error::Context;
use crate::host_path::{Actor, Folder, Rights, add_rights, set_mode};
use crate::store::history::{Blobs, Content, Edits, Listing, Node, same};
use crate::store::stamps::Stamp;
use crate::store::write_sparse;
use crate::{Result, parallel};

/// The name of a file until it is whole.
const DRAFT: &str = ".coldroom-undo-draft";

/// Fails if a file that the edits need is damaged.
pub(super) fn verify(blobs: &Blobs, edits: &Edits) -> Result<()> {
    let nodes = edits.iter().filter_map(|(path, node)| Some((path, node.as_ref()?)));
    let files: Vec<_> = nodes.filter(|(_, node)| node.digest().is_some()).collect();
    parallel::map(&files, || (), |(), (path, node)| blobs.copy(node, path, |_| Ok(()))).map(drop)
}

pub(super) fn apply(blobs: &Blobs, scope: &Scope, now: &Listing, edits: &Edits) -> Result<()> {
    let roots = Roots::open(scope)?;
    let on_disk = |path: &Path| scope.workspace.join(path);
    let rights = Rights::default();

    // What each directory is to be in the end.
    let mut folders = BTreeMap::new();
    for above in edits.keys().flat_map(|path| path.ancestors()) {
        if let Some(node) = now.get(above).filter(|it| it.is_folder() && it.mode & 0o700 != 0o700) {
            folders.insert(above, node);
        }
    }
    for path in folders.keys() {
        // If it is another user's, the step that needs the right says so.
        _ = roots.folder(path).and_then(|folder| add_rights(&folder, Mode::RWXU));
    }

    for (path, new) in edits.iter().rev() {
        if let Some(old) = now.any(path).filter(|old| !stays_in_place(old, new.as_ref())) {
            let remove = |_| remove(&roots, path, old);
            // What no steward has read may be a container's, from before the run.
            let removed = match old.content {
                Content::Unread => remove(Actor::Caller),
                _ => rights.retry(remove),
            };
            removed.cannot_at("remove", on_disk(path))?;
            folders.remove(path.as_path());
        }
    }
    for (path, new) in edits {
        let Some(new) = new else { continue };
        let old = now.any(path).filter(|old| stays_in_place(old, Some(new)));
        if !new.is_folder() {
            let replace = |actor| replace(actor, &roots, blobs, path, old, new);
            let replaced =
                if new.is_given_away() { rights.widest(replace) } else { rights.retry(replace) };
            replaced.cannot_at("restore", on_disk(path))?;
            continue;
        }
        if old.is_none() {
            let create = |actor| create_folder(actor, &roots, path, new);
            rights.retry(create).cannot_at("create", on_disk(path))?;
        }
        folders.insert(path, new);
    }
    for (path, node) in folders.iter().rev() {
        let old = now.get(path).filter(|old| old.is_folder());
        let gets_owner = old.map_or(node.is_given_away(), |old| !old.has_owner_of(node));
        let finish = |actor| {
            let folder = roots.folder(path)?;
            if gets_owner && !give_to_owner(actor, &folder, node) {
                return Err(Errno::PERM.into());
            }
            if rustix::fs::fstat(&folder)?.st_mode != node.mode {
                set_mode(&folder, Mode::from_raw_mode(node.mode))?;
            }
            io::Result::Ok(())
        };
        rights.retry(finish).cannot_at("set the owner and mode of", on_disk(path))?;
    }
    Ok(())
}

/// Whether `old` is there until `new` is. Otherwise it is removed first.
fn stays_in_place(old: &Node, new: Option<&Node>) -> bool {
    let is_whole = !matches!(old.content, Content::Unread | Content::Scratch);
    is_whole && new.is_some_and(|new| new.is_folder() == old.is_folder())
}

fn remove(roots: &Roots, path: &Path, old: &Node) -> io::Result<()> {
    let (parent, name) = roots.parent(path)?;
    let removed = match old.content {
        Content::Folder => rustix::fs::unlinkat(&parent, name, AtFlags::REMOVEDIR),
        Content::Unread | Content::Scratch => return Folder::remove_in(&parent, name),
        _ => {
            check_unchanged(&parent, name, Some(old))?;
            rustix::fs::unlinkat(&parent, name, AtFlags::empty())
        }
    };
    if removed == Err(Errno::NOENT) { Ok(()) } else { Ok(removed?) }
}

/// What was written since the scan is in no checkpoint, so it must stay.
fn check_unchanged(parent: &OwnedFd, name: &OsStr, old: Option<&Node>) -> io::Result<()> {
    let status = match rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(()),
        status => status?,
    };
    let is_same = |old: &Node| {
        Stamp::of(&status).is_unwritten_since(old.stamp) && status.st_size as u64 == old.size
    };
    if old.is_some_and(is_same) {
        Ok(())
    } else {
        Err(io::Error::other("it has just been changed"))
    }
}

fn create_folder(actor: Actor, roots: &Roots, path: &Path, node: &Node) -> io::Result<()> {
    let (parent, name) = roots.parent(path)?;
    rustix::fs::mkdirat(&parent, name, Mode::RWXU)?;
    give_to_owner(actor, &roots.folder(path)?, node);
    Ok(())
}

fn replace(
    actor: Actor,
    roots: &Roots,
    blobs: &Blobs,
    path: &Path,
    old: Option<&Node>,
    new: &Node,
) -> io::Result<()> {
    let (parent, name) = roots.parent(path)?;
    let replaced = write_draft(actor, &parent, blobs, path, new).and_then(|()| {
        check_unchanged(&parent, name, old)?;
        Ok(rustix::fs::renameat(&parent, DRAFT, &parent, name)?)
    });
    if replaced.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
        _ = rustix::fs::unlinkat(&parent, DRAFT, AtFlags::empty());
    }
    replaced
}

fn write_draft(
    actor: Actor,
    parent: &OwnedFd,
    blobs: &Blobs,
    path: &Path,
    node: &Node,
) -> io::Result<()> {
    let private = Mode::RUSR | Mode::WUSR;
    let open = |flags, mode| {
        rustix::fs::openat(parent, DRAFT, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)
    };
    let draft = match &node.content {
        Content::Link(target) => {
            rustix::fs::symlinkat(&**target, parent, DRAFT)?;
            give_to_owner(actor, &open(OFlags::PATH, Mode::empty())?, node);
            return Ok(());
        }
        Content::Special => {
            rustix::fs::mknodat(parent, DRAFT, FileType::from_raw_mode(node.mode), private, 0)?;
            open(OFlags::PATH, Mode::empty())?
        }
        _ => {
            let file = File::from(open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, private)?);
            let mut offset = 0;
            let write = |data: &[u8]| {
                write_sparse(&file, data, offset).cannot("write")?;
                offset += data.len() as u64;
                Ok(())
            };
            blobs.copy(node, path, write).map_err(io::Error::other)?;
            file.set_len(node.size)?;
            file.into()
        }
    };
    let mut mode = Mode::from_raw_mode(node.mode);
    if !give_to_owner(actor, &draft, node) {
        mode -= Mode::SUID | Mode::SGID;
    }
    Ok(set_mode(&draft, mode)?)
}

/// Whether that was allowed.
fn give_to_owner(actor: Actor, handle: &OwnedFd, node: &Node) -> bool {
    let Some(owner) = actor.name_for(node.owner()) else { return false };
    let (uid, gid) = (Uid::from_raw(owner.uid), Gid::from_raw(owner.gid));
    rustix::fs::chownat(handle, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH).is_ok()
}

/// The edits that complete the steps in which an undo from `before` to `after` was killed. Then
/// each path is as in one of the two, unless someone has changed it since.
pub(super) fn leftovers(before: &Listing, after: &Listing, now: &Listing) -> Edits {
    let planned = before.differences(after);
    let touched: BTreeSet<&Path> = planned.iter().flat_map(|path| path.ancestors()).collect();
    let mut edits = Edits::new();
    for path in touched {
        let (old, new) = (before.get(path), after.get(path));
        match now.get(path) {
            Some(found) if found.is_folder() => {
                let draft = path.join(DRAFT);
                if now.any(&draft).is_some() && before.any(&draft).is_none() {
                    edits.insert(draft, None);
                }
                let folders: Vec<&Node> =
                    new.into_iter().chain(old).filter(|it| it.is_folder()).collect();
                let is_passing = found.mode & 0o777 == 0o700 && !old.is_some_and(Node::is_folder)
                    || folders.iter().any(|folder| folder.mode | 0o700 == found.mode);
                if is_passing && folders.iter().all(|folder| !same(Some(folder), Some(found))) {
                    edits.extend(
                        folders.first().map(|&folder| (path.to_owned(), Some(folder.clone()))),
                    );
                }
            }
            None if new.is_some()
                && old.is_some_and(|old| !stays_in_place(old, new))
                && path.parent().is_some_and(|parent| now.directories.contains_key(parent)) =>
            {
                edits.insert(path.to_owned(), new.cloned());
            }
            _ => {}
        }
    }
    edits
}
