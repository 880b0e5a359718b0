//! The violations of one sandbox or run, as they are reported.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Violation;

/// What one sandbox was denied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Denied {
    /// Denied attempts, in the order in which each was first made.
    pub(crate) violations: Vec<Violation>,
    /// How many more attempts were denied after the list was full.
    #[serde(rename = "violations_dropped")]
    pub(crate) dropped: u64,
}

impl Denied {
    /// How many attempts there were in all.
    pub(crate) fn attempts(&self) -> u64 {
        self.violations.iter().map(|violation| violation.count).sum::<u64>() + self.dropped
    }
}
