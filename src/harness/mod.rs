//! How to call an agent CLI, and how to read its answer.

mod agent;
mod answer;
mod drivers;
mod failure;
mod install;
mod login;
mod mcp;
mod provider;
mod retry;
mod skills;
mod steering;
mod stream;
pub(crate) mod trust;

pub(crate) use agent::Agent;
pub(crate) use answer::parse_answer;
pub(crate) use drivers::Harness;
pub(crate) use failure::{Failure, FailureKind};
pub(crate) use provider::Api;

pub(crate) use crate::egress::gateway::Usage;
