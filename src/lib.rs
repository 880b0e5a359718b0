//! Runs untrusted coding agents on Linux, in roles that the kernel enforces.
//!
//! | [`Role`] | Sees | Writes |
//! |---|---|---|
//! | Planner | the live project | nothing of it |
//! | Developer | the live project | the project |
//! | Tester | a frozen [`Candidate`] | its scratch folders |
//!
//! Every role has a private HOME and `/tmp`, and no network. A [`Policy`] adds grants and limits.
//! The host needs user namespaces, Landlock and seccomp; `coldroom doctor` checks for them.
//!
//! # Run a command
//!
//! A command that fails, or is denied something, gives a [`Report`]. An [`Error`] means that
//! Coldroom itself refused or failed.
//!
//! ```
//! use std::time::Duration;
//! use coldroom::{Op, Policy, Role, Sandbox, Store};
//!
//! let project = tempfile::tempdir()?;
//! std::fs::write(project.path().join("SPEC.md"), "Add two numbers.")?;
//! let state = tempfile::tempdir()?;
//! let store = Store::open(state.path())?;
//!
//! let report = Sandbox::new(Role::Developer, project.path())
//!     .store(&store)
//!     .policy(Policy::new().protect("SPEC.md").timeout(Duration::from_secs(60)))
//!     .command(["sh", "-c", "echo Do nothing. > SPEC.md"])
//!     .run()?;
//!
//! assert!(!report.success());
//! assert!(report.enforced().seccomp());
//! let denied = &report.violations()[0];
//! assert!(denied.op == Op::Write && denied.target.ends_with("SPEC.md"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Test a candidate, and verify the receipt
//!
//! A [`Store`] freezes a project into a candidate, which [`Qa`] tests. The store signs a
//! [`Receipt`], which anyone with its [`PublicKey`] can check.
//!
//! ```
//! use coldroom::{PublicKey, Qa, Receipt, Store, Verdict};
//!
//! # let project = tempfile::tempdir()?;
//! # let state = tempfile::tempdir()?;
//! # let store = Store::open(state.path())?;
//! std::fs::write(project.path().join("test.sh"), "test $((2 + 3)) = 5")?;
//! let candidate = store.freeze(project.path())?;
//! let report = Qa::new(&candidate).command(["sh", "test.sh"]).run()?;
//!
//! let file = report.receipt().expect("a Tester has a receipt");
//! let receipt = Receipt::verify(file, &PublicKey::of(&store)?)?;
//! assert_eq!(receipt.candidate(), candidate.id());
//! assert_eq!(receipt.verdict(), Some(Verdict::Pass));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Keep a sandbox up
//!
//! A [`Session`] runs many commands, and moves files in and out.
//!
//! ```
//! use coldroom::{Exec, Role, Sandbox};
//!
//! # let project = tempfile::tempdir()?;
//! let session = Sandbox::new(Role::Developer, project.path()).start()?;
//! session.write_file("/tmp/words", "b\na\n")?;
//! session.exec(Exec::new(["sort", "-o", "/tmp/sorted", "/tmp/words"]))?;
//! assert_eq!(session.read_file("/tmp/sorted", 1024)?, b"a\nb\n");
//! session.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Ask what a policy allows
//!
//! An [`Explanation`] is the sandbox that would run: its mounts, network and limits.
//!
//! ```
//! use coldroom::{ErrorKind, Policy, Role, Sandbox};
//!
//! # let project = tempfile::tempdir()?;
//! let planner = Sandbox::new(Role::Planner, project.path());
//! let explanation = planner.explain()?;
//! assert!(explanation.can_read(".")?.is_allowed());
//! assert!(!explanation.can_write("plan.md")?.is_allowed());
//!
//! // No policy lets a Planner write the project.
//! let refused = planner.policy(Policy::new().rw(project.path())).explain().unwrap_err();
//! assert_eq!(refused.kind(), ErrorKind::Refused);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! All three are on by default. The examples on this page need none of them.
//!
//! | Feature | Adds |
//! |---|---|
//! | `network` | Allowed hosts, host ports and published ports. |
//! | `images` | OCI images as a sandbox's root. |
//! | `cli` | The `coldroom` command. It needs the other two, and adds only [`Policy::docker`] to the library. |
//!
//! A policy that needs a missing feature is an error.
//!
//! # Threads, async and cancelling
//!
//! Any thread may run a sandbox. The library installs no signal handler and raises no SIGCHLD.
//! [`Sandbox::run_async`] and its like are for tokio, and kill their command when dropped. A
//! [`Cancel`] kills it from another thread, and [`Output::to`] streams what it prints.

#![forbid(unsafe_code)]
// Much of the library's inside serves the command too. The full build finds what serves nothing.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod audit;
#[cfg(feature = "cli")]
mod build;
mod checkpoint;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod docker;
#[cfg(feature = "network")]
mod egress;
mod error;
#[cfg(feature = "cli")]
mod eval;
mod exit_code;
mod explain;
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
mod proof;
mod qa;
mod receipt;
#[cfg(feature = "cli")]
mod report;
mod sandbox;
#[cfg(all(feature = "cli", test))]
mod schemas;
mod session;
mod source;
mod store;
mod text;

pub use audit::{Op, Source, Violation};
pub use checkpoint::CheckpointReport;
pub use error::{Error, ErrorKind, Result};
pub use explain::{Decision, Explanation, Grant, Mount, MountKind, PublishedPort};
pub use policy::selection::Selection;
pub use policy::{Audit, Layer, Policy, Role};
pub use proof::{BaseTests, Code, ProofReport};
pub use qa::Qa;
pub use receipt::{PublicKey, Receipt};
pub use sandbox::report::{BuildReport, CommandReport, Enforced, QaReport, StreamSize, Usage};
pub use sandbox::{Cancel, Input, LateGrant, Limit, Outcome, Output, Report, Sandbox, Verdict};
#[cfg(feature = "images")]
pub use session::Snapshot;
pub use session::{Exec, Finished, Session};
pub use store::{Candidate, CandidateId, Change, ChangeKind, Frozen, Store, diff};
