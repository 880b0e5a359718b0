//! A blueprint, made a running process.
