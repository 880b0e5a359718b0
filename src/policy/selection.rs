//! Which entries of a workspace belong to its candidate, and which folders are scratch.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use serde::Deserialize;

use super::guarded::{GuardedPaths, Symlinks};
pub(crate) use super::patterns::Patterns;
use crate::text::printable;
use crate::{Error, Result};

/// What a freeze takes from a workspace. The default leaves out only what every freeze does.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    exclude: Patterns,
    include: Vec<PathBuf>,
    scratch: Vec<PathBuf>,
    everything: bool,
    /// If there are any, only the entries at the top that these name are taken.
    only: Vec<String>,
    hide: Vec<PathBuf>,
    protect: Vec<PathBuf>,
    workdir: Option<PathBuf>,
}

/// A selection, for one workspace.
pub(crate) struct Selector<'a> {
    selection: &'a Selection,
    hidden: GuardedPaths,
    protected: GuardedPaths,
}

/// What a folder's place in the tree means for its entries.
#[derive(Debug, Clone, Default)]
pub(crate) struct Position {
    visit: Visit,
    /// Scratch folders of the projects above, that lie further down.
    scratch: Vec<PathBuf>,
}

/// Why a folder is entered.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Visit {
    #[default]
    Taken,
    /// It is left out, but an included path lies in it.
    ForIncluded,
    /// It is build output, but a protected path may lie in it. A marker file makes a folder build
    /// output, and the Developer can write one.
    ForProtected,
}

impl Selection {
    /// Paths start at the workspace. `include` wins over everything that leaves a path out.
    pub(crate) fn new(
        exclude: &[String],
        include: &[PathBuf],
        scratch: &[PathBuf],
    ) -> Result<Self> {
        let inside = |key, paths: &[PathBuf]| -> Result<Vec<PathBuf>> {
            paths.iter().map(|path| inside_workspace(key, path)).collect()
        };
        Ok(Self {
            exclude: Patterns::new(exclude)?,
            include: inside("include", include)?,
            scratch: inside("scratch", scratch)?,
            ..Self::default()
        })
    }

    pub(super) fn with_guards(
        self,
        hide: &[PathBuf],
        protect: &[PathBuf],
        workdir: Option<&Path>,
    ) -> Self {
        let workdir = workdir.map(Path::to_owned);
        Self { hide: hide.to_vec(), protect: protect.to_vec(), workdir, ..self }
    }

    /// Leaves nothing out, not even `.git`.
    pub(crate) fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    /// Leaves nothing out of the entries at the top that `names` match. No names match them all.
    pub(super) fn everything_in(names: &[String]) -> Self {
        Self { only: names.to_vec(), ..Self::everything() }
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.everything
    }

    /// `workspace` is a real path.
    pub(crate) fn at(&self, workspace: &Path) -> Selector<'_> {
        let workdir = self.workdir.as_deref();
        Selector {
            selection: self,
            hidden: GuardedPaths::new(&self.hide, workspace, workdir, Symlinks::Ignore),
            protected: GuardedPaths::new(&self.protect, workspace, workdir, Symlinks::Follow),
        }
    }
}

impl Position {
    /// Whether the folder belongs to the candidate only if something in it does.
    pub(crate) fn is_tentative(&self) -> bool {
        self.visit == Visit::ForProtected
    }
}

