//! Violations, `explain` and `--learn`.
