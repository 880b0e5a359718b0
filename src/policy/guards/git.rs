//! Lets a command commit, but not choose what the user's own git runs later.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::Mask;
use super::gitconfig::Settings;
use super::masks::Masks;
use super::repository::{
    FILES, WORKTREE_FILES, is_repository, nearest_entry, own_folder, pointed_at,
};
use super::walk::{Found, is_shut};
use crate::Result;
use crate::error::Context;
use crate::policy::host::ResolvedPath;
use crate::policy::{Blueprint, Mount};
use crate::text::printable;

const RULE: &str = "it decides what your own git runs";

/// Protects each repository that the command could write, but for the `unadopted` ones that runs made.
pub(super) fn protect(
    masks: &mut Masks,
    found: &Found,
    user: &Settings,
    shared: Option<&Path>,
    unadopted: BTreeSet<PathBuf>,
) -> Result<()> {
    if !masks.draft.mounts.iter().any(Mount::writes_to_host) {
        return Ok(());
    }
    let workspace = &masks.draft.scope.workspace;
    let mut git = Repositories { masks, user, unadopted, done: BTreeSet::new() };
    git.match_unadopted(&found.entries)?;
    for folder in &found.shut {
        git.shut(folder)?;
    }
    // The hooks of a repository that holds the workspace may lie in the workspace.
    if let Some(entry) = nearest_entry(workspace) {
        git.entry(&entry, Mask::Protect)?;
    }
    for granted in &git.masks.draft.policy.rw {
        let granted = ResolvedPath::of(granted).cannot_at("grant", granted)?.real;
        if is_shut(&granted) {
            git.shut(&granted)?;
        } else if is_repository(&granted) {
            git.folder(&granted, &granted, Mask::Protect)?;
            // A push to a path goes to the `.git` in it, if there is one, and runs its hooks.
            git.names(&granted, &[".git"], Mask::Protect)?;
        } else if granted.join(".git").exists() {
            git.entry(&granted.join(".git"), Mask::Protect)?;
            if granted.join(".git").is_dir() {
                git.masks.path(&granted.join(".git/.git"), Mask::Protect, RULE)?;
            }
        }
    }
    for entry in &found.entries {
        git.entry(entry, Mask::ProtectWhileThere)?;
    }
    // A bare repository in the working tree may be a test's data, and is only scanned after the run.
    let is_internal = |folder: &&PathBuf| {
        folder.iter().any(|part| part == ".git")
            || shared.is_some_and(|top| folder.starts_with(top))
    };
    for folder in found.git_folders.iter().filter(is_internal) {
        if !folder.parent().is_some_and(|parent| parent.ends_with("worktrees")) {
            git.folder(folder, folder, Mask::ProtectWhileThere)?;
        } else if !git.done.contains(folder) && !git.unadopted.contains(folder) {
            // Its working tree is out of sight, so `git worktree prune` would delete it.
            git.masks.path(folder, Mask::ProtectWhileThere, "it belongs to another worktree")?;
        }
    }
    user.files.iter().try_for_each(|file| git.masks.path(file, Mask::Protect, RULE))
}

/// Whether the path of a remote of the git folder `folder` leads straight to a granted repository.
pub(crate) fn is_guarded_repository(blueprint: &Blueprint, folder: &Path, url: &Path) -> bool {
    let tree = match folder.parent() {
        Some(tree) if folder.ends_with(".git") => tree,
        _ if url.is_absolute() => folder,
        _ => return false,
    };
    // Git would take it for a host, or for a helper's name.
    if url.as_os_str().as_encoded_bytes().contains(&b':') {
        return false;
    }
    let mut parts = url.components().skip_while(|part| *part == Component::ParentDir);
    // A command could later turn a directory on the way into a symlink.
    if parts.any(|part| part == Component::ParentDir) {
        return false;
    }
    let Ok(ResolvedPath { real, links, .. }) = ResolvedPath::existing(&tree.join(url)) else {
        return false;
    };
    let mounts = &blueprint.mounts;
    let is_granted = mounts.get(&real).is_some_and(Mount::is_live) && !real.starts_with(tree);
    let is_sound =
        |folder: &Path| is_repository(folder) && !mounts.can_write(&folder.join("config"));
    let inner = real.join(".git");
    links.is_empty()
        && is_granted
        && (is_sound(&inner) || is_sound(&real) && !mounts.can_write(&inner))
}

struct Repositories<'c, 'd, 'a> {
    masks: &'c mut Masks<'d, 'a>,
    user: &'c Settings,
    unadopted: BTreeSet<PathBuf>,
    done: BTreeSet<PathBuf>,
}

