//! The secret that the gateway adds: where it comes from, how long it lasts, and its headers.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use super::{Cloud, Fault, Protocol};

/// How long a token is used. Most do not say when they expire.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// How long before its stated expiry a token is replaced.
const MARGIN: Duration = Duration::from_secs(60);
/// How many tokens are still taken out of errors, since a reply can outlast its token.
const REMEMBERED: usize = 256;

/// Gives a new token, or says why it cannot. It may block.
pub(super) type TokenSource = dyn Fn() -> Result<String, String> + Send + Sync;

#[derive(Clone, PartialEq)]
pub(super) struct Secret {
    text: String,
    /// Whether it is an access token, and not an API key.
    is_token: bool,
}

impl Secret {
    pub(super) fn key(text: &str) -> Option<Self> {
        let is_token = ["ya29.", "eyJ"].iter().any(|start| text.starts_with(start));
        Self::checked(text, is_token)
    }

    /// A command may also print a key, from a password manager.
    fn printed(text: &str) -> Option<Self> {
        let is_key = ["AIza", "AQ."].iter().any(|start| text.starts_with(start));
        Self::checked(text, !is_key)
    }

    fn checked(text: &str, is_token: bool) -> Option<Self> {
        let fits_a_header = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        let is_quoted = text.starts_with(['"', '\'']);
        (fits_a_header && !is_quoted).then(|| Self { text: text.into(), is_token })
    }

    pub(super) fn is_claude_subscription(&self) -> bool {
        self.text.starts_with("sk-ant-oat")
    }

    /// The headers that carry it, with their values.
    pub(super) fn headers(
        &self,
        protocol: Protocol,
        cloud: Option<Cloud>,
    ) -> Vec<(&'static str, String)> {
        let bearer = ("authorization", format!("Bearer {}", self.text));
        let plain = |name| (name, self.text.clone());
        match (cloud, protocol) {
            (Some(_), _) if self.is_token => vec![bearer],
            (Some(Cloud::Azure), Protocol::Messages) => vec![plain("api-key"), plain("x-api-key")],
            (Some(Cloud::Azure), _) => vec![plain("api-key")],
            (Some(Cloud::Vertex), _) | (None, Protocol::Gemini) => vec![plain("x-goog-api-key")],
            (None, Protocol::Messages) if self.is_claude_subscription() => vec![bearer],
            (None, Protocol::Messages) if self.text.starts_with("sk-ant-") => {
                vec![plain("x-api-key")]
            }
            // Other servers of this protocol each read only one of the two.
            (None, Protocol::Messages) => vec![plain("x-api-key"), bearer],
            (Some(Cloud::Bedrock), _) | (None, _) => vec![bearer],
        }
    }

    /// When a JSON Web Token says that it expires.
    fn expiry(&self) -> Option<SystemTime> {
        let claims = URL_SAFE_NO_PAD.decode(self.text.split('.').nth(1)?).ok()?;
        let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
        UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }
}

#[derive(Clone)]
pub(super) enum Credential {
    None,
    Key(Secret),
    Tokens(Arc<Tokens>),
}

pub(super) struct Tokens {
    source: Box<TokenSource>,
    /// The token in use, and the end of its use. Held while the source runs, so that it runs once
    /// at a time. The clock is the wall's, which goes on while the machine sleeps.
    current: tokio::sync::Mutex<Option<(Secret, SystemTime)>>,
    recent: Mutex<VecDeque<String>>,
}

impl Credential {
    pub(super) fn tokens(source: Box<TokenSource>) -> Self {
        Self::Tokens(Arc::new(Tokens { source, current: None.into(), recent: Mutex::default() }))
    }

