//! A blueprint, made a running process.

pub(crate) mod cgroup;
pub(crate) mod doctor;
