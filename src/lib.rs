//! Runs untrusted coding agents on Linux, in roles that the kernel enforces.

mod audit;
#[doc(hidden)]
pub mod cli;
mod error;
mod harness;
mod hoh;
mod policy;
mod store;
mod text;

pub use error::{Error, ErrorKind, Result};
