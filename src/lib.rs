//! Runs untrusted coding agents on Linux, in roles that the kernel enforces.

mod audit;
#[doc(hidden)]
pub mod cli;
mod egress;
mod error;
mod eval;
mod exit_code;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod harness;
mod hoh;
mod host_path;
mod image;
mod parallel;
mod policy;
mod qa;
mod report;
mod sandbox;
#[cfg(test)]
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
