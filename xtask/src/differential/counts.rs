//! How many tests passed, failed and were skipped, read from a test runner's output.

use std::fmt;

use anyhow::{Context, Result};
use regex::RegexBuilder;
use serde::Deserialize;

/// Patterns, as `projects.toml` describes them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Runner {
    passed: Option<String>,
    total: Option<String>,
    failed: String,
    skipped: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Counts {
    pub(super) passed: u64,
    pub(super) failed: u64,
    pub(super) skipped: u64,
}

impl Runner {
    pub(super) fn count(&self, output: &str) -> Result<Counts> {
        let optional = |pattern: &Option<String>| match pattern {
            Some(pattern) => sum(pattern, output),
            None => Ok(0),
        };
        let failed = sum(&self.failed, output)?;
        let skipped = optional(&self.skipped)?;
        let passed = match &self.total {
            Some(total) => sum(total, output)?.saturating_sub(failed + skipped),
            None => optional(&self.passed)?,
        };
        Ok(Counts { passed, failed, skipped })
    }
}

fn sum(pattern: &str, output: &str) -> Result<u64> {
    let regex = RegexBuilder::new(pattern).multi_line(true).build()?;
    let mut sum = 0;
    for found in regex.captures_iter(output) {
        if found.len() == 1 {
            sum += 1;
        }
        for number in found.iter().skip(1).flatten().map(|group| group.as_str()) {
            sum += number.parse::<u64>().with_context(|| format!("{pattern} found {number:?}"))?;
        }
    }
    Ok(sum)
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, failed, skipped } = self;
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}
