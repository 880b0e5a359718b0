//! Has the jail put late paths in view, and keeps what is hidden in them so.

use std::path::PathBuf;
use std::sync::Arc;

use coldroom_jail::{self as jail, Channel, Graft, Namespaces, ReadyGrafts, Step};

use crate::policy::late::{Addition, Content};
use crate::sandbox::advice::explained;
use crate::sandbox::guard::{LateWatch, ReadyWatch};
use crate::text::printable;
use crate::{Error, Result};

/// Trees that have their masks, and that no command can see yet.
pub(super) struct Trees<'a> {
    ready: Option<ReadyGrafts<'a>>,
    /// Each with the index of its tree.
    watches: Vec<(usize, ReadyWatch)>,
}

impl<'a> Trees<'a> {
    pub(super) fn prepare(namespaces: &'a Namespaces, additions: &[Addition]) -> Result<Self> {
        let trees = additions.iter().filter_map(|addition| match &addition.content {
            Content::Tree(tree) => Some(tree),
            Content::Link(_) => None,
        });
        // As at the start, a watch begins before its masks are made.
        let guarded = trees.enumerate().filter(|(_, tree)| !tree.watched.is_empty());
        let watches =
            guarded.map(|(index, tree)| (index, ReadyWatch::new(&tree.watched))).collect();
        let grafts: Vec<Graft> = additions.iter().map(for_jail).collect();
        let ready = (!grafts.is_empty()).then(|| namespaces.prepare(&grafts));
        Ok(Self { ready: ready.transpose().map_err(explained_for_graft)?, watches })
    }

    pub(super) fn attach(self, init: &Arc<Channel>, kept: &mut Vec<LateWatch>) -> Result<()> {
        let Some(ready) = self.ready else { return Ok(()) };
        let mut waiting = Vec::new();
        for (index, watch) in self.watches {
            let (watch, go) = watch.start(ready.beneath(index).map_err(explained)?, init)?;
            kept.push(watch);
            waiting.push(go);
        }
        let attached = ready.attach().map_err(explained);
        // A mask can be put back only in a tree that is attached.
        drop(waiting);
        attached
    }
}

fn for_jail(addition: &Addition) -> Graft<'_> {
    Graft {
        target: &addition.target,
        holder: &addition.holder,
        is_sealed: addition.is_holder_read_only,
        content: match &addition.content {
            Content::Link(to) => jail::Content::Link(to),
            Content::Tree(tree) => jail::Content::Tree {
                source: &tree.source,
                granted: &tree.granted,
                hidden: tree.hidden.iter().map(PathBuf::as_path).collect(),
            },
        },
    }
}

/// The host is not at fault if a command has put something where the mount point belongs.
fn explained_for_graft(cause: jail::Error) -> Error {
    let jail::Error::Refused { step: Step::MakeMountPoint, path: Some(path), errno } = &cause
    else {
        return explained(cause);
    };
    Error::failed(format!("cannot make a place for {} in the sandbox: {errno}", printable(path)))
        .with_help("remove what the sandbox has at that path or above it, with `coldroom exec`")
        .caused_by(*errno)
}
