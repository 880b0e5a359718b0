//! The runs of other workspaces that a user may mean.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::scope::{Scope, command, shell_word};
use crate::Result;
use crate::policy::guards::{nearest_entry, own_folder};
use crate::store::Store;
use crate::store::history::Series;

const MOST_NAMED: usize = 5;

/// The latest run of some workspaces, newest first.
pub(super) struct Nearby(Vec<(Series, Scope)>);

impl Nearby {
    /// Those above and below `here`, in the same repository, or where the project may have been.
    pub(super) fn around(store: &Store, here: &Path) -> Result<Self> {
        let entry = nearest_entry(here);
        let top = entry.as_deref().and_then(Path::parent).unwrap_or(here);
        let repository = entry.as_deref().and_then(repository_of);
        Self::select(store, SystemTime::UNIX_EPOCH, |scope| {
            let other = &scope.workspace;
            let is_alike = other.parent() == top.parent() || other.file_name() == top.file_name();
            other.starts_with(top)
                || here.starts_with(other)
                || repository.as_ref().is_some_and(|ours| {
                    scope.repository.as_ref() == Some(ours) || ours.starts_with(other)
                })
                || is_alike && !other.exists()
        })
    }

    /// Those in the subdirectories and worktrees of `workspace` that began after `time`.
    pub(super) fn beneath(store: &Store, workspace: &Path, time: SystemTime) -> Result<Self> {
        let repository = workspace.join(".git");
        Self::select(store, time, |scope| {
            let other = &scope.workspace;
            (other.starts_with(workspace) || scope.repository.as_ref() == Some(&repository))
                && other != workspace
                && other.exists()
        })
    }

    fn select(store: &Store, after: SystemTime, is_near: impl Fn(&Scope) -> bool) -> Result<Self> {
        let mut found = Vec::new();
        for history in store.histories()? {
            // Damage to another workspace's runs is no reason to fail here.
            let open = |series: Series| {
                let scope = Scope::decode(&series.scope().ok()?)?;
                Some((series.taken_at(0).ok()?, series, scope))
            };
            let mut runs = history.series().unwrap_or_default().into_iter().rev().filter_map(open);
            let latest = runs.find(|(_, _, scope)| scope.undoes.is_none());
            found.extend(latest.filter(|(time, _, scope)| *time > after && is_near(scope)));
        }
        found.sort_by_key(|(time, ..)| Reverse(*time));
        Ok(Self(found.into_iter().map(|(_, series, scope)| (series, scope)).collect()))
    }

    /// A line for each, after a newline, with the way to name it.
    pub(super) fn lines(&self) -> Option<String> {
        let mut text = String::new();
        for (series, scope) in self.0.iter().take(MOST_NAMED) {
            let (run, place) = (&series.run, shell_word(&scope.workspace));
            _ = if scope.workspace.exists() {
                write!(text, "\n  {run}: pass that name, or `-w {place}`")
            } else {
                let show = command(series.store(), "changes", run);
                write!(
                    text,
                    "\n  {run} ran in {place}, which is gone: `{show}` shows it, and an undo \
                     needs the project back at that path"
                )
            };
        }
        if self.0.len() > MOST_NAMED {
            _ = write!(text, "\n  and {} more", self.0.len() - MOST_NAMED);
        }
        (!text.is_empty()).then_some(text)
    }
}

/// The git folder that all worktrees of a `.git` share.
fn repository_of(entry: &Path) -> Option<PathBuf> {
    let own = own_folder(entry).ok()??.real;
    let shared = own.parent().filter(|parent| parent.ends_with("worktrees")).and_then(Path::parent);
    Some(shared.unwrap_or(&own).to_owned())
}
