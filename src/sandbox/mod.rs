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
mod launch;
mod observer;
mod order;
mod pause;
mod plan;
mod prepared;
mod relay;
pub(crate) mod report;
mod seccomp;
mod signals;
mod standing;
mod streams;
mod supervise;
mod sys;
mod wire;

pub use builder::Sandbox;
pub(crate) use order::{Order, order_methods};
pub(crate) use pause::{Pause, Threads};
pub(crate) use prepared::{Place, Prepared, Purpose};
pub use report::{Limit, Outcome, Report, Verdict};
pub use signals::Cancel;
pub(crate) use signals::Signals;
pub(crate) use standing::{Door, Standing};
pub(crate) use streams::Streams;
pub use streams::{Input, Output};
pub(crate) use supervise::{Ended, Job};
pub(crate) use wire::{Channel, Tag};
