//! What git's own files in a checkpoint mean.

mod change;
mod files;
mod index;
mod ownership;
mod repository;
mod stash;
mod tracked;

pub(crate) use change::RepositoryChange;
pub(super) use files::{FileKind, is_internal, is_placeholder, split};
pub(super) use ownership::Ownership;
pub(super) use repository::{Repository, without_packed_refs};
pub(super) use stash::{STASH, STASH_LOG, Stash};
pub(super) use tracked::Tracked;
