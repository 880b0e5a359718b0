//! The Harness-of-Harness loop.
//!
//! The journal is the truth: [`record`] says what it holds, [`state`] and [`ledger`] fold it, and
//! [`rules`] decide from the fold what comes next. Only the [`LoopDriver`] acts.

pub(crate) mod answer;
mod command_run;
pub(crate) mod config;
pub(crate) mod demo;
mod driver;
mod evidence;
pub(crate) mod excerpt;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod github;
mod hidden;
pub(crate) mod init;
pub(crate) mod ledger;
pub(crate) mod live;
pub(crate) mod machine;
pub(crate) mod preview;
mod prompt;
pub(crate) mod record;
mod rules;
mod run;
mod scaffold;
pub(crate) mod settings;
pub(crate) mod state;
pub(crate) mod summary;
pub(crate) mod template;
mod workspace;

pub(crate) use config::Config;
pub(crate) use driver::{LoopDriver, Notice};
pub(crate) use run::Run;
