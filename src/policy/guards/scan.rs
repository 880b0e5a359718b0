//! What no mount can prevent is looked for afterwards: above all, a new repository.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use super::gitconfig::read_small;
use super::quiet::QuietFolders;
use super::repository;
use super::unadopted::{NewRecord, Unadopted};
use super::unasked::UnaskedFiles;
use super::walk::{Found, Walk};
use crate::Result;
use crate::host_path::Folder;

/// Why the user should look at a path.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Finding {
    NewRepository,
    Redirects,
    Changed,
    Unknown,
    Appeared,
}

impl Finding {
    /// The rest of a sentence that starts with the path.
    fn describe(self) -> &'static str {
        match self {
            Self::NewRepository => {
                "is a new git repository: its config and hooks run when you use git there"
            }
            Self::Redirects => "is new or changed, and tells git which repository to use there",
            Self::Changed => "changed during the run, and can make git run commands: read it first",
            Self::Unknown => "was not searched, and may hold a new git repository",
            Self::Appeared => {
                "appeared during the run, so it was not protected: read it before it is used"
            }
        }
    }
}

/// A file's inode and change time, which a command cannot set back.
pub(super) type Stamp = (u64, i64, i64);

#[derive(Debug, Clone, Default)]
pub(crate) struct PostRunScan {
    roots: Vec<PathBuf>,
    /// When the command started, by the clock of files and by one that nobody sets.
    start: Option<(SystemTime, Instant)>,
    before: BTreeMap<PathBuf, (Finding, Stamp)>,
    quiet: Arc<QuietFolders>,
    absent: BTreeSet<PathBuf>,
    if_written: Vec<IfWritten>,
    /// Warnings that are due if a directory holds anything after the run.
    if_filled: Vec<(PathBuf, String)>,
    unadopted: Option<Unadopted>,
    unasked: UnaskedFiles,
}

pub(crate) struct Scanned {
    /// Each path that the user should look at, with the rest of a sentence about it.
    pub(crate) changes: BTreeMap<PathBuf, &'static str>,
    pub(crate) unadopted: Option<NewRecord>,
    /// Warnings about what the user's tools will run.
    pub(crate) unasked: Vec<String>,
}

/// A change to a file that is Coldroom's doing, and so no finding.
pub(crate) struct OwnChange {
    path: PathBuf,
    from: Option<Stamp>,
    to: Option<Stamp>,
}

impl OwnChange {
    /// Call this before the change, and [`Self::done`] after it.
    pub(crate) fn begin(path: PathBuf) -> Self {
        Self { from: stamp_of(&path), to: None, path }
    }

    pub(crate) fn done(self) -> Self {
        Self { to: stamp_of(&self.path), ..self }
    }

    /// Takes in a later change, if nothing else came between the two.
    pub(crate) fn extend(&mut self, later: &Self) {
        if self.to == later.from {
            self.to = later.to;
        }
    }
}

/// Warnings that are due only if the run writes a file.
#[derive(Debug, Clone)]
struct IfWritten {
    file: PathBuf,
    before: Option<Stamp>,
    warnings: Vec<String>,
}

pub(super) fn stamp_of(path: &Path) -> Option<Stamp> {
    let file = path.symlink_metadata().ok()?;
    Some((file.ino(), file.ctime(), file.ctime_nsec()))
}

impl PostRunScan {
    /// Notes a path that would be protected if it existed.
    pub(super) fn expect_none(&mut self, path: PathBuf) {
        self.absent.insert(path);
    }

    pub(super) fn warn_if_written(&mut self, file: PathBuf, warnings: Vec<String>) {
        self.if_written.push(IfWritten { before: stamp_of(&file), file, warnings });
    }

    pub(super) fn warn_if_filled(&mut self, directory: PathBuf, warning: String) {
        self.if_filled.push((directory, warning));
    }

    pub(crate) fn due_warnings(&self) -> Vec<String> {
        let is_filled = |directory: &Path| {
            let names = Folder::without_symlinks(directory).and_then(|folder| folder.names());
            names.is_ok_and(|names| !names.is_empty())
        };
        let written = self.if_written.iter().filter(|due| stamp_of(&due.file) != due.before);
        let filled = self.if_filled.iter().filter(|(directory, _)| is_filled(directory));
        let written = written.flat_map(|due| &due.warnings);
        written.chain(filled.map(|(_, warning)| warning)).cloned().collect()
    }

    /// Whether any change to this file would be a finding.
    pub(crate) fn compares(&self, path: &Path) -> bool {
        self.before.contains_key(path)
    }

    /// Notes a change that Coldroom made itself, unless the file had changed before it.
    pub(crate) fn excuse(&mut self, change: &OwnChange) {
        if let Some((_, stamp)) = self.before.get_mut(&change.path)
            && Some(*stamp) == change.from
        {
            *stamp = change.to.unwrap_or(*stamp);
        }
    }

    pub(super) fn begin(
        &mut self,
        roots: Vec<PathBuf>,
        mut found: Found,
        unadopted: Option<Unadopted>,
    ) {
        self.unadopted = unadopted;
        self.start = Some((SystemTime::now(), Instant::now()));
        self.roots = roots;
        self.unasked = self.read_unasked(&found);
        self.quiet = Arc::new(std::mem::take(&mut found.quiet));
        self.before = findings(found);
    }

