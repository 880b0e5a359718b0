//! Tries each layer of the sandbox on this host.

mod advice;

pub(crate) use advice::advice;