impl Repositories<'_, '_, '_> {
    /// A `.git` file and the folder that it names are unadopted together, or not at all.
    fn match_unadopted(&mut self, entries: &[PathBuf]) -> Result<()> {
        if self.unadopted.is_empty() {
            return Ok(());
        }
        let mut pairs = Vec::new();
        for entry in entries {
            pairs.extend(own_folder(entry)?.map(|folder| (entry, folder.real)));
        }
        for (entry, folder) in &pairs {
            if !self.unadopted.contains(*entry) {
                self.unadopted.remove(folder);
            }
        }
        for (entry, folder) in &pairs {
            if !self.unadopted.contains(folder) {
                self.unadopted.remove(*entry);
            }
        }
        Ok(())
    }

    /// Protects a `.git`, which is a folder, a link to one, or a file that names one.
    fn entry(&mut self, entry: &Path, mask: Mask) -> Result<()> {
        let folder = match pointed_at(entry, "gitdir: ")? {
            Some(folder) => {
                if !self.is_unadopted(entry, mask) {
                    self.masks.path(entry, mask, RULE)?;
                }
                folder
            }
            None => match ResolvedPath::existing(entry) {
                Ok(folder) => folder,
                Err(_) => return Ok(()),
            },
        };
        if is_shut(&folder.real) {
            self.masks.links(&folder, mask, RULE);
            return self.shut(&folder.real);
        }
        // A command can remove HEAD in one run and put it back in the next.
        if is_repository(&folder.real) || folder.real.join("config").is_file() {
            self.masks.links(&folder, mask, RULE);
            self.folder(&folder.real, entry.parent().unwrap_or(entry), mask)?;
        }
        Ok(())
    }

    /// Protects all of a folder that cannot be searched. Otherwise a command could shut it in one
    /// run, and in the next open it again and find the repositories in it unguarded.
    fn shut(&mut self, folder: &Path) -> Result<()> {
        if !self.masks.draft.mounts.can_write(folder) {
            return Ok(());
        }
        self.masks.draft.warnings.push(format!(
            "{} cannot be searched for git repositories, so it is read-only inside: run `chmod u+rx` on it",
            printable(folder)
        ));
        self.masks.path(folder, Mask::ProtectWhileThere, "it cannot be searched for repositories")
    }

    /// Protects a git folder, whose hooks run in `tree`.
    fn folder(&mut self, own: &Path, tree: &Path, mask: Mask) -> Result<()> {
        if !self.done.insert(own.to_owned()) {
            return Ok(());
        }
        let common = pointed_at(&own.join("commondir"), "")?.filter(|to| is_repository(&to.real));
        if let Some(common) = &common {
            self.masks.links(common, mask, RULE);
        }
        let common = common.as_ref().map_or(own, |common| &common.real);
        let is_unadopted = self.is_unadopted(own, mask);
        if common != own && !is_unadopted {
            self.masks.path(&own.join("gitdir"), mask, RULE)?;
            self.names(own, &WORKTREE_FILES, mask)?;
        }
        let is_all_unadopted = is_unadopted && self.is_unadopted(common, mask);
        if !is_all_unadopted {
            // Unless the user guards it too.
            if self.masks.draft.mounts.can_write(&common.join("config")) {
                self.masks.guards.editable_configs.insert(common.to_owned());
            }
            self.names(common, &FILES, mask)?;
            self.names(common, &["hooks"], mask)?;
        }

        let host = self.masks.draft.host;
        let workspace = &self.masks.draft.scope.workspace;
        let mut settings = Settings::default();
        for config in [common.join("config"), own.join("config.worktree")] {
            let start = settings.files.len();
            settings.read(host, &config, own)?;
            for included in &settings.files[start + 1..] {
                self.masks.path(included, mask, RULE)?;
            }
        }
        let chosen = settings.hooks.iter().chain(&self.user.hooks).map(|hooks| tree.join(hooks));
        for hooks in chosen.chain([common.join("hooks")]) {
            if hooks.canonicalize().is_ok_and(|hooks| workspace.starts_with(hooks)) {
                if self.masks.draft.mounts.can_write(workspace) {
                    let warning = format!("git's hooks in {} are not protected", printable(&hooks));
                    self.masks.draft.warnings.push(warning);
                }
                continue;
            }
            if !is_all_unadopted || hooks != common.join("hooks") {
                self.masks.path(&hooks, mask, RULE)?;
            }
            for hook in fs::read_dir(&hooks).into_iter().flatten().flatten() {
                if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.masks.path(&hook.path(), mask, RULE)?;
                }
            }
        }
        Ok(())
    }

    /// What the user named, as the workspace or in a grant, is adopted.
    fn is_unadopted(&self, path: &Path, mask: Mask) -> bool {
        mask == Mask::ProtectWhileThere && self.unadopted.contains(path)
    }

    /// Protects names in a git folder, with placeholders for those that are missing.
    fn names(&mut self, folder: &Path, names: &[&'static str], mask: Mask) -> Result<()> {
        for name in names {
            let path = folder.join(name);
            let is_direct = ResolvedPath::of(&path).cannot_at("protect", &path)?.links.is_empty();
            if is_direct && self.masks.draft.mounts.can_write(&path) && can_add_to(folder) {
                self.masks.guards.placeholders.entry(folder.to_owned()).or_default().insert(name);
                self.masks.protect(&path, mask, RULE);
            } else {
                self.masks.path(&path, mask, RULE)?;
            }
        }
        Ok(())
    }
}

/// Whether a command could add to a folder, if need be after a `chmod`.
fn can_add_to(folder: &Path) -> bool {
    match rustix::fs::access(folder, rustix::fs::Access::WRITE_OK) {
        Ok(()) => true,
        Err(rustix::io::Errno::ROFS) => false,
        Err(_) => {
            folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
        }
    }
}
