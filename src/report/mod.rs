//! Views of stored records.

mod changes;
pub(crate) mod checkpoints;
mod grid;
pub(crate) mod page;
pub(crate) mod patch;
mod pictures;
pub(crate) mod timeline;