    /// The first root is the workspace.
    fn read_unasked(&self, found: &Found) -> UnaskedFiles {
        let read = |workspace: &PathBuf| UnaskedFiles::read(workspace, &found.unasked);
        self.roots.first().map(read).unwrap_or_default()
    }

    /// The earliest second that a change during the run can bear, even if the clock was set back.
    fn earliest_change(&self) -> i64 {
        let Some((wall, steady)) = self.start else { return 0 };
        let by_todays_clock = SystemTime::now().checked_sub(steady.elapsed());
        let start =
            by_todays_clock.and_then(|start| start.min(wall).duration_since(UNIX_EPOCH).ok());
        // A file's clock is coarser than this one.
        start.map_or(i64::MIN, |start| start.as_secs().cast_signed() - 2)
    }

    pub(crate) fn finish(&self) -> Result<Scanned> {
        let mut changes: BTreeMap<PathBuf, Finding> = BTreeMap::new();
        let found = Walk::after(&self.roots, self.earliest_change(), &self.quiet).run()?;
        let unadopted =
            self.unadopted.as_ref().and_then(|it| it.record(&found, self.earliest_change()));
        let unasked = self.read_unasked(&found).warnings_since(&self.unasked);
        for (path, (finding, stamp)) in findings(found) {
            let is_in_new_repository = finding == Finding::Changed
                && path
                    .ancestors()
                    .any(|folder| changes.get(folder) == Some(&Finding::NewRepository));
            if self.before.get(&path) != Some(&(finding, stamp)) && !is_in_new_repository {
                changes.insert(path, finding);
            }
        }
        let appeared = self.absent.iter().filter(|path| path.exists());
        changes.extend(appeared.map(|path| (path.clone(), Finding::Appeared)));
        let changes =
            changes.into_iter().map(|(path, finding)| (path, finding.describe())).collect();
        Ok(Scanned { changes, unadopted, unasked })
    }
}

fn findings(found: Found) -> BTreeMap<PathBuf, (Finding, Stamp)> {
    let mut all = BTreeMap::new();
    let mut stamp = |path: PathBuf, finding| {
        if let Some(stamp) = stamp_of(&path) {
            all.insert(path, (finding, stamp));
        }
    };
    let is_placeholder = |entry: &Path| {
        let bare = entry.parent().filter(|folder| repository::is_repository(folder));
        !entry.is_symlink() && bare.is_some_and(|bare| is_as_if_missing(bare, ".git"))
    };
    let pointers = found.entries.into_iter().filter(|entry| entry.is_symlink() || !entry.is_dir());
    for entry in pointers.filter(|entry| !is_placeholder(entry)) {
        stamp(entry, Finding::Redirects);
    }
    for folder in &found.git_folders {
        let is_harmless = |name: &str| {
            is_as_if_missing(folder, name) || name == "commondir" && is_plain_worktree(folder)
        };
        for name in repository::FILES.iter().filter(|name| !is_harmless(name)) {
            stamp(folder.join(name), Finding::Changed);
        }
        let hooks = fs::read_dir(folder.join("hooks")).into_iter().flatten().flatten();
        for hook in hooks.map(|hook| hook.path()) {
            if hook.extension().is_none_or(|extension| extension != "sample") {
                stamp(hook, Finding::Changed);
            }
        }
        let todo = folder.join("rebase-merge/git-rebase-todo");
        if runs_commands(&todo) {
            stamp(todo, Finding::Changed);
        }
    }
    let unknown = found.unknown.into_iter().chain(found.shut);
    all.extend(unknown.map(|path| (path, (Finding::Unknown, Stamp::default()))));
    all.extend(
        found
            .git_folders
            .into_iter()
            .filter(|folder| !is_plain_worktree(folder))
            .map(|path| (path, (Finding::NewRepository, Stamp::default()))),
    );
    all
}

/// Whether a git folder is that of a linked worktree, and takes its config and hooks from the
/// repository around it. Another agent's appears during a run, and is no cause for alarm.
fn is_plain_worktree(folder: &Path) -> bool {
    let pointer = folder.join("commondir");
    let list = folder.parent().filter(|list| list.ends_with("worktrees"));
    let names_it_back = || {
        let entry = repository::pointed_at(&folder.join("gitdir"), "").ok()??;
        Some(repository::own_folder(&entry.real).ok()??.real == folder)
    };
    list.and_then(Path::parent).is_some_and(repository::is_repository)
        && names_it_back() == Some(true)
        && !pointer.is_symlink()
        && read_small(&pointer).ok().flatten().as_deref() == Some(b"../..\n")
}

fn is_as_if_missing(folder: &Path, name: &str) -> bool {
    let path = folder.join(name);
    !path.is_symlink()
        && read_small(&path).ok().flatten().as_deref() == repository::placeholder(name)
}

/// Whether `git rebase --continue` would run a command.
fn runs_commands(todo: &Path) -> bool {
    let Ok(text) = read_small(todo) else { return true };
    let text = text.unwrap_or_default();
    let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_start);
    lines.any(|line| line.starts_with(b"x") || line.starts_with(b"exec"))
}
