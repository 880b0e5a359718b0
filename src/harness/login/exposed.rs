//! A login of a kind that Coldroom cannot keep outside. The sandbox gets a copy, and the user is told.

use serde_json::Value;

pub(super) struct Exposed {
    /// The file inside.
    pub(super) copy: Value,
    /// Why it cannot stay outside.
    pub(super) cause: String,
}

impl Exposed {
    pub(super) fn new(mut copy: Value, cause: String) -> Self {
        blank_refresh_tokens(&mut copy);
        Self { copy, cause }
    }
}

/// A refresh token would outlive the run, and its use inside would sign the user out on the host.
fn blank_refresh_tokens(value: &mut Value) {
    for (key, inner) in value.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "refresh" | "refresh_token" | "refreshToken" => *inner = "".into(),
            _ => blank_refresh_tokens(inner),
        }
    }
}
