//! Checkpoints of a workspace while a run changes it, and the undoing of a run.
//!
//! All of it runs on the host, over a tree that a sandbox wrote. So it follows no symlink, and
//! reads git's files itself.

mod changes;
mod git;
mod lasting;
mod nearby;
mod on_host;
mod roots;
mod run;
mod scan;
mod scope;
mod tracker;
pub(crate) mod undo;

pub(crate) use changes::{Changes, Pair};
pub(crate) use lasting::Lasting;
pub(crate) use on_host::RunsOnHost;
pub(crate) use run::{CheckpointedRun, Latest};
pub(crate) use scope::{Scope, command, shell_word};
pub use tracker::CheckpointReport;
pub(crate) use tracker::Tracker;
