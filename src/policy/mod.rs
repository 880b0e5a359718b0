//! Roles, policy files and flags, resolved into a blueprint.

pub(crate) mod hosts;
pub(crate) mod selection;
