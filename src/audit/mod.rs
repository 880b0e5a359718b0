//! Records that cannot be changed unseen: violations, the timeline, the journal and receipts.

mod chain;
mod denied;
mod entry;
mod envelope;
pub(crate) mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod journal;
mod key;
pub(crate) mod log;
mod masker;
pub(crate) mod receipt;
mod recorder;
pub(crate) mod runs;
mod stream;
mod time;
pub(crate) mod timeline;
pub(crate) mod verify;
mod violation;
mod violations;

pub(crate) use denied::Denied;
pub(crate) use files::digest;
pub(crate) use journal::Journal;
pub(crate) use key::{Key, PublicKey};
pub(crate) use log::Log;
pub(crate) use masker::SHORTEST_KEY;
pub(crate) use recorder::{Recorder, Tested};
pub(crate) use time::Time;
pub(crate) use timeline::Timeline;
pub use violation::{Source, Violation};
pub(crate) use violations::Violations;
#[cfg(test)]
pub(crate) use {envelope::Envelope, recorder::QaPredicate};

pub use crate::policy::explain::Op;
use crate::store::corrupt;

#[cfg(test)]
mod tests;
