//! The secrets that are kept out of one sandbox's records.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use percent_encoding::percent_decode_str;

use crate::policy::Blueprint;
use crate::policy::secrets::Mask;

/// A shorter key is a stand-in for a server that takes any, and masking it would ruin other text.
pub(crate) const SHORTEST_KEY: usize = 8;
/// The last words of the names of variables that are taken to hold a secret.
const TELLING_WORDS: [&str; 2] = ["KEY", "PAT"];
/// These tell even as the end of a longer word, as in `PGPASSWORD`.
const TELLING_ENDS: [&str; 4] = ["APIKEY", "PASSWORD", "SECRET", "TOKEN"];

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
            let variables =
                blueprint.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
            let mut values = blueprint.network.secrets.known_values();
            values.extend(variables.flat_map(|(name, value)| secrets_in(name, value)));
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
            // A CLI quotes a command once more to hand it to a shell.
            let quoted = values.iter().flat_map(|it| in_shell(it)).flat_map(|it| in_shell(&it));
            // A host's name has lost its case by the time it is recorded.
            let cases = quoted.flat_map(|value| [value.to_ascii_lowercase(), value]);
            known.mask = Arc::new(Mask::new(cases.collect()));
            known.values = values;
        }
        Arc::clone(&known.mask)
    }
}

/// A variable's value if its name tells, and the password of each URL in it.
fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let word = name.rsplit('_').next().unwrap_or(name).to_ascii_uppercase();
    let is_telling =
        TELLING_WORDS.contains(&&*word) || TELLING_ENDS.iter().any(|end| word.ends_with(end));
    let passwords = value.split("://").skip(1).filter_map(|rest| {
        let (user, _) = rest.split('/').next()?.rsplit_once('@')?;
        Some(user.split_once(':')?.1)
    });
    let passwords = passwords.flat_map(|password| {
        [password.into(), percent_decode_str(password).decode_utf8_lossy().into()]
    });
    let all = passwords.chain(is_telling.then(|| value.into()));
    all.filter(|secret: &String| could_be_secret(secret)).collect()
}

/// `value` itself, and with each of the ways in which a shell's words spell a `'`.
fn in_shell(value: &str) -> [String; 4] {
    ["'", r"\'", r"'\''", r#"'"'"'"#].map(|quote| value.replace('\'', quote))
}

/// Not a path, and not one of Coldroom's placeholders.
fn could_be_secret(value: &str) -> bool {
    value.len() >= SHORTEST_KEY && !value.starts_with('/') && !value.starts_with("coldroom")
}
