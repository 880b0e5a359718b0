//! The system call filter: its rules, their compiler, and the listener that it notifies.

mod acl;
mod caller;
mod deputy;
mod filter;
mod listener;
mod machine;
mod rules;
#[cfg(test)]
mod tests;
mod vacancy;

pub(crate) use acl::OwnIds;
pub(crate) use filter::Filter;
pub use listener::{Call, Listener};
pub use rules::Ruling;
pub(crate) use rules::{Rules, SET_ID};
pub use vacancy::is_listener_taken;
