//! A run's `timeline.jsonl`: what its sandboxes did, in order, and what led to each thing.

mod callers;
mod event;
mod reader;
mod room;
#[cfg(test)]
mod tests;
mod tool_calls;
mod writer;

use std::path::Path;
use std::sync::OnceLock;

pub(crate) use callers::Caller;
pub(crate) use event::{Cause, Event, Kind, Line, Program, Tokens};
#[cfg(any(test, fuzzing))]
pub(crate) use reader::parse;
pub(crate) use reader::{Pairs, Reader};
pub(crate) use writer::Timeline;

/// Hears the directory of each run that this process starts to write a timeline for.
pub(crate) static ON_BEGIN: OnceLock<fn(&Path)> = OnceLock::new();
