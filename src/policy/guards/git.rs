//! Lets a command commit, but not choose what the user's own git runs later.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Cover;
use super::cover::{Covers, is_writable, shown_through};
use super::gitconfig::{Settings, quote, read_small};
use super::walk::Found;
use crate::Result;
use crate::error::Context;
use crate::policy::draft::Draft;
use crate::policy::host::Trace;
use crate::policy::{HOME, grants};
use crate::text::printable;

const RULE: &str = "it decides what your own git runs";

/// The files of a git folder that name commands, or another place to find those.
pub(super) const FILES: [&str; 4] =
    ["commondir", "config.worktree", "config", "objects/info/alternates"];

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

/// Gives the sandbox's git the user's name and address, and returns the user's own settings.
pub(super) fn introduce(draft: &mut Draft) -> Result<Settings> {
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
    let entry = draft.workspace.join(".git");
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
    if !draft.mounts.contains_key(&path) {
        draft.file(path, text.concat(), "your name for git");
    }
    Ok(settings)
}

/// Shows the repository of a linked worktree or a submodule, and returns it if it lies outside.
pub(super) fn grant_folder(draft: &mut Draft) -> Result<Option<PathBuf>> {
    let (workspace, entry) = (draft.workspace, draft.workspace.join(".git"));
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
                .is_some_and(|back| back.canonicalize().is_ok_and(|back| back == workspace))
        }
    };
    let common = common.as_ref().unwrap_or(&own);
    let is_shown = shown_through(draft, &common.real).is_some();
    if links_back && is_repository(&common.real) && !common.real.starts_with(workspace) {
        if !is_shown {
            grants::check_place(draft, &common.real)?;
            draft.show(common, draft.mount_of(workspace).access, "the workspace's git repository");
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
    covers: &mut Covers,
    found: &Found,
    user: &Settings,
    shared: Option<&Path>,
) -> Result<()> {
    if !covers.draft.mounts.values().any(is_writable) {
        return Ok(());
    }
    let workspace = covers.draft.workspace;
    let mut git = Repositories { covers, user, done: BTreeSet::new() };
    // The hooks of a repository that holds the workspace may lie in the workspace.
    let mut entries = workspace.ancestors().map(|folder| folder.join(".git"));
    if let Some(entry) = entries.find(|entry| entry.symlink_metadata().is_ok()) {
        git.entry(&entry, Cover::Protect)?;
    }
    for granted in &git.covers.draft.policy.rw {
        let granted = Trace::of(granted).cannot_at("grant", granted)?.real;
        if is_repository(&granted) {
            git.folder(&granted, &granted, Cover::Protect)?;
        } else if granted.join(".git").exists() {
            git.entry(&granted.join(".git"), Cover::Protect)?;
        }
    }
    for entry in &found.entries {
        git.entry(entry, Cover::ProtectWhileThere)?;
    }
    // A bare repository in the working tree may be a test's data, and is only surveyed.
    let is_internal = |folder: &&PathBuf| {
        folder.iter().any(|part| part == ".git")
            || shared.is_some_and(|top| folder.starts_with(top))
    };
    for folder in found.git_folders.iter().filter(is_internal) {
        if !folder.parent().is_some_and(|parent| parent.ends_with("worktrees")) {
            git.folder(folder, folder, Cover::ProtectWhileThere)?;
        } else if !git.done.contains(folder) {
            // Its working tree is out of sight, so `git worktree prune` would delete it.
            git.covers.path(folder, Cover::ProtectWhileThere, "it belongs to another worktree")?;
        }
    }
    user.files.iter().try_for_each(|file| git.covers.path(file, Cover::Protect, RULE))
}

struct Repositories<'c, 'd, 'a> {
    covers: &'c mut Covers<'d, 'a>,
    user: &'c Settings,
    done: BTreeSet<PathBuf>,
}

