//! One secret: its placeholder, where it may go, and where its value comes from.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{env, fmt};

use sha2::{Digest, Sha256};

use super::Route;
use crate::{Error, Result};

/// A shorter value would be found all over the answers from which it is to be removed.
const SHORTEST: usize = 4;
/// Servers refuse a longer header anyway.
const LONGEST: usize = 16 << 10;
/// How many values of a changing secret are still removed from answers.
const REMEMBERED: usize = 8;

/// Gives a secret's current value. It may block, and several requests may call it at once. Its
/// error is shown inside the sandbox.
pub(crate) type ValueSource = Arc<dyn Fn() -> Result<String> + Send + Sync>;

/// The headers in which a placeholder is replaced.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Headers {
    Authorization,
    /// Any that could be meant for a credential.
    Any,
}

#[derive(Clone)]
pub(crate) struct Secret {
    /// What messages call it.
    pub(crate) name: String,
    pub(crate) placeholder: String,
    pub(crate) routes: Vec<Route>,
    pub(crate) headers: Headers,
    /// Whether the value is in the caller's variable `name`, and so costs nothing to get.
    pub(crate) is_variable: bool,
    /// Gives what is read along with the value and is as secret, such as a refresh token.
    pub(crate) companions: Arc<dyn Fn() -> Vec<String> + Send + Sync>,
    source: ValueSource,
    recent: Arc<Mutex<VecDeque<String>>>,
}

impl Secret {
    /// A secret whose placeholder the caller puts into the sandbox. It is replaced in the
    /// `Authorization` header.
    pub(crate) fn new(
        name: &str,
        placeholder: String,
        routes: Vec<Route>,
        source: ValueSource,
    ) -> Self {
        Self {
            name: name.to_owned(),
            placeholder,
            routes,
            headers: Headers::Authorization,
            is_variable: false,
            companions: Arc::new(Vec::new),
            source,
            recent: Arc::default(),
        }
    }

    pub(super) fn in_variable(name: &str) -> Self {
        let variable = name.to_owned();
        // The error of `var` would quote a value that is not UTF-8.
        let read = move || env::var(&variable).map_err(|_| Error::invalid("it is no longer set"));
        // The same in every run, so that one which was saved in a file still works.
        let placeholder =
            format!("coldroom_placeholder_{}", hex::encode(&Sha256::digest(name)[..8]));
        Self { is_variable: true, ..Self::new(name, placeholder, Vec::new(), Arc::new(read)) }
    }

    /// The current value. This may block.
    pub(crate) fn value(&self) -> Result<String> {
        let value = (self.source)()?;
        if let Some(fault) = fault_of(value.as_bytes()) {
            return Err(Error::invalid(format!("its value {fault}")));
        }
        let mut recent = self.lock_recent();
        recent.retain(|earlier| *earlier != value);
        recent.push_front(value.clone());
        recent.truncate(REMEMBERED);
        Ok(value)
    }

    /// The latest values that [`value`](Self::value) gave.
    pub(crate) fn recent_values(&self) -> Vec<String> {
        self.lock_recent().iter().cloned().collect()
    }

    fn lock_recent(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why these bytes cannot be a secret's value. It quotes none of them.
pub(super) fn fault_of(value: &[u8]) -> Option<String> {
    let header = "so it cannot go in a header";
    Some(if value.is_empty() {
        "is empty".into()
    } else if value.iter().any(u8::is_ascii_control) {
        format!("holds a line break or another control character, {header}")
    } else if !value.is_ascii() {
        format!("holds a character that is not ASCII, {header}")
    } else if value.trim_ascii() != value {
        format!("starts or ends with a space, {header}")
    } else if value.len() > LONGEST {
        format!("is longer than {LONGEST} bytes, {header}")
    } else if value.len() < SHORTEST {
        format!("is shorter than {SHORTEST} characters, so it cannot be told from other text")
    } else {
        return None;
    })
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Secret");
        fields.field("name", &self.name).field("routes", &self.routes).finish_non_exhaustive()
    }
}
