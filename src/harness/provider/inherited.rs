//! Keeps a credential with its server when one setting overrides another.

use url::Url;

use super::Endpoint;
use super::known::{Provider, same_origin};
use crate::egress::gateway::Cloud;
use crate::harness::Agent;
use crate::{Error, Result};

impl Endpoint {
    /// Either server may be the one meant, and the other would get the key and the code.
    pub(super) fn check_inherited_server(&self) -> Result<()> {
        match self.key_env.as_deref().and_then(Provider::issuing) {
            Some(Provider { key_env, url, .. }) if self.sends_key_to_third_party() => {
                let inherited = self.url.origin().ascii_serialization();
                let why = format!(
                    "{key_env} is for {url}, but the inherited `base_url` is at {inherited}"
                );
                Err(Error::invalid(why)
                    .with_help("set `base_url` (--base-url) beside `api_key_env`"))
            }
            _ => Ok(()),
        }
    }
}

/// Whether the credential of `agent` still applies once its server is replaced by `url`.
pub(in crate::harness) fn credential_follows(agent: &Agent, url: &str) -> bool {
    let Ok(url) = Url::parse(url) else { return true };
    match (&agent.base_url, agent.api_key_env.as_deref().and_then(Provider::issuing)) {
        (Some(written_with), _) => {
            // One key may serve several servers of the user's own.
            let is_own = |url: &Url| Provider::at(url).is_none() && Cloud::hosting(url).is_none();
            let are_own = is_own(&url) && Url::parse(written_with).is_ok_and(|url| is_own(&url));
            same_origin(&url, written_with) || are_own && agent.token_command.is_none()
        }
        // A provider's key may go through a proxy, but not to another provider.
        (None, Some(issuer)) => same_origin(&url, issuer.url) || Provider::at(&url).is_none(),
        (None, None) => true,
    }
}

/// Whether `agent` names a server that takes only its own credential, as a proxy may not.
pub(in crate::harness) fn server_has_credential(agent: &Agent) -> bool {
    let Some(Ok(url)) = agent.base_url.as_deref().map(Url::parse) else { return false };
    agent.token_command.is_some()
        || agent.cloud.or(Cloud::hosting(&url)).is_some()
        || Provider::at(&url).is_some()
}
