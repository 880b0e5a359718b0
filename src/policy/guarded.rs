//! Tells whether `hide` or `protect` names a path of a workspace, without searching it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Policy;
use super::host::{Entry, ResolvedPath, overlap};
use super::patterns::{Glob, PathPattern};
use crate::Result;
use crate::error::Context;
use crate::host_path::Writable;

/// What becomes of a symlink in the workspace that lies on the way to a guarded path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Symlinks {
    /// It is guarded, and so is what it leads to.
    Follow,
    /// It leads nowhere. The Developer could have aimed it at the tests, to have those left out.
    Ignore,
}

/// Its methods take real paths, and a relative one starts at the workspace.
#[derive(Debug, Clone, Default)]
pub(crate) struct GuardedPaths {
    workspace: PathBuf,
    literals: BTreeSet<PathBuf>,
    globs: Vec<Glob>,
}

impl GuardedPaths {
    /// `workspace` is a real path.
    pub(crate) fn new(
        entries: &[PathBuf],
        workspace: &Path,
        workdir: Option<&Path>,
        symlinks: Symlinks,
    ) -> Self {
        let mut guarded = Self { workspace: workspace.to_owned(), ..Self::default() };
        guarded.add(entries, workdir, symlinks);
        guarded
    }

    /// All that any of these policies hides or protects, which the host must leave alone.
    pub(crate) fn of(policies: &[Policy], workspace: &Path) -> Result<Self> {
        let workspace =
            ResolvedPath::of(workspace).cannot_at("find the workspace", workspace)?.real;
        let mut guarded = Self { workspace, ..Self::default() };
        for policy in policies {
            for file in &policy.protected_files {
                guarded.add_literal(&guarded.workspace.join(file), Symlinks::Follow);
            }
            guarded.add(&policy.hide, policy.workdir.as_deref(), Symlinks::Follow);
            guarded.add(&policy.protect, policy.workdir.as_deref(), Symlinks::Follow);
        }
        Ok(guarded)
    }

    /// If this symlink is named, what it leads to is guarded too.
    pub(crate) fn notice_link(&mut self, link: &Path) {
        if self.names(link) {
            self.add_literal(&self.workspace.join(link), Symlinks::Follow);
        }
    }

    fn add(&mut self, entries: &[PathBuf], workdir: Option<&Path>, symlinks: Symlinks) {
        for written in entries {
            let Ok(readings) = PathPattern::readings(written, &self.workspace, workdir) else {
                // What is no valid glob is only a name. If it is neither, a sandbox refuses it.
                self.add_literal(&self.workspace.join(written), symlinks);
                continue;
            };
            for PathPattern { literal, glob } in readings {
                self.add_literal(&literal, symlinks);
                if let Some(glob) = glob {
                    let start = self.follow(&glob.start, symlinks);
                    self.globs.push(Glob { start, ..glob });
                }
            }
        }
    }

    fn add_literal(&mut self, path: &Path, symlinks: Symlinks) {
        let real = self.follow(path, symlinks);
        self.literals.insert(real);
    }

    fn follow(&mut self, path: &Path, symlinks: Symlinks) -> PathBuf {
        let lookup = |path: &Path| match symlinks {
            Symlinks::Ignore if path.starts_with(&self.workspace) => Ok(Entry::Other),
            _ => Entry::on_host(path),
        };
        // A sandbox refuses a path that cannot be followed, so here it can stand as written.
        let Ok(resolved) = ResolvedPath::through(path, &lookup) else { return path.to_owned() };
        self.literals.extend(resolved.links.into_iter().map(|(link, _)| link));
        resolved.real
    }

    /// Whether this very path is named.
    pub(crate) fn names(&self, path: &Path) -> bool {
        !self.literals.is_empty() && self.names_absolute(&self.workspace.join(path))
    }

    /// Whether this path, or a directory above it, is named.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        !self.literals.is_empty()
            && self.workspace.join(path).ancestors().any(|above| self.names_absolute(above))
    }

    fn names_absolute(&self, path: &Path) -> bool {
        let matches = |glob: &Glob| {
            let rest = path.strip_prefix(&glob.start);
            rest.is_ok_and(|rest| rest != "" && glob.patterns.matches(rest))
        };
        self.literals.contains(path) || self.globs.iter().any(matches)
    }

    /// Whether a literal path leads into this directory.
    pub(crate) fn has_literal_in(&self, directory: &Path) -> bool {
        let directory = self.workspace.join(directory);
        let next = self.literals.range(directory.clone()..).next();
        next.is_some_and(|literal| literal.starts_with(directory))
    }

    /// Whether a glob could match something in this directory.
    pub(crate) fn may_match_in(&self, directory: &Path) -> bool {
        let directory = self.workspace.join(directory);
        self.globs.iter().any(|glob| {
            let depth = directory.iter().count().saturating_sub(glob.start.iter().count());
            overlap(&directory, &glob.start) && depth < glob.depth
        })
    }
}

impl Policy {
    /// Where a Developer under this policy can write on the host.
    pub(crate) fn writable(&self, workspace: &Path) -> Result<Writable> {
        let mut writable = Writable::here().and(workspace);
        for grant in &self.rw {
            writable = writable.and(grant);
        }
        let guarded = GuardedPaths::of(std::slice::from_ref(self), workspace)?;
        Ok(writable.guarding(move |path| guarded.covers(path)))
    }

    /// The same for a file that is only read, to which a link may lead though it is protected.
    pub(crate) fn writable_for_reading(&self, workspace: &Path) -> Result<Writable> {
        Self { protect: Vec::new(), protected_files: Vec::new(), ..self.clone() }
            .writable(workspace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guarded(entries: &[&str], workspace: &Path, symlinks: Symlinks) -> GuardedPaths {
        let entries: Vec<PathBuf> = entries.iter().map(PathBuf::from).collect();
        GuardedPaths::new(&entries, workspace, Some("/app".as_ref()), symlinks)
    }

    #[test]
    fn every_spelling_names_its_path_and_no_other() {
        let entries = [
            ".env",
            "*.pem",
            "./*.key",
            "web/[id].tsx",
            "../x",
            "../project/up",
            "/made-up/project/absolute",
            "/made-up/*/wild",
            "/app/inside",
        ];
        let guarded = guarded(&entries, "/made-up/project".as_ref(), Symlinks::Ignore);
        for path in [".env", "a/b.pem", "a.key", "web/[id].tsx", "up", "absolute", "wild", "inside"]
        {
            assert!(guarded.names(path.as_ref()), "{path}");
        }
        for path in ["a/.env", "a/b.key", "x", "app/inside", ".env/beneath"] {
            assert!(!guarded.names(path.as_ref()), "{path}");
        }
        assert!(guarded.covers(".env/beneath".as_ref()));
    }

    #[test]
    fn a_symlink_in_the_workspace_is_followed_only_when_asked() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = directory.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("real", workspace.join("link")).unwrap();
        let followed = guarded(&["link/file"], &workspace, Symlinks::Follow);
        assert!(followed.names("link".as_ref()) && followed.names("real/file".as_ref()));
        assert!(
            !guarded(&["link/file"], &workspace, Symlinks::Ignore).covers("real/file".as_ref())
        );
    }
}
