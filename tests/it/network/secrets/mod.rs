//! `--secret`: the value reaches its host, and is never inside.

mod clients;
pub mod leaks;
mod rules;
mod sending;
pub mod service;
