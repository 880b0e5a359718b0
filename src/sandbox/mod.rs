//! A blueprint with its services, made a running process.
//!
//! `prepared` resolves the blueprint and holds what it mounts. `running` gives it to the jail, and
//! starts the guard, the observer and the proxy. `supervise` sends a command, and watches it.

mod advice;
pub(crate) mod apparmor;
mod builder;
mod caches;
pub(crate) mod doctor;
mod engine;
mod exec_context;
mod guard;
mod image;
#[cfg(feature = "cli")]
mod inside;
mod interim;
mod invocation;
mod late;
mod network;
mod observer;
mod owner;
mod pause;
mod persistent;
mod port;
mod prepared;
#[cfg(feature = "cli")]
pub(crate) mod process;
mod purpose;
mod record;
mod relay;
mod remote;
pub(crate) mod report;
mod running;
mod signals;
mod streams;
mod supervise;

pub use builder::Sandbox;
pub(crate) use coldroom_jail::Channel;
pub(crate) use exec_context::ExecContext;
pub(crate) use interim::Interim;
pub(crate) use invocation::{Invocation, builder_methods};
pub(crate) use late::Grantor;
pub use late::LateGrant;
pub(crate) use owner::{Hold, Owner, Writing};
pub(crate) use pause::{Pause, Threads};
pub(crate) use persistent::PersistentSandbox;
pub(crate) use prepared::PreparedSandbox;
pub(crate) use purpose::Purpose;
pub(crate) use record::RunRecord;
pub(crate) use remote::{Attendant, Remote};
pub use report::{Limit, Outcome, Report, Verdict};
pub(crate) use running::root_size;
pub use signals::Cancel;
pub(crate) use signals::Signals;
#[cfg(feature = "cli")]
pub(crate) use signals::cancel_on_signal;
pub(crate) use streams::Streams;
pub use streams::{Input, Output};
pub(crate) use supervise::{Ended, Job};
