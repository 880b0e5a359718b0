//! Secrets that stay outside. A sandbox holds a placeholder for each, and the proxy puts the real
//! value into requests to the secret's own hosts.

#[cfg(feature = "network")]
mod authority;
mod checks;
mod inherited;
pub(crate) mod mask;
pub(crate) mod path;
mod ready;
mod route;
mod rule;
mod secret;
pub(crate) mod spelling;
mod values;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};

#[cfg(feature = "network")]
pub(crate) use self::authority::Authority;
pub(super) use self::checks::check_left_outside;
pub(crate) use self::inherited::Inherited;
pub(crate) use self::mask::Mask;
use self::ready::Setup;
pub(crate) use self::route::Route;
pub(crate) use self::rule::SecretRule;
pub(crate) use self::secret::{Headers, Secret};
pub(crate) use self::values::Values;
use super::draft::Draft;
use super::hosts::{Destination, Host, HostRule, Network};
use super::{HOME, Policy};
use crate::Result;

/// The secrets of one sandbox.
#[derive(Clone, Default)]
pub(crate) struct Secrets {
    list: Vec<Arc<Secret>>,
    /// As the policy has them.
    rules: Vec<String>,
    /// The secrets' hosts that the policy also allows by itself, and that no route narrows.
    open: Vec<Destination>,
    #[cfg(feature = "network")]
    authority: Option<Arc<Authority>>,
}

impl Secrets {
    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Secret>> {
        self.list.iter()
    }

    /// Each value that is known without waiting for a source: the variables', and the recent ones.
    pub(crate) fn known_values(&self) -> Vec<String> {
        let mut values = Vec::new();
        for secret in &self.list {
            values.extend(secret.is_variable.then(|| secret.value().ok()).flatten());
            values.extend(secret.recent_values());
        }
        values
    }

    pub(crate) fn rules(&self) -> &[String] {
        &self.rules
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = &Route> {
        self.list.iter().flat_map(|secret| &secret.routes)
    }

    /// Whether some secret is for this host and port, so that the proxy opens its TLS.
    pub(crate) fn are_for(&self, to: &Destination) -> bool {
        self.routes().any(|route| route.to == *to)
    }

    /// Whether a request that carries no secret may go to any path of the host.
    pub(crate) fn is_open(&self, to: &Destination) -> bool {
        self.open.contains(to)
    }

    /// Each host and port once.
    pub(crate) fn destinations(&self) -> Vec<&Destination> {
        let mut all = Vec::new();
        for route in self.routes() {
            if !all.contains(&&route.to) {
                all.push(&route.to);
            }
        }
        all
    }

    /// Those that programs inside reach at 127.0.0.1, for which they skip the proxy.
    pub(crate) fn on_loopback(&self) -> Vec<&Destination> {
        let mut all = self.destinations();
        all.retain(|to| to.is_localhost());
        all
    }

    #[cfg(feature = "network")]
    pub(crate) fn authority(&self) -> Option<&Authority> {
        self.authority.as_deref()
    }

    /// The authority's certificate, in PEM.
    pub(super) fn certificate(&self) -> Option<&str> {
        #[cfg(feature = "network")]
        return self.authority().map(Authority::certificate);
        #[cfg(not(feature = "network"))]
        None
    }
}

/// Adds the policy's secrets and their hosts to `network`, and their placeholders to the draft.
pub(super) fn add(draft: &mut Draft, network: &mut Network) -> Result<()> {
    let policy = draft.policy;
    if policy.secrets.is_empty() && policy.held_secrets.is_empty() {
        return Ok(());
    }
    Network::check_feature()?;
    let setup = Setup::of(policy);
    for secret in &setup.secrets {
        checks::check_variable(draft, secret)?;
    }
    checks::check_names(policy, &setup)?;
    for (name, value) in &setup.variables {
        draft.set(name, value);
    }
    for (name, text) in &setup.files {
        draft.file(Path::new(HOME).join(name), text.as_str(), "the placeholders of secrets");
    }

    let held = policy.held_secrets.iter();
    let held = held.flat_map(|it| it.routes.iter().map(|route| format!("{}={route}", it.name)));
    let mut secrets = Secrets {
        rules: policy.secrets.iter().map(ToString::to_string).chain(held).collect(),
        list: setup.secrets.into_iter().chain(policy.held_secrets.clone()).map(Arc::new).collect(),
        ..Secrets::default()
    };
    checks::check_loopback(&secrets)?;
    let destinations: Vec<Destination> = secrets.destinations().into_iter().cloned().collect();
    secrets.open.extend(destinations.iter().filter(|to| network.rule_for(to).is_some()).cloned());
    #[cfg(feature = "network")]
    {
        let hosts: Vec<&Host> = destinations.iter().map(|to| &to.host).collect();
        secrets.authority = Some(Arc::new(Authority::new(&hosts)?));
    }
    // A name leads to a private address only if that is granted too.
    let local = secrets.on_loopback().into_iter().map(|to| Destination::localhost(to.port));
    for to in destinations.iter().cloned().chain(local).chain(setup.other_hosts) {
        if network.rule_for(&to).is_none() {
            network.allow_hosts.push(HostRule::only(to));
        }
    }
    network.secrets = secrets;
    Ok(())
}

/// The keys and values that make git send the placeholders.
pub(crate) fn git_settings(policy: &Policy) -> Vec<(String, String)> {
    Setup::of(policy).git
}

impl Serialize for Secrets {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.rules.serialize(to)
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.fmt(f)
    }
}
