//! The changes that an undo does not revert.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::scope::{Scope, shell_word, shown};
use crate::store::history::{Content, Listing};

#[derive(PartialEq)]
pub(crate) enum Lasting {
    ScratchGone(PathBuf),
    HiddenMade(PathBuf),
    /// A ref that another worktree may have changed.
    SharedRef {
        name: PathBuf,
        old: Option<Vec<u8>>,
        is_gone: bool,
    },
}

impl Lasting {
    /// What happened to the paths that checkpoints leave out.
    pub(super) fn between(scope: &Scope, old: &Listing, new: &Listing) -> Vec<Self> {
        let has = |path: &Path, content| new.any(path).is_some_and(|node| node.content == content);
        let mut lost = old.paths_with(&Content::Scratch);
        lost.retain(|path| !has(path, Content::Scratch));
        let is_made = |path: &&PathBuf| old.any(path).is_none() && has(path, Content::Hidden);
        let made = scope.hidden.iter().filter(is_made).cloned();
        made.map(Self::HiddenMade).chain(lost.into_iter().map(Self::ScratchGone)).collect()
    }

    pub(super) fn path(&self) -> &Path {
        let (Self::ScratchGone(path) | Self::HiddenMade(path) | Self::SharedRef { name: path, .. }) =
            self;
        path
    }

    /// The line, with the command that reverts it if there is one.
    pub(crate) fn in_full(&self) -> String {
        match self.command() {
            Some(command) => format!("{self}\n  to restore it: {command}"),
            None => self.to_string(),
        }
    }

    pub(crate) fn json(&self) -> Value {
        let kind = match self {
            Self::ScratchGone(_) => "scratch_removed",
            Self::HiddenMade(_) => "hidden_added",
            Self::SharedRef { .. } => "shared_ref",
        };
        json!({"kind": kind, "path": shown(self.path()), "command": self.command()})
    }

    fn command(&self) -> Option<String> {
        let Self::SharedRef { name, old, .. } = self else { return None };
        let name = shell_word(name);
        let Some(old) = old else { return Some(format!("git update-ref -d {name}")) };
        let old = String::from_utf8_lossy(old);
        Some(match old.strip_prefix("ref:") {
            Some(target) => format!("git symbolic-ref {name} {}", shell_word(target.trim())),
            None => format!("git update-ref {name} {}", shell_word(&*old)),
        })
    }
}

impl fmt::Display for Lasting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = shown(self.path());
        match self {
            Self::ScratchGone(_) => {
                write!(f, "the scratch directory {path} is gone, and no undo brings it back")
            }
            Self::HiddenMade(_) => {
                write!(f, "the hidden path {path} was made, and an undo leaves it")
            }
            Self::SharedRef { name, old, is_gone } => {
                let what = ref_change(name, old.is_some(), !is_gone);
                write!(f, "{what}, and an undo leaves that: another worktree may have done it")
            }
        }
    }
}

pub(super) fn ref_change(name: &Path, was_there: bool, is_there: bool) -> String {
    let what = match (was_there, is_there) {
        (false, _) => "created",
        (_, false) => "deleted",
        _ => "moved",
    };
    match name.strip_prefix("refs/heads") {
        Ok(branch) => format!("branch {} {what}", shown(branch)),
        Err(_) => format!("{} {what}", shown(name)),
    }
}
