//! Keeps a CLI's own file tools from seeing less than its sandbox shows.

use std::path::{Path, PathBuf};

use super::steering;
use crate::Result;
use crate::policy::Policy;
use crate::policy::guarded::{GuardedPaths, Symlinks};
use crate::policy::host::ResolvedPath;

/// The ignore file that ripgrep ranks above `.ignore`, `.gitignore` and git's excludes. Only a
/// deeper one of the same name outranks it.
pub(super) const SEARCH_RULES_NAME: &str = ".rgignore";
/// The CLIs search with ripgrep. This file makes it search what the project's ignore files name.
pub(super) const SEARCH_RULES_PATH: &str = "/.rgignore";
pub(super) const SEARCH_RULES: &str = "!*\n.git/\n";

/// The real paths that a policy grants outside the workspace.
pub(super) struct Granted<'a> {
    paths: Vec<PathBuf>,
    workspace: &'a Path,
}

impl<'a> Granted<'a> {
    /// Leaves out a grant that does not exist, or that leads through a link which a sandbox could
    /// have planted. Resolving the policy refuses those, unless the link stays where it is.
    pub(super) fn by(policy: &Policy, workspace: &'a Path) -> Self {
        let writable = policy.rw.iter().flat_map(|path| path.canonicalize());
        let writable = Vec::from_iter(writable.chain([workspace.to_owned()]));
        let is_planted = |link: &Path| writable.iter().any(|folder| link.starts_with(folder));
        // Gemini does not start if a folder on its list is missing.
        let hidden =
            GuardedPaths::new(&policy.hide, workspace, policy.workdir.as_deref(), Symlinks::Follow);
        let paths = (policy.ro.iter().chain(&policy.rw))
            .flat_map(|path| ResolvedPath::existing(path))
            .filter(|path| !path.links.iter().any(|(link, _)| is_planted(link)))
            .map(|path| path.real)
            .filter(|path| !path.starts_with(workspace) && !hidden.covers(path));
        Self { paths: paths.collect(), workspace }
    }

    /// The folders that hold the grants, and the sandbox's own `/tmp`.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        let holders = self.paths.iter().filter_map(|path| match path.is_dir() {
            true => Some(path.as_path()),
            // A search of the root would run through all of `/proc` and `/usr`.
            false => path.parent().filter(|parent| parent.parent().is_some()),
        });
        holders.chain([Path::new("/tmp")]).map(Into::into).collect()
    }

    /// What has this name in the grants. A Developer may have been able to write there.
    pub(super) fn named(&self, name: &str) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        for grant in &self.paths {
            if grant.ends_with(name) {
                found.push(grant.clone());
            } else if grant.is_dir() {
                let inside = steering::in_folder(grant, &[name])?;
                found.extend(inside.into_iter().map(|path| grant.join(path)));
            }
        }
        found.retain(|path| !path.starts_with(self.workspace));
        found.sort();
        found.dedup();
        Ok(found)
    }
}
