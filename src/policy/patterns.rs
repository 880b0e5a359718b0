//! Globs, and the paths that `hide` and `protect` name.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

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

/// One reading of an entry of `hide` or `protect`.
#[derive(Debug, Clone)]
pub(crate) struct PathPattern {
    /// The absolute path, taken letter by letter. A name such as `[id].tsx` is a glob as well.
    pub(crate) literal: PathBuf,
    pub(crate) glob: Option<Glob>,
}

#[derive(Debug, Clone)]
pub(crate) struct Glob {
    /// The absolute directory that is written before the first wildcard.
    pub(crate) start: PathBuf,
    /// For paths from that directory.
    pub(crate) patterns: Patterns,
    /// How far beneath it a match can lie.
    pub(crate) depth: usize,
}

impl PathPattern {
    /// Someone who sets `workdir` may name a file as the host or as the command sees it, so a path
    /// beneath it has two readings. So has `~/PATH`, which a shell leaves as it is in a quoted glob.
    pub(crate) fn readings(
        written: &Path,
        workspace: &Path,
        workdir: Option<&Path>,
    ) -> Result<Vec<Self>> {
        let mut readings = vec![Self::new(written, workspace)?];
        if let Some(rest) = workdir.and_then(|workdir| written.strip_prefix(workdir).ok()) {
            readings.push(Self::new(&Path::new(".").join(rest), workspace)?);
        }
        if let Ok(rest) = written.strip_prefix("~")
            && let Some(home) = std::env::home_dir()
        {
            readings.push(Self::new(&home.join(rest), workspace)?);
        }
        Ok(readings)
    }

    fn new(written: &Path, workspace: &Path) -> Result<Self> {
        let literal = workspace.join(written);
        let parts: Vec<Component> = written.components().collect();
        let Some(first_wild) = parts.iter().position(|part| has_wildcard(part.as_ref())) else {
            return Ok(Self { literal, glob: None });
        };
        let (start, rest) = parts.split_at(first_wild);
        let rest = rest.iter().collect::<PathBuf>().to_string_lossy().into_owned();
        let rest = if parts.len() == 1 { format!("/**/{rest}") } else { format!("/{rest}") };
        let depth = if rest.contains("**") { usize::MAX } else { rest.matches('/').count() };
        let start = workspace.join(start.iter().collect::<PathBuf>());
        let glob = match Patterns::new(&[rest]) {
            Ok(patterns) => Some(Glob { start, patterns, depth }),
            Err(_) if literal.symlink_metadata().is_ok() => None,
            Err(error) => return Err(error),
        };
        Ok(Self { literal, glob })
    }
}

fn has_wildcard(path: &Path) -> bool {
    path.as_os_str().as_bytes().iter().any(|byte| b"*?[{".contains(byte))
}
