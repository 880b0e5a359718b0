//! The secrets that are kept out of one sandbox's records.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::policy::Blueprint;
use crate::policy::secrets::Mask;

/// A shorter key is a stand-in for a server that takes any, and masking it would ruin other text.
pub(crate) const SHORTEST_KEY: usize = 8;
/// The last words of the names of variables that are taken to hold a secret.
const TELLING_NAMES: [&str; 6] = ["APIKEY", "KEY", "PASSWORD", "PAT", "SECRET", "TOKEN"];

/// Its clones share one list.
#[derive(Clone, Default)]
pub(super) struct Masker(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    sources: Vec<Box<dyn Fn() -> Vec<String> + Send>>,
    values: Vec<String>,
    mask: Arc<Mask>,
}

impl Masker {
    /// For the secrets that stay outside, and those that the user has passed in.
    pub(super) fn of(blueprint: &Arc<Blueprint>) -> Self {
        let masker = Self::default();
        let blueprint = Arc::clone(blueprint);
        masker.add(move || {
            let variables = blueprint.env.iter().filter_map(|(name, value)| {
                let last_word = name.to_str()?.rsplit('_').next()?;
                let is_telling = TELLING_NAMES.iter().any(|it| it.eq_ignore_ascii_case(last_word));
                value.to_str().filter(|value| is_telling && could_be_secret(value))
            });
            let mut values = blueprint.network.secrets.known_values();
            values.extend(variables.map(String::from));
            values
        });
        masker
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `source` must not block.
    pub(super) fn add(&self, source: impl Fn() -> Vec<String> + Send + 'static) {
        self.known().sources.push(Box::new(source));
    }

    pub(super) fn current(&self) -> Arc<Mask> {
        let mut known = self.known();
        let values: Vec<String> = known.sources.iter().flat_map(|source| source()).collect();
        if values != known.values {
            // A host's name has lost its case by the time it is recorded.
            let cases = values.iter().flat_map(|value| [value.clone(), value.to_ascii_lowercase()]);
            known.mask = Arc::new(Mask::new(cases.collect()));
            known.values = values;
        }
        Arc::clone(&known.mask)
    }
}

/// Not a path, and not one of Coldroom's placeholders.
fn could_be_secret(value: &str) -> bool {
    value.len() >= SHORTEST_KEY && !value.starts_with('/') && !value.starts_with("coldroom")
}
