//! A running jail, for other jails to start beside.

use std::fmt;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::CWD;
use rustix::thread::move_into_link_name_space;

use crate::cgroup::Cgroup;
use crate::error::{Error, Result};
use crate::init::During;
use crate::message::Event;
use crate::mount::{c_string, copy, open};
use crate::remask::Namespaces;
use crate::step::Step;

/// A jail that starts beside this one has its ids on the host, and can borrow its mounts.
///
/// If this one has a cgroup, the other joins that, and of its own limits only `pids` holds.
pub struct Sibling {
    /// Its own.
    pub namespaces: Namespaces,
    /// Its own.
    pub cgroup: Arc<Cgroup>,
}

impl Sibling {
    /// A detached copy of the mounts at and beneath a path of its view.
    pub(crate) fn lend(&self, path: &Path) -> Result<OwnedFd> {
        let path = c_string(path)?;
        let mut trees = self.namespaces.in_child(|parent| {
            move_into_link_name_space(self.namespaces.mounts.as_fd(), None)
                .during(Step::JoinJail)?;
            let tree = open(CWD, &path).and_then(|found| copy(found.as_fd(), c""));
            parent.report(Event::Answer(tree.during_at(Step::Bind, &path)?)).during(Step::Answer)
        })?;
        trees.pop().ok_or(Error::Died)
    }
}

impl fmt::Debug for Sibling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sibling")
    }
}
