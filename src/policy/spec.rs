//! What a sandbox is asked to be. Resolving turns it into a blueprint.

use std::path::PathBuf;
use std::sync::Arc;

use super::container::Container;
use super::{Mount, Policy, Role};

#[derive(Debug, Clone)]
pub(crate) struct RunSpec {
    pub(crate) role: Role,
    /// As the user named it.
    pub(crate) workspace: PathBuf,
    pub(crate) project: Project,
    /// The store in use, if it is not the default one. Both stay out of sight.
    pub(crate) store: Option<PathBuf>,
    pub(crate) policy: Policy,
    /// Coldroom's own mounts, such as the evidence folder. No rule for grants applies to them.
    pub(crate) extra: Vec<Mount>,
    /// One for each setting that has no effect on the way that this sandbox is used.
    pub(crate) warnings: Vec<String>,
    /// If this is a container of an engine.
    pub(crate) container: Option<Arc<Container>>,
    /// If this only holds the view of a server's containers: the most that each of them gets.
    pub(crate) served: Option<Arc<Policy>>,
}

/// What stands at the workspace's path.
#[derive(Debug, Clone)]
pub(crate) enum Project {
    Live,
    Absent,
    /// A candidate's view and its scratch folders, at the workspace's host path.
    Frozen(Vec<Mount>),
    /// A throw-away checkout in this host folder, shown writable.
    Copy(PathBuf),
}

impl RunSpec {
    /// A role on the live workspace, with nothing added.
    pub(crate) fn new(role: Role, workspace: impl Into<PathBuf>) -> Self {
        Self {
            role,
            workspace: workspace.into(),
            project: Project::Live,
            store: None,
            policy: Policy::new(),
            extra: Vec::new(),
            warnings: Vec::new(),
            container: None,
            served: None,
        }
    }
}
