//! One file per agent CLI: where it keeps the user's setup, and which of its settings come along.

mod claude;
mod codex;
mod gemini;
mod interface;
mod opencode;
mod pi;

use self::interface::Cli;
pub(super) use self::interface::DefaultModel;
use crate::harness::{Agent, Harness};

pub(super) fn of(agent: &Agent) -> Option<&'static Cli> {
    match agent.harness? {
        Harness::Claude => Some(&claude::CLI),
        Harness::Codex => Some(&codex::CLI),
        Harness::Gemini => Some(&gemini::CLI),
        Harness::Opencode => Some(&opencode::CLI),
        Harness::Pi => Some(&pi::CLI),
        Harness::Command => None,
    }
}
