//! `eval` on whole machines.
