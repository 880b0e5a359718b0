//! Only what is granted can be reached. Every server here is the test's own, on loopback.

mod bridges;
mod caches;
mod direct;
mod github;
mod needs_packages;
mod needs_stores;
mod programs;
mod proxy;
pub mod secrets;
pub mod server;
mod sockets;
mod ssh_agent;
