//! What makes a directory a git repository, and which of its files steer git.

use std::path::Path;

/// The files of a git folder that name commands, or another place to find those.
pub(super) const FILES: [&str; 4] =
    ["commondir", "config.worktree", "config", "objects/info/alternates"];

/// Those of them that a linked worktree has of its own.
pub(super) const WORKTREE_FILES: [&str; 2] = ["commondir", "config.worktree"];

/// What a file must hold for git to act as if it were missing. `None` stands for a folder.
pub(crate) fn placeholder(name: &str) -> Option<&'static [u8]> {
    match name {
        "hooks" => None,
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
