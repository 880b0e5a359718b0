//! An engine's networks. All its containers are members of one network of sandboxes, and these say
//! which of them reach each other, and by which names.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use super::container::{Container, State};
use super::engine::Engine;
use super::events::Labels;
use super::refusal::{Answer, Refusal};
use super::{SHORT_ID, check_name, lock, new_id};
use crate::policy::Version;
use crate::policy::hosts::{Directory, Host, Member, NetworkName, Record};

pub(super) const DEFAULT: &str = "bridge";
pub(super) const NONE: &str = "none";
pub(super) const HOST: &str = "host";
pub(super) const MOST_ALIASES: usize = 64;

pub(super) struct Network {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) created: SystemTime,
    /// Whether it gives its containers none of the engine's grants.
    pub(super) is_internal: bool,
    pub(super) is_attachable: bool,
    pub(super) labels: Labels,
}

/// A container's place on a network.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) network: Arc<Network>,
    pub(super) aliases: Vec<String>,
}

/// By name.
pub(super) struct Networks(Mutex<BTreeMap<String, Arc<Network>>>);

impl Network {
    pub(super) fn new(name: &str) -> Self {
        Self {
            id: new_id(),
            name: name.into(),
            created: SystemTime::now(),
            is_internal: false,
            is_attachable: false,
            labels: Labels::new(),
        }
    }

    pub(super) fn is_built_in(&self) -> bool {
        [DEFAULT, NONE, HOST].contains(&self.name.as_str())
    }

    pub(super) fn leads_out(&self) -> bool {
        !self.is_internal && self.name != NONE
    }

    pub(super) fn driver(&self) -> &'static str {
        match self.name.as_str() {
            NONE => "null",
            HOST => "host",
            _ => "bridge",
        }
    }
}

impl Networks {
    pub(super) fn new() -> Self {
        let built_in =
            [DEFAULT, NONE, HOST].map(|name| (name.to_owned(), Arc::new(Network::new(name))));
        Self(Mutex::new(built_in.into()))
    }

    pub(super) fn all(&self) -> Vec<Arc<Network>> {
        lock(&self.0).values().cloned().collect()
    }

    /// By its name, or the start of its id.
    pub(super) fn get(&self, wanted: &str) -> Answer<Arc<Network>> {
        let all = lock(&self.0);
        let name = if wanted == "default" { DEFAULT } else { wanted };
        let mut matching = all.values().filter(|network| network.id.starts_with(wanted));
        let only = matching.next().filter(|_| matching.next().is_none());
        let found = all.get(name).or(only).cloned();
        found.ok_or_else(|| Refusal::not_found(format!("network {wanted} not found")))
    }

    pub(super) fn add(&self, network: Network, most: usize) -> Answer<Arc<Network>> {
        check_name("network", &network.name)?;
        let mut all = lock(&self.0);
        if all.contains_key(&network.name) || network.name == "default" {
            return Err(Refusal::conflict(format!(
                "network with name {} already exists",
                network.name
            )));
        }
        if all.values().filter(|other| !other.is_built_in()).count() >= most {
            return Err(Refusal::too_many("networks", most));
        }
        let network = Arc::new(network);
        all.insert(network.name.clone(), Arc::clone(&network));
        Ok(network)
    }

    pub(super) fn remove(&self, network: &Network) {
        lock(&self.0).remove(&network.name);
    }
}

/// What the containers of every engine are members of.
pub(super) fn of_sandboxes() -> NetworkName {
    "docker".parse().expect("it is a plain word")
}

/// Those that one container can reach.
pub(super) struct Neighbours {
    pub(super) engine: Weak<Engine>,
    pub(super) container: Weak<Container>,
}

impl Directory for Neighbours {
    fn find(&self, host: &Host) -> Option<Record> {
        let asker = self.container.upgrade()?;
        let own: Vec<String> = asker.state().endpoints.keys().cloned().collect();
        let mut all = self.engine.upgrade()?.all_containers();
        // Several may have one alias. A container's own names are its own, and the oldest has the others.
        all.sort_by_key(|other| (other.id != asker.id, other.created));
        all.iter().find_map(|other| {
            let state = other.state();
            let address = state.address?;
            let is_asker = other.id == asker.id;
            let mut shared = state.endpoints.iter().filter(|(name, _)| own.contains(name));
            let is_meant = match host {
                Host::Address(wanted) => {
                    *wanted == IpAddr::from(address) && (is_asker || shared.next().is_some())
                }
                Host::Domain(name) => {
                    let is_own_name =
                        is_asker && name.eq_ignore_ascii_case(&other.settings.hostname);
                    is_own_name
                        || shared.any(|(_, endpoint)| is_called(other, &state, endpoint, name))
                }
            };
            let names =
                [&state.name, &other.id[..SHORT_ID]].into_iter().flat_map(str::parse).collect();
            is_meant.then(|| Record {
                version: Version,
                address,
                member: Member { network: of_sandboxes(), names },
            })
        })
    }
}

/// As in Docker, the default network has no names.
fn is_called(container: &Container, state: &State, endpoint: &Endpoint, name: &str) -> bool {
    let suffix = format!(".{}", endpoint.network.name.to_ascii_lowercase());
    let bare = name.strip_suffix(&suffix).unwrap_or(name);
    let is_it = |own: &str| own.eq_ignore_ascii_case(name) || own.eq_ignore_ascii_case(bare);
    !endpoint.network.is_built_in() && names_on(container, state, endpoint).any(is_it)
}

pub(super) fn names_on<'a>(
    container: &'a Container,
    state: &'a State,
    endpoint: &'a Endpoint,
) -> impl Iterator<Item = &'a str> {
    let own = [&state.name, &container.id[..SHORT_ID], &container.settings.hostname];
    own.into_iter().chain(endpoint.aliases.iter().map(String::as_str))
}

impl fmt::Debug for Neighbours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Neighbours")
    }
}
