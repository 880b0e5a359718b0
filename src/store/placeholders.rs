//! Keeps out of a candidate the placeholders that a running sandbox has put in git folders.
//!
//! They are known by name and content, whoever made them, so an id does not depend on what is
//! running. Git treats such a file as if it were missing.

use std::io::{ErrorKind, Read};
use std::path::Path;

use rustix::fs::OFlags;

use super::Folder;
use super::tree::{Entry, Kind};
use super::walk::Walk;
use crate::policy::guards::placeholder;

/// The names that mean something only to git.
const IN_ANY_REPOSITORY: [&str; 3] = ["commondir", "config.worktree", "objects/info/alternates"];
/// The names that a project may use for its own ends.
const BENEATH_DOT_GIT: [&str; 2] = ["config", "hooks"];

pub(super) fn leave_out(root: &Folder, walk: &mut Walk) {
    let entries = walk.entries.iter().enumerate();
    let kept: Vec<bool> = entries
        .map(|(index, entry)| !is_placeholder(root, entry, walk.entries.get(index + 1)))
        .collect();
    if !kept.contains(&false) {
        return;
    }
    let mut keeps = kept.iter();
    walk.entries.retain(|_| keeps.next() == Some(&true));
    let mut keeps = kept.iter();
    walk.stamps.retain(|_| keeps.next() == Some(&true));
}

/// `next` follows `entry` in the walk.
fn is_placeholder(root: &Folder, entry: &Entry, next: Option<&Entry>) -> bool {
    let path = entry.path.as_path();
    let Ok(file_name) = str::from_utf8(entry.place().1) else { return false };
    if is_draft(file_name) {
        let mut folders = path.ancestors().skip(1).take(3);
        return entry.kind.is_file() && folders.any(|folder| is_git_folder(root, folder));
    }
    let mut names = IN_ANY_REPOSITORY.iter().chain(&BENEATH_DOT_GIT);
    let Some(name) = names.find(|name| name.ends_with(file_name) && path.ends_with(name)) else {
        return false;
    };
    let Some(folder) = path.ancestors().nth(name.split('/').count()) else { return false };
    let is_in_place = !BENEATH_DOT_GIT.contains(name) || folder.iter().any(|part| part == ".git");
    if !is_in_place || !is_git_folder(root, folder) {
        return false;
    }
    match placeholder(name) {
        Some(content) => {
            entry.kind.is_file() && entry.size == content.len() as u64 && holds(root, path, content)
        }
        None => entry.kind == Kind::Folder && !next.is_some_and(|next| next.path.starts_with(path)),
    }
}

/// A placeholder has this name until it is whole.
fn is_draft(name: &str) -> bool {
    let number = name.strip_prefix("coldroom-").and_then(|rest| rest.strip_suffix(".tmp"));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

fn is_git_folder(root: &Folder, folder: &Path) -> bool {
    let has = |name| root.at(&folder.join(name), OFlags::PATH | OFlags::NOFOLLOW, 0).is_ok();
    folder.ends_with(".git") || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

fn holds(root: &Folder, path: &Path, content: &[u8]) -> bool {
    let mut held = Vec::new();
    let most = content.len() as u64 + 1;
    match root.read(path).and_then(|file| file.take(most).read_to_end(&mut held)) {
        Ok(_) => held == content,
        // The sandbox has just ended, and removed it.
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}
