//! On whose behalf a registry is asked. By default that is the user, with all of the user's logins.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};

use oci_spec::distribution::Reference;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{ClientBuilder, Url, redirect};

use crate::Result;
use crate::image::auth::{self, Login};

const MOST_REDIRECTS: usize = 10;

/// Refuses a URL, or gives the addresses that its host may lead to.
pub(crate) type Gate = dyn Fn(&Url) -> Result<Vec<SocketAddr>> + Send + Sync;

#[derive(Default)]
pub(crate) struct Visit {
    /// A registry, and the login that a client gave for it.
    given: Option<(String, Login)>,
    gate: Option<Box<Gate>>,
    /// What the gate gave for each host, so that the connection goes to what was checked.
    checked: Mutex<HashMap<String, Vec<SocketAddr>>>,
}

impl Visit {
    /// For a sandbox: every request and redirect must pass `gate`, and no saved login is used.
    pub(crate) fn through(gate: Box<Gate>) -> Self {
        Self { gate: Some(gate), ..Self::default() }
    }

    /// `json` has the keys of an entry of Docker's `auths`. It is not sent to any mirror.
    pub(crate) fn with_login(self, registry: &str, json: &[u8]) -> Self {
        Self { given: Login::parse(json).map(|login| (registry.into(), login)), ..self }
    }

    pub(super) fn login(&self, name: &Reference) -> Result<Login> {
        match (&self.given, &self.gate) {
            (Some((registry, login)), _) if registry == name.registry() => Ok(login.clone()),
            (_, None) => auth::login(name.registry(), name.repository()),
            (_, Some(_)) => {
                let trouble = "a sandbox does not get the user's logins: run `docker login` in it, \
                    or `coldroom image pull` outside";
                Ok(Login { trouble: Some(trouble.into()), ..Login::default() })
            }
        }
    }

    pub(super) fn check(&self, url: &Url) -> Result<()> {
        let Some(gate) = &self.gate else { return Ok(()) };
        let addresses = gate(url)?;
        let mut checked = self.checked.lock().unwrap_or_else(PoisonError::into_inner);
        checked.insert(url.host_str().unwrap_or_default().into(), addresses);
        Ok(())
    }

    /// Has a client connect only to the addresses that were checked.
    pub(super) fn resolving(self: &Arc<Self>, client: ClientBuilder) -> ClientBuilder {
        if self.gate.is_none() { client } else { client.dns_resolver(Arc::clone(self)) }
    }

    pub(super) fn redirects(self: &Arc<Self>) -> redirect::Policy {
        let visit = Arc::clone(self);
        redirect::Policy::custom(move |attempt| match visit.check(attempt.url()) {
            Ok(()) => redirect::Policy::limited(MOST_REDIRECTS).redirect(attempt),
            Err(refusal) => attempt.error(refusal),
        })
    }
}

impl Resolve for Visit {
    fn resolve(&self, name: Name) -> Resolving {
        let checked = self.checked.lock().unwrap_or_else(PoisonError::into_inner);
        let found = match checked.get(name.as_str()) {
            Some(addresses) => Ok(addresses.clone()),
            // No URL has it, so it is the user's proxy.
            None => (name.as_str(), 0).to_socket_addrs().map(Iterator::collect),
        };
        Box::pin(async move { Ok(Box::new(found?.into_iter()) as Addrs) })
    }
}
