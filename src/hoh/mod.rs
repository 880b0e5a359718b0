//! The Harness-of-Harness loop.