    /// The secret to send. If it is the one that was `rejected`, there is no other.
    pub(super) async fn secret(&self, rejected: Option<&Secret>) -> Result<Option<Secret>, Fault> {
        let tokens = match self {
            Self::None => return Ok(None),
            Self::Key(key) => return Ok(Some(key.clone())),
            Self::Tokens(tokens) => tokens.clone(),
        };
        let rejected = rejected.cloned();
        // An agent that hangs up must not free the lock while the source still runs.
        let task = tokio::spawn(tokens.current_or_new(rejected));
        task.await.map_err(|error| Fault::NoToken(error.to_string()))?.map(Some)
    }

    /// The key, or the latest tokens.
    pub(super) fn known(&self) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            Self::Key(key) => vec![key.text.clone()],
            Self::Tokens(tokens) => tokens.recent().iter().rev().cloned().collect(),
        }
    }

    /// Takes every secret out of an error, where some servers quote it.
    pub(super) fn scrub(&self, bytes: &[u8]) -> String {
        let secrets = self.known();
        let mut text = String::from_utf8_lossy(bytes).into_owned();
        // A local server takes any key, and removing one such as "x" would ruin the message.
        for secret in secrets.iter().filter(|secret| secret.len() > 3) {
            text = text.replace(secret, "[key]");
            let plain = without_escapes(&text, secret);
            if plain.contains(secret) {
                text = plain.replace(secret, "[key]");
            }
        }
        text
    }
}

/// Undoes JSON's escapes of the marks in `secret`. Some encoders escape `/`, `=` or `+`.
fn without_escapes(text: &str, secret: &str) -> String {
    let marks: BTreeSet<char> = secret.chars().filter(char::is_ascii_punctuation).collect();
    let mut text = text.replace("\\/", "/");
    for mark in marks {
        let code = u32::from(mark);
        for escape in [format!("\\u{code:04x}"), format!("\\u{code:04X}")] {
            text = text.replace(&escape, &mark.to_string());
        }
    }
    text
}

impl Tokens {
    async fn current_or_new(self: Arc<Self>, rejected: Option<Secret>) -> Result<Secret, Fault> {
        let mut current = self.current.lock().await;
        if let Some((token, end)) = &*current
            && SystemTime::now() < *end
            && rejected.as_ref() != Some(token)
        {
            return Ok(token.clone());
        }
        let tokens = self.clone();
        let printed = tokio::task::spawn_blocking(move || (tokens.source)()).await;
        let printed = printed.unwrap_or_else(|error| Err(error.to_string()));
        let token = Secret::printed(printed.map_err(Fault::NoToken)?.trim()).ok_or_else(|| {
            Fault::NoToken(
                "it must print the token alone, as one word of ASCII without quotes".into(),
            )
        })?;
        let usual_end = SystemTime::now() + LIFETIME;
        let stated_end = token.expiry().and_then(|expiry| expiry.checked_sub(MARGIN));
        *current = Some((token.clone(), stated_end.map_or(usual_end, |end| end.min(usual_end))));
        let mut recent = self.recent();
        if !recent.contains(&token.text) {
            recent.push_back(token.text.clone());
        }
        if recent.len() > REMEMBERED {
            recent.pop_front();
        }
        Ok(token)
    }

    fn recent(&self) -> std::sync::MutexGuard<'_, VecDeque<String>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_however_json_escapes_it() {
        let credential = Credential::Key(Secret::key("ab/c+d==").unwrap());
        for quoted in ["ab/c+d==", r"ab\/c+d==", r"ab/c\u002Bd\u003d\u003d"] {
            assert_eq!(credential.scrub(format!("bad {quoted}.").as_bytes()), "bad [key].");
        }
        assert_eq!(credential.scrub(br"a\/b\u003d"), r"a\/b\u003d");
    }

    #[test]
    fn a_secret_in_quotes_is_refused() {
        for (text, is_taken) in [("eyJa.b", true), ("\"eyJa.b\"", false), ("'eyJa.b'", false)] {
            assert_eq!(Secret::key(text).is_some(), is_taken, "{text}");
            assert_eq!(Secret::printed(text).is_some(), is_taken, "{text}");
        }
    }
}
