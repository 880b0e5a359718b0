//! One file per agent CLI: how to call it, and how to read its events.

mod claude;
mod codex;
mod command;
mod gemini;
mod interface;
mod opencode;
mod pi;
mod vendor;

pub(super) use self::interface::{Driver, Launch, Login, Setup, in_home};
pub(super) use self::vendor::vendor_host;
use super::agent::{Agent, Harness};
use crate::{Error, Result};

impl Harness {
    pub(super) fn driver(self) -> &'static Driver {
        match self {
            Self::Codex => &codex::DRIVER,
            Self::Opencode => &opencode::DRIVER,
            Self::Pi => &pi::DRIVER,
            Self::Claude => &claude::DRIVER,
            Self::Gemini => &gemini::DRIVER,
            Self::Command => &command::DRIVER,
        }
    }
}

impl Agent {
    pub(super) fn driver(&self) -> Result<&'static Driver> {
        self.harness.map(Harness::driver).ok_or_else(|| {
            Error::invalid("no `harness` is named").with_help(
                "under [agent], set it to codex, opencode, pi, claude, gemini or command",
            )
        })
    }
}
