//! Ordinary tools work inside a sandbox.
