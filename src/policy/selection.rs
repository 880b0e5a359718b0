//! Which entries of a workspace belong to its candidate, and which folders are scratch.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// Globs over paths that start at the workspace. One without a slash matches at any depth.
#[derive(Debug, Clone, Default)]
pub(crate) struct Patterns(GlobSet);

impl Patterns {
    pub(crate) fn new(globs: &[String]) -> Result<Self> {
        let mut set = GlobSetBuilder::new();
        for written in globs {
            let bad = |why: &dyn std::fmt::Display| {
                Error::invalid(format!("`{}` is not a usable glob: {why}", printable(written)))
            };
            let glob = written.trim_end_matches('/');
            let anchored = glob.strip_prefix("./").or_else(|| glob.strip_prefix('/'));
            if anchored.unwrap_or(glob).split('/').any(|part| matches!(part, "" | "." | "..")) {
                return Err(bad(&"it must name something inside the workspace"));
            }
            let glob = match anchored {
                Some(glob) => glob.to_owned(),
                None if glob.contains('/') => glob.to_owned(),
                None => format!("**/{glob}"),
            };
            let glob = GlobBuilder::new(&glob).literal_separator(true).build();
            set.add(glob.map_err(|error| bad(error.kind()))?);
        }
        set.build().map(Self).cannot("compile the globs")
    }

    /// Whether this very path matches. What lies beneath a match is the caller's concern.
    pub(crate) fn matches(&self, path: impl AsRef<Path>) -> bool {
        !self.0.is_empty() && self.0.is_match(path)
    }
}

/// What a freeze takes from a workspace. The default leaves out only what every freeze does.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    exclude: Patterns,
    include: Vec<PathBuf>,
    scratch: Vec<PathBuf>,
    everything: bool,
}

/// What a folder's place in the tree means for its entries.
#[derive(Debug, Clone, Default)]
pub(crate) struct Scope {
    /// The folder is left out, and is entered only to reach an included path.
    passing: bool,
    /// Scratch folders of the projects above, that lie further down.
    scratch: Vec<PathBuf>,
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
            everything: false,
        })
    }

    /// Leaves nothing out, not even `.git`.
    pub(crate) fn everything() -> Self {
        Self { everything: true, ..Self::default() }
    }

    /// The scratch folders that the user named.
    pub(crate) fn scratch(&self) -> &[PathBuf] {
        &self.scratch
    }

    /// Notes that the folder of `scope` holds the file `path`, which may mark a project.
    pub(crate) fn notice(&self, scope: &mut Scope, path: &Path) {
        if !self.everything {
            scope.scratch.extend(scratch_beside(path));
        }
    }

    /// `None` if the entry is left out, else the scope for what it holds.
    pub(crate) fn admit(&self, scope: &Scope, path: &Path, is_folder: bool) -> Option<Scope> {
        let is_scratch = || scope.scratch.iter().chain(&self.scratch).any(|other| other == path);
        let left_out = scope.passing
            || path.as_os_str() == ".git"
            || self.exclude.matches(path)
            || is_folder && (path.ends_with("__pycache__") || is_scratch());
        let passing = left_out && !self.everything && !self.include.iter().any(|kept| kept == path);
        if passing && !(is_folder && self.include.iter().any(|kept| kept.starts_with(path))) {
            return None;
        }
        let below = scope.scratch.iter().filter(|other| is_folder && other.starts_with(path));
        Some(Scope { passing, scratch: below.cloned().collect() })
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
pub(crate) fn scratch_beside(path: &Path) -> Vec<PathBuf> {
    let listed = |names: &[String], name: &OsStr| names.iter().any(|other| name == other.as_str());
    let Some(name) = path.file_name() else { return Vec::new() };
    (PROJECTS.types.values())
        .filter(|project| listed(&project.markers, name))
        .filter(|_| !path.iter().any(|part| listed(&PROJECTS.dependencies, part)))
        .flat_map(|project| project.scratch.iter().map(|scratch| path.with_file_name(scratch)))
        .collect()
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
