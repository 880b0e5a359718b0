//! The user's own setup for a CLI, as `coldroom agent` brings it into the sandbox.
//!
//! `clis` says where each CLI keeps what. [`Gatherer`] reads that from the host, leaves out the
//! credentials, and gives mounts through which nothing reaches the host's files.

mod clis;
mod commands;
mod copies;
mod credentials;
mod gatherer;
mod imports;
mod layout;
mod omissions;
mod scrub;
mod settings;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::gatherer::Gatherer;
pub(super) use self::gatherer::Request;
use self::layout::Layout;
use self::settings::Settings;
use super::Agent;
use super::drivers::{Launch, Setup};
use crate::Result;
use crate::policy::{Blueprint, Mount, Policy};

#[derive(Default)]
pub(super) struct UserSetup {
    pub(super) mounts: Vec<Mount>,
    /// Host paths to show read-only, which hold the programs of MCP servers.
    pub(super) grants: Vec<PathBuf>,
    /// What was left out or cannot work, in one printable line.
    pub(super) omissions: Option<String>,
    /// Whether the user has turned on a plugin.
    pub(super) uses_plugins: bool,
    layout: Option<&'static Layout>,
    settings: Vec<Settings>,
    variables: Vec<(&'static str, String)>,
}

impl UserSetup {
    /// `resolve` gives the sandbox that has these mounts too. That takes a walk of the project, so
    /// it is called only for settings that name a program, a server or a variable.
    pub(super) fn gather(
        request: Request,
        resolve: impl FnOnce(&[Mount]) -> Result<Arc<Blueprint>>,
    ) -> Result<Self> {
        let Some(cli) = clis::of(request.agent).filter(|_| request.policy.attended) else {
            return Ok(Self::default());
        };
        let mut gatherer = Gatherer::new(request, &cli.layout)?;
        if request.policy.brings_setup() {
            (cli.gather)(&mut gatherer)?;
            gatherer.bring_scripts();
        }
        if let Some(refusal) = gatherer.exposure.take() {
            return Err(refusal);
        }
        (cli.brief)(&mut gatherer);
        let mounts = gatherer.finish_mounts();
        let blueprint = gatherer.depends_on_sandbox().then(|| resolve(&mounts)).transpose()?;
        gatherer.scrub_settings(blueprint.as_deref());
        let grants = blueprint.map(|it| gatherer.fit_commands(&it)).unwrap_or_default();
        gatherer.note_writable();
        Ok(Self {
            mounts,
            grants,
            omissions: gatherer.omissions.line(cli.layout.harness),
            uses_plugins: gatherer.uses_plugins,
            layout: Some(&cli.layout),
            settings: gatherer.settings,
            variables: gatherer.variables,
        })
    }

    /// Adds the user's settings to a driver's. Where both set something, the driver's stands.
    pub(super) fn join(&self, launch: &mut Launch, setup: &Setup) {
        launch.env.splice(..0, self.variables.iter().cloned());
        for mut settings in self.settings.iter().cloned() {
            if let Some(layout) = self.layout.filter(|_| setup.headless) {
                (layout.fit_headless)(&mut settings.value);
            }
            let own = launch.files.iter().position(|(path, _)| *path == settings.inside);
            let own = own.map(|index| launch.files.remove(index).1);
            let set = Vec::from_iter(launch.env.iter().map(|(name, _)| *name));
            launch.files.push((settings.inside.clone(), settings.under(own.as_deref(), &set)));
        }
    }
}

impl Policy {
    pub(super) fn brings_setup(&self) -> bool {
        self.attended && !self.without_setup
    }
}

impl Agent {
    /// This agent with the user's default model, for a CLI that Coldroom has to name one to.
    pub(super) fn with_default_model(
        &self,
        workspace: &Path,
        policy: &Policy,
    ) -> Result<Cow<'_, Self>> {
        let is_wanted = policy.brings_setup() && self.model.is_none();
        let Some(cli) = clis::of(self).filter(|_| is_wanted) else {
            return Ok(Cow::Borrowed(self));
        };
        let workspace = workspace.canonicalize().unwrap_or_else(|_| workspace.to_owned());
        let request = Request { agent: self, workspace: &workspace, policy };
        let gatherer = Gatherer::new(request, &cli.layout)?;
        let Some(clis::DefaultModel { provider, name }) = (cli.default_model)(&gatherer)? else {
            return Ok(Cow::Borrowed(self));
        };
        let mut agent = Self { model: Some(name.clone()), ..self.clone() };
        let names_server = self.base_url.is_some()
            || self.api_key_env.is_some()
            || self.token_command.is_some()
            || self.api.is_some();
        match provider {
            Some(provider) if self.logs_in() => agent.model = Some(format!("{provider}/{name}")),
            // Without this, the project would go to another provider than the user chose.
            Some(provider) if !names_server => agent.api_key_env = Some(key_of(&provider)?.into()),
            _ => {}
        }
        Ok(Cow::Owned(agent))
    }
}

/// The usual variable for the key of a provider, by the name that pi and OpenCode give it.
fn key_of(name: &str) -> Result<&'static str> {
    Ok(match name {
        "anthropic" => "ANTHROPIC_API_KEY",
        "openai" => "OPENAI_API_KEY",
        "google" => "GEMINI_API_KEY",
        "openrouter" => "OPENROUTER_API_KEY",
        "deepseek" => "DEEPSEEK_API_KEY",
        "mistral" => "MISTRAL_API_KEY",
        "groq" => "GROQ_API_KEY",
        "xai" => "XAI_API_KEY",
        _ => {
            let name = crate::text::printable(name);
            return Err(crate::Error::invalid(format!(
                "your default model is served by `{name}`, and Coldroom does not know where that is"
            ))
            .with_help("name its server with --base-url, use --login, or choose a --model"));
        }
    })
}
