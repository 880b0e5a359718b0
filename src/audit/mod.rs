//! Records that cannot be changed unseen: violations, the journal and receipts.

pub(crate) mod advice;
mod envelope;
pub(crate) mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod journal;
mod key;
pub(crate) mod log;
pub(crate) mod question;
pub(crate) mod receipt;
mod recorder;
pub(crate) mod runs;
mod time;
pub(crate) mod verify;
mod violation;
mod violations;

pub(crate) use files::digest;
pub(crate) use journal::Journal;
pub(crate) use key::{Key, PublicKey};
pub(crate) use log::Log;
pub(crate) use recorder::{Recorder, Tested};
pub(crate) use time::Time;
pub(crate) use violation::Grant;
pub use violation::{Op, Source, Violation};
pub(crate) use violations::{Denied, Violations};
#[cfg(test)]
pub(crate) use {envelope::Envelope, recorder::QaPredicate};

use crate::store::corrupt;

#[cfg(test)]
mod tests;
