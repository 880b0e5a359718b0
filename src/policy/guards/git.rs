//! Lets a command commit, but not choose what the user's own git runs later.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Mask;
use super::gitconfig::{Settings, quote, read_small};
use super::masks::Masks;
use super::repository::{FILES, WORKTREE_FILES, is_repository};
use super::walk::{Found, is_shut};
use crate::Result;
use crate::error::Context;
use crate::policy::draft::Draft;
use crate::policy::host::ResolvedPath;
use crate::policy::{HOME, Mount, grants};
use crate::text::printable;

const RULE: &str = "it decides what your own git runs";

/// Gives the sandbox's git the user's name and address, and returns the user's own settings.
pub(super) fn add_identity(draft: &mut Draft) -> Result<Settings> {
    let host = draft.host;
    let in_home = |path| host.home.as_ref().map(|home| home.join(path));
    let folder = host.var("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| in_home(".config"));
    let mut files =
        vec![Some(host.var("GIT_CONFIG_SYSTEM").unwrap_or("/etc/gitconfig".as_ref()).into())];
    match host.var("GIT_CONFIG_GLOBAL") {
        Some(file) => files.push(Some(file.into())),
        None => {
            files.extend([folder.map(|folder| folder.join("git/config")), in_home(".gitconfig")])
        }
    }
    let entry = draft.scope.workspace.join(".git");
    let git_folder = pointed_at(&entry, "gitdir: ")?.map_or(entry, |to| to.real);
    let mut settings = Settings::default();
    for file in files.iter().flatten() {
        settings.read(host, file, &git_folder)?;
    }
    let choose = |variable, set: &Option<Vec<u8>>, default: &str| {
        let chosen = host.var(variable).map(OsStr::as_bytes).or(set.as_deref());
        quote(chosen.unwrap_or(default.as_bytes()))
    };
    let text = [
        b"[user]\n\tname = ".as_slice(),
        &choose("GIT_AUTHOR_NAME", &settings.name, "Coldroom"),
        b"\n\temail = ",
        &choose("GIT_AUTHOR_EMAIL", &settings.email, "coldroom@localhost"),
        b"\n",
        include_bytes!("../../../policies/gitconfig"),
    ];
    let path = Path::new(HOME).join(".gitconfig");
    if draft.mounts.get(&path).is_none() {
        draft.file(path, text.concat(), "your name for git");
    }
    Ok(settings)
}

/// Shows the repository of a linked worktree or a submodule, and returns it if it lies outside.
pub(super) fn grant_folder(draft: &mut Draft) -> Result<Option<PathBuf>> {
    let workspace = &draft.scope.workspace;
    let entry = workspace.join(".git");
    let Some(own) = pointed_at(&entry, "gitdir: ")? else { return Ok(None) };
    let common = pointed_at(&own.real.join("commondir"), "")?.filter(|to| to.real != own.real);
    // A command may have written the `.git` file, so only the repository's own word counts.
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
    let common = common.as_ref().unwrap_or(&own);
    let is_shown = draft.mounts.shows_live(&common.real);
    if links_back && is_repository(&common.real) && !common.real.starts_with(workspace) {
        if !is_shown {
            grants::check_showable(draft, &common.real)?;
            let access = draft.mounts.deciding(&draft.workdir).access;
            draft.show(common, access, "the workspace's git repository");
            draft.show_links(&own, "the way to the workspace's git repository");
        }
        return Ok(Some(common.real.clone()));
    }
    if !is_shown {
        draft.warnings.push(format!(
            "git will not work: {} names {}, which does not name it back. If that is your repository, run `git worktree repair` or grant it",
            printable(&entry),
            printable(&own.real)
        ));
    }
    Ok(None)
}

/// Protects each repository that the command could write.
pub(super) fn protect(
    masks: &mut Masks,
    found: &Found,
    user: &Settings,
    shared: Option<&Path>,
) -> Result<()> {
    if !masks.draft.mounts.iter().any(Mount::writes_to_host) {
        return Ok(());
    }
    let workspace = &masks.draft.scope.workspace;
    let mut git = Repositories { masks, user, done: BTreeSet::new() };
    for folder in &found.shut {
        git.shut(folder)?;
    }
    // The hooks of a repository that holds the workspace may lie in the workspace.
    let mut entries = workspace.ancestors().map(|folder| folder.join(".git"));
    if let Some(entry) = entries.find(|entry| entry.symlink_metadata().is_ok()) {
        git.entry(&entry, Mask::Protect)?;
    }
    for granted in &git.masks.draft.policy.rw {
        let granted = ResolvedPath::of(granted).cannot_at("grant", granted)?.real;
        if is_shut(&granted) {
            git.shut(&granted)?;
        } else if is_repository(&granted) {
            git.folder(&granted, &granted, Mask::Protect)?;
        } else if granted.join(".git").exists() {
            git.entry(&granted.join(".git"), Mask::Protect)?;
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
        } else if !git.done.contains(folder) {
            // Its working tree is out of sight, so `git worktree prune` would delete it.
            git.masks.path(folder, Mask::ProtectWhileThere, "it belongs to another worktree")?;
        }
    }
    user.files.iter().try_for_each(|file| git.masks.path(file, Mask::Protect, RULE))
}

struct Repositories<'c, 'd, 'a> {
    masks: &'c mut Masks<'d, 'a>,
    user: &'c Settings,
    done: BTreeSet<PathBuf>,
}

impl Repositories<'_, '_, '_> {
    /// Protects a `.git`, which is a folder, a link to one, or a file that names one.
    fn entry(&mut self, entry: &Path, mask: Mask) -> Result<()> {
        let folder = match pointed_at(entry, "gitdir: ")? {
            Some(folder) => {
                self.masks.path(entry, mask, RULE)?;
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
        if common != own {
            self.masks.path(&own.join("gitdir"), mask, RULE)?;
            self.names(own, &WORKTREE_FILES, mask)?;
        }
        self.names(common, &FILES, mask)?;
        self.names(common, &["hooks"], mask)?;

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
            self.masks.path(&hooks, mask, RULE)?;
            for hook in fs::read_dir(&hooks).into_iter().flatten().flatten() {
                if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.masks.path(&hook.path(), mask, RULE)?;
                }
            }
        }
        Ok(())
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

/// The path that a file holds after `prefix`, which starts at the file's folder.
fn pointed_at(file: &Path, prefix: &str) -> Result<Option<ResolvedPath>> {
    let text = read_small(file)?.unwrap_or_default();
    let length = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    let path = text[..length].strip_prefix(prefix.as_bytes()).filter(|path| !path.is_empty());
    let folder = file.parent().unwrap_or(file);
    Ok(path.and_then(|path| ResolvedPath::of(&folder.join(OsStr::from_bytes(path))).ok()))
}
