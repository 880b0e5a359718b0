//! The project's git data that lies outside the workspace: shown where that is safe, else named.
//!
//! A command may have written a `.git` file, a symlink or a list of alternates. So nothing is shown
//! on their word alone.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::gitconfig::{Settings, read_small};
use super::repository::{common_folder, is_repository, nearest_entry, own_folder, pointed_at};
use crate::Result;
use crate::policy::draft::Draft;
use crate::policy::grants;
use crate::policy::guarded::{GuardedPaths, Symlinks};
use crate::policy::host::ResolvedPath;
use crate::text::printable;

const WAY: &str = "the way to the workspace's git repository";
const MOST_ALTERNATES: usize = 32;

/// Returns the project's repository if it is in view and lies outside the workspace.
pub(super) fn add(draft: &mut Draft) -> Result<Option<PathBuf>> {
    let workspace = &draft.scope.workspace;
    let Some(entry) = nearest_entry(workspace) else { return Ok(None) };
    let Some(own) = own_folder(&entry)? else { return Ok(None) };
    let top = entry.parent().unwrap_or(workspace);
    let common = common_folder(&own.real)?;
    if top != workspace {
        warn_of_top(draft, top, &common);
    } else if own.real != entry {
        follow_entry(draft, &entry, &own)?;
    }
    if !draft.mounts.shows_live(&common) || !is_repository(&common) {
        return Ok(None);
    }
    draft.show_links(&own, WAY);
    follow_alternates(draft, &common)?;
    let is_shared = top == workspace || draft.mounts.can_write(&common);
    Ok(Some(common).filter(|common| is_shared && !common.starts_with(workspace)))
}

/// Shows the repository of a linked worktree or a submodule, if that names the workspace back.
fn follow_entry(draft: &mut Draft, entry: &Path, own: &ResolvedPath) -> Result<()> {
    let workspace = &draft.scope.workspace;
    let common = pointed_at(&own.real.join("commondir"), "")?.filter(|to| to.real != own.real);
    let links_back = match &common {
        Some(common) => {
            own.real.parent() == Some(&common.real.join("worktrees"))
                && pointed_at(&own.real.join("gitdir"), "")?.is_some_and(|back| back.real == entry)
        }
        None => {
            let mut settings = Settings::default();
            settings.read(draft.host, &own.real.join("config"), &own.real)?;
            settings
                .worktree
                .is_some_and(|back| back.canonicalize().is_ok_and(|back| back == *workspace))
        }
    };
    let common = common.as_ref().unwrap_or(own);
    if draft.mounts.shows_live(&common.real) || is_hidden(draft, entry) {
        return Ok(());
    }
    if links_back && is_repository(&common.real) && !common.real.starts_with(workspace) {
        grants::check_showable(draft, &common.real)?;
        let access = draft.mounts.deciding(&draft.workdir).access;
        draft.show(common, access, "the workspace's git repository");
    } else if !is_repository(&common.real) {
        draft.warnings.push(format!(
            "git will not work: {} names {}, which is no repository. If that has moved, run `git worktree repair` there",
            printable(entry),
            printable(&own.real)
        ));
    } else {
        let repair = if entry.is_symlink() { "" } else { "run `git worktree repair` or " };
        draft.warnings.push(format!(
            "git will not work: {} names {}, which does not name it back. If that is your repository, {repair}pass `{} {}`",
            printable(entry),
            printable(&own.real),
            flag(draft),
            printable(&common.real)
        ));
    }
    Ok(())
}

/// The repository above holds more than the workspace, so only the user can choose to show it.
fn warn_of_top(draft: &mut Draft, top: &Path, common: &Path) {
    let is_moved = draft.workdir != draft.scope.workspace;
    let sees_tree = draft.mounts.shows_live(top);
    let sees_data = draft.mounts.shows_live(common);
    // A repository of dotfiles is above every project, and belongs to none.
    let is_unrelated = draft.host.home_is_in(top) || !is_repository(common);
    if sees_tree && sees_data || is_unrelated || is_hidden(draft, &top.join(".git")) {
        return;
    }
    let shown = printable(top);
    let mut grants = format!("--ro {shown}");
    if draft.role.writes_project() || !common.starts_with(top) {
        grants += &format!(" {} {}", flag(draft), printable(common));
    }
    let effect = if sees_data { "take the other files for deleted" } else { "not work" };
    let other_way = if is_moved { String::new() } else { format!(", or `{grants}`") };
    draft.warnings.push(format!(
        "git will {effect}: the workspace is only a part of the repository {shown}. Pass `--workspace {shown}`{other_way}"
    ));
}

/// Names each object directory that the repository borrows from, if it is out of sight.
fn follow_alternates(draft: &mut Draft, common: &Path) -> Result<()> {
    let mut waiting = vec![common.join("objects")];
    let mut seen = BTreeSet::new();
    let mut grants = Vec::new();
    while let Some(objects) = waiting.pop() {
        let text = read_small(&objects.join("info/alternates"))?.unwrap_or_default();
        let lines = text.split(|&byte| byte == b'\n');
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        for line in lines.take(MOST_ALTERNATES) {
            let path = objects.join(OsStr::from_bytes(line));
            let Ok(other) = ResolvedPath::existing(&path) else { continue };
            let holds_objects = other.real.join("pack").is_dir();
            if !holds_objects || seen.len() == MOST_ALTERNATES || !seen.insert(other.real.clone()) {
                continue;
            }
            if draft.mounts.shows_live(&other.real) {
                draft.show_links(&other, WAY);
            } else if !is_hidden(draft, &other.real) {
                grants.push(format!("--ro {}", printable(&other.real)));
            }
            waiting.push(other.real);
        }
    }
    if !grants.is_empty() {
        draft.warnings.push(format!(
            "git will miss the objects that {} borrows through its alternates. If those repositories are yours, pass `{}`",
            printable(common),
            grants.join(" ")
        ));
    }
    Ok(())
}

/// The grant that suits the role.
fn flag(draft: &Draft) -> &'static str {
    if draft.role.writes_project() { "--rw" } else { "--ro" }
}

/// Whether the user means a path to be out of sight.
fn is_hidden(draft: &Draft, path: &Path) -> bool {
    let Draft { policy, scope, .. } = draft;
    GuardedPaths::new(&policy.hide, &scope.workspace, policy.workdir.as_deref(), Symlinks::Ignore)
        .covers(path)
}
