//! How to call an agent CLI, and how to read its answer.

mod agent;
mod agent_sandbox;
mod answer;
mod call;
mod check;
mod drivers;
mod failure;
mod file_tools;
mod final_message;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod install;
mod lent;
mod login;
mod mcp;
mod probe;
mod provider;
mod retry;
mod role;
mod setup;
mod single;
mod skills;
mod startup;
mod steering;
mod stream;
mod token_command;
mod transcript;
pub(crate) mod trust;

pub(crate) use agent::{Agent, Harness};
pub(crate) use agent_sandbox::{AgentSandbox, Assignment, Conversation, EVIDENCE};
pub(crate) use answer::parse_answer;
pub(crate) use call::{CallRequest, Reply, call};
pub(crate) use failure::{Failure, FailureKind};
pub(crate) use role::AgentRole;
pub(crate) use single::SingleAgent;

pub(crate) use crate::egress::gateway::{Cloud, Protocol, Usage};
