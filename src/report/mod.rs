//! Views of stored records.

mod changes;
mod grid;
pub(crate) mod page;
mod pictures;
