//! Only what is granted can be reached. Every server here is the test's own, on loopback.

mod bridges;
mod caches;
mod github;
mod needs_packages;
mod needs_stores;
mod proxy;
mod server;
