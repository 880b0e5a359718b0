//! Runs untrusted coding agents on Linux, in roles that the kernel enforces.

#![forbid(unsafe_code)]
// Much of the library's inside serves the command too. The full build finds what serves nothing.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod audit;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "network")]
mod egress;
mod error;
#[cfg(feature = "cli")]
mod eval;
#[cfg(all(feature = "cli", any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzz;
#[cfg(feature = "cli")]
mod harness;
#[cfg(feature = "cli")]
mod hoh;
mod host_path;
#[cfg(any(feature = "network", feature = "images"))]
mod http;
#[cfg(feature = "images")]
mod image;
mod parallel;
mod policy;
mod qa;
#[cfg(feature = "cli")]
mod report;
mod sandbox;
#[cfg(all(feature = "cli", test))]
mod schemas;
mod session;
mod store;
mod text;

pub use audit::{Op, Source, Violation};
pub use error::{Error, ErrorKind, Result};
pub use policy::selection::Selection;
pub use policy::{Audit, Layer, Policy, Role};
pub use qa::Qa;
pub use sandbox::{Cancel, Input, Limit, Outcome, Output, Report, Sandbox, Verdict};
pub use session::{Exec, Finished, Session};
pub use store::{Candidate, CandidateId, Change, ChangeKind, Frozen, Store, diff};
