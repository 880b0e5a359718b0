//! `--network`.
