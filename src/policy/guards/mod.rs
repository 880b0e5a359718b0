//! `hide`, `protect`, and what keeps the user's git from running a command's code.

mod cover;
mod git;
mod gitconfig;
mod globs;
mod links;
mod survey;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use self::cover::Covers;
pub(crate) use self::git::placeholder;
use self::globs::Glob;
pub(crate) use self::globs::hidden_globs;
pub(crate) use self::survey::Survey;
use self::walk::Walk;
use super::draft::Draft;
use super::{Access, Project};
use crate::text::printable;
use crate::{Error, Result};

/// What must be done around the command, for the mounts to keep their promise.
#[derive(Debug, Clone, Default)]
pub(crate) struct Guards {
    /// By host path. The kernel drops a mount when the host replaces what lies under it.
    pub(crate) watched: BTreeMap<PathBuf, Watched>,
    /// For each git folder, the names in it that are protected even if they are missing.
    pub(crate) placeholders: BTreeMap<PathBuf, BTreeSet<&'static str>>,
    pub(crate) survey: Survey,
}

#[derive(Debug, Clone)]
pub(crate) struct Watched {
    pub(crate) cover: Cover,
    /// The highest folder through which the sandbox sees the path.
    pub(crate) top: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cover {
    Hide,
    Protect,
    /// Part of a repository other than the project's, which the host is free to remove.
    ProtectWhileThere,
}

impl Cover {
    pub(crate) fn verb(self) -> &'static str {
        if self == Self::Hide { "hide" } else { "protect" }
    }
}

/// One entry of `hide` or `protect`.
struct Wish {
    cover: Cover,
    written: PathBuf,
    origin: Option<String>,
    glob: Option<Glob>,
}

/// `always` is what the role protects wherever it exists.
pub(super) fn add(draft: &mut Draft, project: &Project, always: &[PathBuf]) -> Result<Guards> {
    let (policy, workspace) = (draft.policy, draft.workspace);
    let is_live = matches!(project, Project::Live);
    let is_writable = is_live && draft.mount_of(workspace).access == Access::Write;
    let settings = git::introduce(draft)?;
    let shared = if is_live { git::grant_folder(draft)? } else { None };
    let mut covers = Covers { draft, guards: Guards::default() };

    let hide = policy.hide.iter().map(|path| (Cover::Hide, path));
    let wishes = hide.chain(policy.protect.iter().map(|path| (Cover::Protect, path)));
    let wishes = wishes.map(|(cover, path)| Wish::new(covers.draft, cover, path));
    let wishes: Vec<Wish> = wishes.collect::<Result<_>>()?;

    let mut roots = Vec::new();
    if is_writable {
        roots.extend([workspace.to_owned()].into_iter().chain(shared.clone()));
    }
    let globs = wishes.iter().filter_map(|wish| wish.glob.as_ref());
    let found = Walk::before(&roots, globs.collect()).run()?;

    for wish in &wishes {
        wish.grant(&mut covers, is_writable).map_err(|error| error.at(wish.origin.clone()))?;
    }
    for path in policy.protected_files.iter().chain(always) {
        covers.path(&workspace.join(path), Cover::Protect, "it tells Coldroom what to do")?;
    }
    git::protect(&mut covers, &found, &settings, shared.as_deref())?;
    covers.refuse_second_view()?;
    links::refuse_second_names(covers.draft, &covers.guards, shared.as_deref())?;
    covers.draft.warnings.extend(links::warning(covers.draft, &found));
    covers.guards.survey.begin(roots, found);
    Ok(covers.guards)
}

impl Wish {
    fn new(draft: &Draft, cover: Cover, written: &Path) -> Result<Self> {
        let origin = draft.policy.origin(cover.verb(), written);
        // Someone who sets `workdir` may name a file as the command sees it.
        let moved = draft.policy.workdir.as_ref().and_then(|to| written.strip_prefix(to).ok());
        let written = moved.map_or_else(|| written.to_owned(), |rest| Path::new(".").join(rest));
        match Glob::new(draft, cover, &written) {
            Ok(glob) => Ok(Self { cover, written, origin, glob }),
            Err(error) => Err(error.at(origin)),
        }
    }

    fn grant(&self, covers: &mut Covers, must_exist: bool) -> Result<()> {
        let (verb, shown) = (self.cover.verb(), printable(&self.written));
        let rule = match &self.origin {
            Some(origin) => format!("{verb} at {origin}"),
            None => format!("--{verb} {shown}"),
        };
        let literal = covers.draft.workspace.join(&self.written);
        let mut paths = self.glob.as_ref().map(Glob::matches).unwrap_or_default();
        // A name such as `[id].tsx` is a file as well as a glob.
        if self.glob.is_none() || literal.symlink_metadata().is_ok() {
            paths.push(literal);
        }
        if let Some(glob) = self.glob.as_ref().filter(|_| !paths.is_empty()) {
            covers.links(&glob.start, self.cover, &rule);
        }
        let mut exists = false;
        for path in paths {
            covers.path(&path, self.cover, &rule)?;
            exists = exists || path.exists();
        }
        if must_exist && !exists && self.cover == Cover::Protect {
            return Err(Error::refused(format!("cannot protect {shown}: there is no such file"))
                .with_help("create it first, or protect the folder that will hold it"));
        }
        Ok(())
    }
}
