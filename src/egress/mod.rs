//! What may leave a sandbox: the proxy, direct connections, the bridges, connections to other
//! sandboxes and the model gateway.
//!
//! A sandbox's network has only a loopback. Its listeners are made inside and served here, outside.

mod bridge;
mod dial;
mod direct;
pub(crate) mod gateway;
mod metered;
mod peers;
mod proxy;
mod resolver;
mod runtime;
mod secrets;
mod services;
mod splice;
mod ssh_agent;
mod stand_ins;
mod unix;

pub(crate) use peers::{Peers, Seat};
pub(crate) use resolver::Resolver;
pub(crate) use runtime::Service;
pub(crate) use services::{Inside, Listeners, Services};
pub(crate) use stand_ins::StandIns;
pub(crate) use unix::Relay;
