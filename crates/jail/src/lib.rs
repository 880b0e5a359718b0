//! Turns a blueprint into a running process: namespaces, mounts, Landlock, seccomp and cgroups.
//!
//! This is the mechanism inside the `coldroom` crate, which pins its exact version. Use that crate:
//! this one decides nothing about what is safe to grant, and its interface changes in any release.
//!
//! [`Starting::new`] compiles a [`Blueprint`] into a plan and forks init, which applies the plan and
//! puts on every layer. [`Starting::wait`] gives the [`Jail`]. Its [`Channel`] then takes each
//! [`Request`], and gives each [`Event`].

mod blueprint;
pub mod cgroup;
mod channel;
mod errand;
mod error;
mod graft;
mod ids;
mod init;
mod launch;
mod message;
mod mount;
mod network;
mod ownership;
mod plan;
mod remask;
mod seccomp;
mod sibling;
mod step;
mod steward;
#[allow(unsafe_code)]
mod sys;

pub use blueprint::{
    Access, Blueprint, Groups, HOSTNAME, Kind, Limits, Machine, Mount, Upper, User, WatchedCall,
};
pub use channel::{Channel, Packet};
pub use error::{Error, Result};
pub use graft::{Content, Graft, ReadyGrafts};
pub use init::INIT_NAME;
pub use launch::{Applied, Jail, Starting};
pub use message::{Event, Exit, Failure, Query, Request, Run};
pub use network::NetworkControl;
pub use ownership::Ownership;
pub use remask::{Mask, Namespaces};
pub use seccomp::{Call, Listener, Ruling, is_listener_taken};
pub use sibling::Sibling;
pub use step::Step;
pub use steward::Steward;
pub use sys::{CommandLine, is_ignored, reaped_status, unread_by_peer};
