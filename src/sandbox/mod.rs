//! A blueprint, made a running process.
//!
//! `launch` forks `init`, which applies a `plan` and puts on every layer. `supervise` then sends it
//! a command over the `wire`, and watches from outside.

mod builder;
mod caches;
pub(crate) mod cgroup;
pub(crate) mod doctor;
mod guard;
mod ids;
mod init;
mod invocation;
mod launch;
mod observer;
mod pause;
mod persistent;
mod plan;
mod prepared;
mod purpose;
mod relay;
pub(crate) mod report;
mod seccomp;
mod signals;
mod streams;
mod supervise;
mod sys;
mod wire;

pub use builder::Sandbox;
pub(crate) use invocation::{Invocation, builder_methods};
pub(crate) use pause::{Pause, Threads};
pub(crate) use persistent::{ExecContext, PersistentSandbox};
pub(crate) use prepared::PreparedSandbox;
pub(crate) use purpose::Purpose;
pub use report::{Limit, Outcome, Report, Verdict};
pub use signals::Cancel;
pub(crate) use signals::Signals;
pub(crate) use streams::Streams;
pub use streams::{Input, Output};
pub(crate) use supervise::{Ended, Job};
pub(crate) use wire::{Channel, Tag};
