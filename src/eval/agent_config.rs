//! One configuration file of a matrix.

use std::path::Path;

use super::hidden::read_table;
use crate::Result;
use crate::harness::trust::Consent;
use crate::hoh::Config;
use crate::hoh::config::Spec;
use crate::policy::{Policy, Source};
use crate::store::Store;

/// One configuration file, which stands for an agent.
pub(crate) struct AgentConfig {
    /// The file's name without its extension.
    pub(super) name: String,
    pub(super) text: String,
    pub config: Config,
    /// What `[grader]` grants.
    pub grader: Policy,
}

impl AgentConfig {
    pub(crate) fn read(store: &Store, file: &Path, consent: Consent) -> Result<Self> {
        let mut config = Config::read(file)?;
        let source = Source::read(file)?;
        // Each task brings its own spec and its own workspace, which is no repository.
        config.spec = Spec::Text(String::new());
        config.workspace = source.dir().into();
        config.branch = None;
        config.require_trust_in(None, store, consent)?;
        let name = file.file_stem().unwrap_or_default().to_string_lossy().replace("..", "_");
        let (_, grader) = read_table(store, &source, consent)?;
        Ok(Self { name, text: source.text().into(), config, grader })
    }
}