impl Selector<'_> {
    /// The scratch folders that the user named.
    pub(crate) fn named_scratch(&self) -> &[PathBuf] {
        &self.selection.scratch
    }

    pub(crate) fn is_protected(&self, path: &Path) -> bool {
        self.protected.covers(path)
    }

    /// The scratch folders that the file at `path` implies. A protected folder is one only if the
    /// Developer could not have put the file there.
    pub(crate) fn scratch_beside(&self, path: &Path) -> Vec<PathBuf> {
        let mut folders = scratch_beside(path);
        if !folders.is_empty() && !path.parent().is_some_and(|parent| self.is_protected(parent)) {
            folders.retain(|folder| !self.is_protected(folder));
        }
        folders
    }

    /// Notes that the folder of `scope` holds the file `path`, which may mark a project.
    pub(crate) fn notice(&self, scope: &mut Position, path: &Path) {
        if !self.selection.everything {
            scope.scratch.extend(self.scratch_beside(path));
        }
    }

    /// `None` if the entry is left out, else the scope for what it holds.
    pub(crate) fn admit(&self, scope: &Position, path: &Path, is_folder: bool) -> Option<Position> {
        let visit = self.visit(scope, path, is_folder)?;
        let below = scope.scratch.iter().filter(|other| is_folder && other.starts_with(path));
        Some(Position { visit, scratch: below.cloned().collect() })
    }

    fn visit(&self, scope: &Position, path: &Path, is_folder: bool) -> Option<Visit> {
        let Selection { exclude, include, scratch, everything, only, .. } = self.selection;
        if !only.is_empty() {
            let top = path.iter().next()?;
            only.iter().find(|name| super::wildcard::matches(name, top))?;
        }
        let is_among = |paths: &[PathBuf]| paths.iter().any(|other| other == path);
        if *everything || is_among(include) {
            return Some(Visit::Taken);
        }
        let is_left_out = scope.visit == Visit::ForIncluded
            || path.as_os_str() == ".git"
            || exclude.matches(path)
            || self.hidden.names(path)
            || is_folder && (path.ends_with("__pycache__") || is_among(scratch));
        let is_output = scope.is_tentative() || is_folder && is_among(&scope.scratch);
        if !is_left_out && (!is_output || self.protected.names(path)) {
            Some(Visit::Taken)
        } else if is_folder && !is_left_out && self.may_hold_protected(path) {
            Some(Visit::ForProtected)
        } else if is_folder && include.iter().any(|kept| kept.starts_with(path)) {
            Some(Visit::ForIncluded)
        } else {
            None
        }
    }

    /// A glob such as `test_*.py` is not meant for the packages that a tool installs in its output.
    fn may_hold_protected(&self, folder: &Path) -> bool {
        let holds_packages = folder.file_name().is_some_and(is_dependency_folder);
        self.protected.has_literal_in(folder)
            || !holds_packages && self.protected.may_match_in(folder)
    }
}

fn inside_workspace(key: &str, path: &Path) -> Result<PathBuf> {
    let plain: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    let descends = plain.components().all(|part| matches!(part, Component::Normal(_)));
    if descends && !plain.as_os_str().is_empty() {
        return Ok(plain);
    }
    Err(Error::invalid(format!("{key} path `{}` is not inside the workspace", printable(path)))
        .with_help("give a path that starts at the workspace, such as `build/out`"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Projects {
    dependencies: Vec<String>,
    types: BTreeMap<String, ProjectType>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ProjectType {
    markers: Vec<String>,
    scratch: Vec<PathBuf>,
}

static PROJECTS: LazyLock<Projects> =
    LazyLock::new(|| super::built_in(include_str!("../../policies/projects.toml")));

/// The scratch folders that the file at `path` implies, if it marks a project.
fn scratch_beside(path: &Path) -> Vec<PathBuf> {
    // A freeze asks this of every file.
    static MARKERS: LazyLock<HashSet<&OsStr>> = LazyLock::new(|| {
        PROJECTS.types.values().flat_map(|project| &project.markers).map(OsStr::new).collect()
    });
    let Some(name) = path.file_name().filter(|name| MARKERS.contains(name)) else {
        return Vec::new();
    };
    (PROJECTS.types.values())
        .filter(|project| project.markers.iter().any(|marker| name == marker.as_str()))
        .filter(|_| !path.iter().any(is_dependency_folder))
        .flat_map(|project| project.scratch.iter().map(|scratch| path.with_file_name(scratch)))
        .collect()
}

fn is_dependency_folder(name: &OsStr) -> bool {
    PROJECTS.dependencies.iter().any(|other| name == other.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(glob: &str, path: &str) -> bool {
        Patterns::new(&[glob.to_owned()]).unwrap().matches(path)
    }

    #[test]
    fn only_a_glob_without_a_slash_matches_at_any_depth() {
        assert!(matches("*.o", "a.o") && matches("*.o", "src/deep/a.o"));
        assert!(matches("logs/", "app/logs"));
        assert!(matches("src/*.o", "src/a.o") && !matches("src/*.o", "src/deep/a.o"));
        for anchored in ["/a.o", "./a.o"] {
            assert!(matches(anchored, "a.o") && !matches(anchored, "src/a.o"));
        }
    }

    #[test]
    fn a_glob_or_path_that_can_match_nothing_is_refused() {
        for glob in ["", "/", "../x", "a//b", "[a"] {
            assert!(Patterns::new(&[glob.to_owned()]).is_err(), "{glob}");
        }
        for path in ["", ".", "..", "a/../..", "/tmp"] {
            assert!(Selection::new(&[], &[], &[path.into()]).is_err(), "{path}");
        }
    }

    #[test]
    fn markers_count_at_any_depth_but_not_among_dependencies() {
        assert_eq!(scratch_beside(Path::new("a/b/Cargo.toml")), [Path::new("a/b/target")]);
        assert!(scratch_beside(Path::new("vendor/b/Cargo.toml")).is_empty());
        assert!(scratch_beside(Path::new("a/main.rs")).is_empty());
    }
}
