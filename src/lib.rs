//! Runs untrusted coding agents on Linux, in roles that the kernel enforces.

mod error;
mod policy;
mod store;
mod text;

pub use error::{Error, ErrorKind, Result};
