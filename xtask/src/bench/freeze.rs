//! Freezing, beside the tools that people use for the same job.

use super::Line;

pub(super) const LINES: &[Line] = &[];
