//! Finds what is wrong with an agent's settings before it is called.

use std::path::Path;

use super::agent::{Agent, Harness};
use super::drivers::Driver;
use super::install::{self, Install};
use super::login;
use super::provider::Endpoint;
use crate::policy::Policy;
use crate::{Error, Result};

impl Agent {
    /// Finds what would stop a call, without making one. An image is not looked at.
    pub(crate) fn check(&self, workspace: &Path, policy: &Policy) -> Result<()> {
        self.with_default_model(workspace, policy)?.check_as_it_is(workspace, policy)
    }

    fn check_as_it_is(&self, workspace: &Path, policy: &Policy) -> Result<()> {
        let driver = self.driver()?;
        self.check_keys(driver)?;
        if self.logs_in() {
            login::grant(self)?;
        }
        Endpoint::of(self)?.map(|endpoint| endpoint.gateway()).transpose()?;
        self.current_skills()?;
        Install::of(self, workspace, policy).map(drop)
    }

    fn check_keys(&self, driver: &Driver) -> Result<()> {
        let harness = driver.harness;
        let is_command = harness == Harness::Command;
        let names_server = self.base_url.is_some() || self.api_key_env.is_some();
        let describes_model = self.vision.is_some() || self.context_tokens.is_some();
        let takes_description =
            matches!(harness, Harness::Opencode | Harness::Pi) && !self.logs_in();
        let (fault, help) = if is_command && self.command.as_ref().is_none_or(Vec::is_empty) {
            ("needs a `command`", r#"such as `command = ["python3", "agent.py"]`"#)
        } else if !is_command && self.command.is_some() {
            ("takes no `command`", r#"remove it, or set `harness = "command"`"#)
        } else if self.model.as_ref().map_or(driver.needs_model, |name| name.trim().is_empty()) {
            ("needs a `model`", "name one that the model server knows")
        } else if self.logs_in() && names_server {
            ("cannot use both `login` and a `base_url` or `api_key_env`", "remove one of them")
        } else if !driver.has_mcp && !self.mcp.is_empty() {
            ("has no MCP", "give this role another harness, or describe the tool in a skill")
        } else if describes_model && !takes_description {
            (
                "takes no `vision` or `context_tokens` here",
                "they describe a model to opencode or pi, behind the gateway",
            )
        } else {
            return self.mcp.iter().try_for_each(|(name, server)| server.check(name));
        };
        Err(Error::invalid(format!("the {harness} harness {fault}")).with_help(help))
    }

    /// What to install before the run, since the CLI cannot download it from its sandbox.
    pub(super) fn missing_tool(&self) -> Option<String> {
        (self.harness == Some(Harness::Opencode) && !install::is_on_path("rg")).then(|| {
            "rg is not on PATH, and opencode's grep and glob tools fail without it: install \
             ripgrep, or use an image that has it"
                .into()
        })
    }

    /// Whether the usage of a call is counted.
    pub(crate) fn is_metered(&self) -> bool {
        self.logs_in() || matches!(Endpoint::of(self), Ok(Some(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::agent::tests::agent;
    use super::*;

    #[test]
    fn keys_that_are_missing_or_clash_are_named() {
        for (text, words) in [
            ("", "no `harness`"),
            ("harness = 'command'; command = []", "needs a `command`"),
            ("harness = 'codex'; command = ['x']", "takes no `command`"),
            ("harness = 'pi'", "needs a `model`"),
            ("harness = 'codex'; model = ' '", "needs a `model`"),
            ("harness = 'codex'; login = true; base_url = 'http://localhost'", "both `login`"),
            ("harness = 'pi'; model = 'm'; mcp.files.command = ['x']", "pi harness has no MCP"),
            ("harness = 'codex'; mcp.'a b'.command = ['x']", "letters, digits"),
            ("harness = 'codex'; mcp.files.command = []", "needs a `command`"),
            ("harness = 'codex'; vision = false", "takes no `vision`"),
            ("harness = 'pi'; model = 'm'; login = true; context_tokens = 9", "takes no `vision`"),
            ("harness = 'command'; command = ['x']; login = true", "has no login"),
        ] {
            let error = agent(text).check(Path::new("/app"), &Policy::new()).unwrap_err();
            assert!(error.to_string().contains(words), "{text}: {error}");
        }
    }
}
