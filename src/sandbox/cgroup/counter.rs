//! How often a sandbox has reached a limit. Any process of the user's can read that.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::group;
use crate::sandbox::Limit;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Counter {
    pub(crate) limit: Limit,
    pub(super) group: OsString,
    pub(super) file: String,
    pub(super) key: String,
}

impl Counter {
    pub(crate) fn read(&self) -> u64 {
        group::field(Path::new(&self.group), &self.file, &self.key).unwrap_or(0)
    }
}
