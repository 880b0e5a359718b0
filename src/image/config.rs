//! An image's settings.

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The `config` of an image's configuration, with the keys that Docker has and OCI lacks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Config {
    #[serde(flatten)]
    standard: oci_spec::image::Config,
    /// Such as `Shell`, `Healthcheck` and `OnBuild`.
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Config {
    /// `Env`, as names and values.
    pub(super) fn variables(&self) -> Vec<(String, String)> {
        let pairs = self.env().iter().flatten().filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }
}

impl Deref for Config {
    type Target = oci_spec::image::Config;

    fn deref(&self) -> &Self::Target {
        &self.standard
    }
}

impl DerefMut for Config {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.standard
    }
}
