//! `--hide` and `--protect`.
