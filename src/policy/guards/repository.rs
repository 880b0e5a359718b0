//! What makes a directory a git repository, and which of its files steer git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::gitconfig::read_small;
use crate::Result;
use crate::policy::host::ResolvedPath;

/// The files of a git folder that name commands, or another place to find those.
pub(super) const FILES: [&str; 4] =
    ["commondir", "config.worktree", "config", "objects/info/alternates"];

/// Those of them that a linked worktree has of its own.
pub(super) const WORKTREE_FILES: [&str; 2] = ["commondir", "config.worktree"];

/// What a file must hold for git to act as if it were missing. `None` stands for a folder.
pub(crate) fn placeholder(name: &str) -> Option<&'static [u8]> {
    match name {
        "hooks" => None,
        ".git" => Some(b"gitdir: .\n"),
        // libgit2 takes a path as relative only if it starts with `./` or `../`.
        "commondir" => Some(b"./\n"),
        _ => Some(b""),
    }
}

/// Whether git would take a folder for a repository.
pub(super) fn is_repository(folder: &Path) -> bool {
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

/// The `.git` that git finds first from a directory.
pub(crate) fn nearest_entry(directory: &Path) -> Option<PathBuf> {
    let mut entries = directory.ancestors().map(|above| above.join(".git"));
    entries.find(|entry| entry.symlink_metadata().is_ok())
}

/// The git folder that a `.git` is, links to or names.
pub(crate) fn own_folder(entry: &Path) -> Result<Option<ResolvedPath>> {
    Ok(pointed_at(entry, "gitdir: ")?.or_else(|| ResolvedPath::existing(entry).ok()))
}

/// The git folder that holds the objects and the config, which all worktrees share.
pub(super) fn common_folder(own: &Path) -> Result<PathBuf> {
    Ok(pointed_at(&own.join("commondir"), "")?.map_or_else(|| own.to_owned(), |to| to.real))
}

/// The path that a file holds after `prefix`, which starts at the file's folder.
pub(crate) fn pointed_at(file: &Path, prefix: &str) -> Result<Option<ResolvedPath>> {
    let text = read_small(file)?.unwrap_or_default();
    let length = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    let path = text[..length].strip_prefix(prefix.as_bytes()).filter(|path| !path.is_empty());
    let folder = file.parent().unwrap_or(file);
    Ok(path.and_then(|path| ResolvedPath::of(&folder.join(OsStr::from_bytes(path))).ok()))
}
