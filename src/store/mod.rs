//! The content-addressed store of candidates.
