//! The one way in which the host touches a path that a sandbox could have shaped.
//!
//! [`Writable`] says where sandboxes write, and walks a path one descriptor at a time. Whatever is
//! done next starts at the descriptor that was checked, so a later change of the path is harmless.

mod destination;
pub(crate) mod disk_usage;
mod draft;
mod folder;
mod locate;
mod rights;
mod stream;
pub(crate) mod symlinks;
pub(crate) mod tar;

pub(crate) use destination::Destination;
pub(crate) use draft::{DraftFile, DraftFolder};
pub(crate) use folder::{Folder, add_rights, draft_name, make_readable, remove_tree, set_mode};
pub(crate) use locate::{LastLink, Located, Writable};
pub(crate) use rights::{Actor, Rights, has_subordinate_ids, owner_in_machine};
pub(crate) use stream::write_stream;