impl Repositories<'_, '_, '_> {
    /// Protects a `.git`, which is a folder, a link to one, or a file that names one.
    fn entry(&mut self, entry: &Path, cover: Cover) -> Result<()> {
        let folder = match pointed_at(entry, "gitdir: ")? {
            Some(folder) => {
                self.covers.path(entry, cover, RULE)?;
                folder
            }
            None => match Trace::existing(entry) {
                Ok(folder) => folder,
                Err(_) => return Ok(()),
            },
        };
        // A command can remove HEAD in one run and put it back in the next.
        if is_repository(&folder.real) || folder.real.join("config").is_file() {
            self.covers.links(&folder, cover, RULE);
            self.folder(&folder.real, entry.parent().unwrap_or(entry), cover)?;
        }
        Ok(())
    }

    /// Protects a git folder, whose hooks run in `tree`.
    fn folder(&mut self, own: &Path, tree: &Path, cover: Cover) -> Result<()> {
        if !self.done.insert(own.to_owned()) {
            return Ok(());
        }
        let common = pointed_at(&own.join("commondir"), "")?.filter(|to| is_repository(&to.real));
        common.iter().for_each(|common| self.covers.links(common, cover, RULE));
        let common = common.as_ref().map_or(own, |common| &common.real);
        if common != own {
            self.covers.path(&own.join("gitdir"), cover, RULE)?;
            self.names(own, &FILES[..2], cover)?;
        }
        self.names(common, &FILES, cover)?;
        self.names(common, &["hooks"], cover)?;

        let (host, workspace) = (self.covers.draft.host, self.covers.draft.workspace);
        let mut settings = Settings::default();
        for config in [common.join("config"), own.join("config.worktree")] {
            let start = settings.files.len();
            settings.read(host, &config, own)?;
            for included in &settings.files[start + 1..] {
                self.covers.path(included, cover, RULE)?;
            }
        }
        let chosen = settings.hooks.iter().chain(&self.user.hooks).map(|hooks| tree.join(hooks));
        for hooks in chosen.chain([common.join("hooks")]) {
            if hooks.canonicalize().is_ok_and(|hooks| workspace.starts_with(hooks)) {
                let warning = format!("git's hooks in {} are not protected", printable(&hooks));
                self.covers
                    .draft
                    .warnings
                    .extend(self.covers.can_write(workspace).then_some(warning));
                continue;
            }
            self.covers.path(&hooks, cover, RULE)?;
            for hook in fs::read_dir(&hooks).into_iter().flatten().flatten() {
                if hook.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    self.covers.path(&hook.path(), cover, RULE)?;
                }
            }
        }
        Ok(())
    }

    /// Protects names in a git folder, with placeholders for those that are missing.
    fn names(&mut self, folder: &Path, names: &[&'static str], cover: Cover) -> Result<()> {
        for name in names {
            let path = folder.join(name);
            let is_direct = Trace::of(&path).cannot_at("protect", &path)?.links.is_empty();
            if is_direct && self.covers.can_write(&path) && is_open(folder) {
                self.covers.guards.placeholders.entry(folder.to_owned()).or_default().insert(name);
                self.covers.protect(&path, cover, RULE);
            } else {
                self.covers.path(&path, cover, RULE)?;
            }
        }
        Ok(())
    }
}

/// Whether a command could add to a folder, if need be after a `chmod`.
fn is_open(folder: &Path) -> bool {
    match rustix::fs::access(folder, rustix::fs::Access::WRITE_OK) {
        Ok(()) => true,
        Err(rustix::io::Errno::ROFS) => false,
        Err(_) => {
            folder.metadata().is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
        }
    }
}

/// The path that a file holds after `prefix`, which starts at the file's folder.
fn pointed_at(file: &Path, prefix: &str) -> Result<Option<Trace>> {
    let text = read_small(file)?.unwrap_or_default();
    let length = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    let path = text[..length].strip_prefix(prefix.as_bytes()).filter(|path| !path.is_empty());
    let folder = file.parent().unwrap_or(file);
    Ok(path.and_then(|path| Trace::of(&folder.join(OsStr::from_bytes(path))).ok()))
}
