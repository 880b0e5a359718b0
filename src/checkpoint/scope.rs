//! What the checkpoints of a run cover.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::Result;
use crate::policy::guards::{Mask, nearest_entry, own_folder};
use crate::policy::{Blueprint, Policy};
use crate::store::Store;

/// Apart from `workspace`, its paths are those of a listing.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Scope {
    pub(crate) workspace: PathBuf,
    /// The workspace's repository, if that lies outside it.
    pub(super) repository: Option<PathBuf>,
    /// The part of `repository` that has the workspace's `HEAD` and index.
    pub(super) git_folder: Option<PathBuf>,
    /// These stay out of the store, and so out of every patch and page.
    pub(super) hidden: BTreeSet<PathBuf>,
    pub(super) scratch: BTreeSet<PathBuf>,
    pub(super) include: BTreeSet<PathBuf>,
    /// The run that this one undoes, if it is an undo.
    pub(crate) undoes: Option<String>,
    /// Whether it undoes only a part of that run.
    pub(super) is_partial: bool,
}

impl Scope {
    pub(crate) fn new(blueprint: &Blueprint, policy: &Policy) -> Result<Self> {
        // This refuses the paths that are not in the workspace.
        policy.selection()?;
        let workspace = &blueprint.workspace;
        let repository = blueprint.guards.outside_repository.clone();
        let repository = repository.filter(|path| blueprint.mounts.can_write(path));
        let entry = repository.as_ref().and_then(|_| nearest_entry(workspace));
        let git_folder = entry.map(|entry| own_folder(&entry)).transpose()?.flatten();

        let watched = blueprint.guards.watched.iter();
        let hidden = watched.filter(|(_, how)| how.mask == Mask::Hide).map(|(path, _)| path);
        let listed = |path: &PathBuf| path.strip_prefix(workspace).unwrap_or(path).to_owned();
        let mut hidden: BTreeSet<PathBuf> = hidden.chain(&blueprint.stores).map(listed).collect();
        // A bare repository may hold its worktrees.
        hidden.insert(workspace.clone());
        Ok(Self {
            workspace: workspace.clone(),
            repository,
            git_folder: git_folder.map(|folder| folder.real),
            hidden,
            scratch: policy.scratch.iter().map(|path| plain(path)).collect(),
            include: policy.include.iter().map(|path| plain(path)).collect(),
            undoes: None,
            is_partial: false,
        })
    }

    /// Keys and values, each ended by a NUL.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut fields = vec![("workspace", self.workspace.as_path())];
        fields.extend(self.repository.as_deref().map(|path| ("repository", path)));
        fields.extend(self.git_folder.as_deref().map(|path| ("git-folder", path)));
        fields.extend(self.undoes.as_ref().map(|run| ("undoes", Path::new(run))));
        fields.extend(self.is_partial.then_some(("partial", Path::new(""))));
        let sets =
            [("hidden", &self.hidden), ("scratch", &self.scratch), ("include", &self.include)];
        for (key, paths) in sets {
            fields.extend(paths.iter().map(|path| (key, path.as_path())));
        }
        let encode = |(key, value): (&str, &Path)| {
            [key.as_bytes(), b"\0", value.as_os_str().as_bytes(), b"\0"].concat()
        };
        fields.into_iter().flat_map(encode).collect()
    }

    pub(super) fn decode(encoded: &[u8]) -> Option<Self> {
        let mut scope = Self::default();
        let mut words = encoded.strip_suffix(b"\0")?.split(|&byte| byte == 0);
        while let Some(key) = words.next() {
            let value = PathBuf::from(OsStr::from_bytes(words.next()?));
            match key {
                b"workspace" => scope.workspace = value,
                b"repository" => scope.repository = Some(value),
                b"git-folder" => scope.git_folder = Some(value),
                b"undoes" => scope.undoes = Some(value.to_str()?.into()),
                b"partial" => scope.is_partial = true,
                b"hidden" => _ = scope.hidden.insert(value),
                b"scratch" => _ = scope.scratch.insert(value),
                b"include" => _ = scope.include.insert(value),
                _ => return None,
            }
        }
        scope.workspace.is_absolute().then_some(scope)
    }
}

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// A path of a listing, for a person.
pub(super) fn shown(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { crate::text::printable(path) }
}

/// One word of a command that a person may paste.
pub(crate) fn shell_word(word: impl AsRef<OsStr>) -> String {
    let text = crate::text::printable(word);
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
    if text.chars().all(is_plain) { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A command about a run, which names the store unless it is the default one.
pub(crate) fn command(store: &Store, verb: &str, run: &str) -> String {
    let default = Store::default_dir().ok().and_then(|dir| dir.canonicalize().ok());
    if default.as_deref() == Some(store.path()) {
        format!("coldroom {verb} {run}")
    } else {
        format!("coldroom {verb} {run} --store {}", shell_word(store.path()))
    }
}
