//! What git's own files in a checkpoint mean.

mod change;
mod files;
mod index;
mod ownership;
mod repository;

pub(crate) use change::RepositoryChange;
pub(super) use files::{FileKind, is_internal, is_placeholder, split};
pub(super) use ownership::Ownership;
pub(super) use repository::{Repository, without_packed_refs};
