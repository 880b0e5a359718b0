//! What a candidate's files are to a proof: which are source and which are tests, what changed, and
//! the variants in which code is disabled or tests are pinned.

mod control;
mod files;
#[cfg(feature = "cli")]
pub(crate) mod grammar;
mod language;
mod parser;
mod pin;
mod protocol;
mod sections;
mod targets;

pub(crate) use control::{Controls, MARKS};
pub(crate) use files::{FileKind, FileKinds};
pub(crate) use parser::{Parser, use_own_program};
pub(crate) use pin::{Pinned, pin};
pub(crate) use protocol::{PROGRAM, Style, Switch};
pub(crate) use targets::Targets;
