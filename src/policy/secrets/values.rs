//! The real values of a policy's secrets, for finding them where they must not be.

use memchr::memmem;

use super::Secret;
use crate::Error;
use crate::policy::Policy;
use crate::policy::host::Host;

/// A shorter value may be part of other text by chance.
pub(super) const DISTINCT: usize = 8;

#[derive(Default)]
pub(crate) struct Values(Vec<Value>);

struct Value {
    name: String,
    real: String,
    placeholder: String,
}

impl Values {
    pub(crate) fn of(policy: &Policy, host: &Host) -> Self {
        let values = policy.secrets.iter().filter_map(|rule| {
            let real = host.var(&rule.variable)?.to_str()?.to_owned();
            let Secret { name, placeholder, .. } = Secret::in_variable(&rule.variable);
            Some(Value { name, real, placeholder })
        });
        Self(values.collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The name of a secret whose value is in `text`.
    pub(crate) fn found_in(&self, text: &[u8]) -> Option<&str> {
        let is_in = |real: &[u8]| {
            text == real || (real.len() >= DISTINCT && memmem::find(text, real).is_some())
        };
        self.0.iter().find(|value| is_in(value.real.as_bytes())).map(|value| value.name.as_str())
    }

    /// The placeholder of the secret that `text` is the value or the placeholder of.
    pub(crate) fn placeholder_for(&self, text: &str) -> Option<&str> {
        let value = self.0.iter().find(|value| value.real == text || value.placeholder == text)?;
        Some(&value.placeholder)
    }

    /// `text`, with a placeholder wherever it had a value.
    pub(crate) fn replaced_in(&self, text: &str) -> String {
        let distinct = self.0.iter().filter(|value| value.real.len() >= DISTINCT);
        distinct.fold(text.to_owned(), |text, value| text.replace(&value.real, &value.placeholder))
    }

    /// Why no sandbox starts while `place` holds the secret `name`.
    pub(crate) fn refusal(name: &str, place: &str) -> Error {
        Error::refused(format!("the value of the secret {name} would be inside, in {place}"))
            .with_help("take it out of there, or make that a secret too")
    }
}
