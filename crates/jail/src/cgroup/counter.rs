//! How often a sandbox has reached a limit. Any process of the user's can read that.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::controller::Controller;
use super::group;

/// Where the kernel counts the times that one limit was reached.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Counter {
    /// The limit.
    pub controller: Controller,
    pub(super) group: OsString,
    pub(super) file: String,
    pub(super) key: String,
}

impl Counter {
    /// The count so far.
    pub fn read(&self) -> u64 {
        group::field(Path::new(&self.group), &self.file, &self.key).unwrap_or(0)
    }
}
