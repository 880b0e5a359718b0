//! A sandbox's place on a network that it shares with others.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use coldroom_jail::HOSTNAME;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::{Host, Network, NetworkName, Record, Roster};
use crate::policy::Policy;
use crate::policy::draft::Draft;
use crate::policy::explain::Grant;
use crate::text::printable;
use crate::{Error, Result};

/// Each member has one of these. They are set aside for benchmarks, so no host has one.
pub(crate) const MEMBERS: Ipv4Net = Ipv4Net::new_assert(GATEWAY, 17);

/// Where a connection to a container's published port comes from. No member gets it.
pub(crate) const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 19, 128, 0);

const MOST_NAMES: usize = 32;
/// With a network's name, it must fit in the name of a file.
const LONGEST_NAME: usize = 128;
const LONGEST_LABEL: usize = 63;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) network: NetworkName,
    /// The sandbox's own, if it has one, and then its aliases.
    pub(crate) names: Vec<MemberName>,
}

/// A host name, in lower case.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct MemberName(String);

impl Member {
    fn of(policy: &Policy) -> Result<Option<Self>> {
        let Some(network) = policy.network.clone() else { return Ok(None) };
        Network::check_feature()?;
        let own = policy.sandbox_name.as_deref().map(str::parse).transpose();
        let mut names = Vec::from_iter(own.map_err(Error::invalid)?);
        for alias in &policy.network_aliases {
            if !names.contains(alias) {
                names.push(alias.clone());
            }
            if names.len() > MOST_NAMES {
                let message = format!("a sandbox can have up to {MOST_NAMES} names on a network");
                return Err(Error::invalid(message));
            }
        }
        Ok(Some(Self { network, names }))
    }

    pub(crate) fn is_called(&self, host: &Host) -> bool {
        matches!(host, Host::Domain(name) if self.names.iter().any(|own| own.0 == *name))
    }
}

impl Network {
    /// Without the sockets and the secrets, which have checks of their own.
    pub(in crate::policy) fn of(draft: &Draft) -> Result<Self> {
        let roster = Roster::of_store(draft.scope.stores.first());
        Ok(Self { member: Member::of(draft.policy)?, roster, ..draft.policy.network() })
    }

    /// The running member of this sandbox's network that has a name or an address. A member comes
    /// before an allowed host of the same name, but never takes the place of a secret's host.
    pub(crate) fn peer(&self, host: &Host) -> Option<Record> {
        let member = self.member.as_ref()?;
        if self.secrets.destinations().iter().any(|to| to.host == *host) {
            return None;
        }
        self.roster.find(&member.network, host)
    }

    /// Whether this is an address that only a member of the sandbox's network could have.
    pub(crate) fn is_for_members(&self, host: &Host) -> bool {
        let is_in_range = |address| ipnet::IpNet::V4(MEMBERS).contains(address);
        self.member.is_some() && matches!(host, Host::Address(address) if is_in_range(address))
    }

    /// Why a name that no allowed host matches leads nowhere, where networks are the likely cause.
    /// With it comes the network to join, if that would help.
    pub(crate) fn why_no_peer(&self, host: &Host) -> Option<(String, Option<Grant>)> {
        let Some(Member { network, .. }) = &self.member else {
            let rule = "the sandbox with that name is on a network that this one has not joined";
            let network = self.roster.network_with(host)?;
            return Some((rule.into(), Some(Grant::Network(network.to_string()))));
        };
        // A host that is allowed on other ports is no sandbox.
        let is_bare = matches!(host, Host::Domain(name) if !name.contains('.'));
        let is_bare = is_bare && !self.allows_name(host);
        let rule = format!("no running sandbox of the network {network} has that name or address");
        (is_bare || self.is_for_members(host)).then_some((rule, None))
    }
}

impl FromStr for MemberName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_ascii_lowercase();
        let is_host_name = name.len() <= LONGEST_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.split('.').all(|label| label.len() <= LONGEST_LABEL)
            && Host::parse(&name) == Some(Host::Domain(name.clone()));
        let why = if !is_host_name {
            format!(
                "write a host name of up to {LONGEST_NAME} letters, digits, `-`, `_` and `.`, \
                 with up to {LONGEST_LABEL} between dots, that is no number or address"
            )
        } else if is_own_name(&name) {
            "every sandbox takes that name for itself".into()
        } else {
            return Ok(Self(name));
        };
        Err(format!("`{}` cannot name a sandbox on a network: {why}", printable(text)))
    }
}

/// The names of a sandbox's loopback, with `*.localhost` as in RFC 6761.
pub(crate) fn is_own_name(name: &str) -> bool {
    let bare = name.strip_suffix(".localdomain").unwrap_or(name);
    ["localhost", HOSTNAME].contains(&bare) || name.ends_with(".localhost")
}

impl fmt::Display for MemberName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl TryFrom<String> for MemberName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<MemberName> for String {
    fn from(name: MemberName) -> Self {
        name.0
    }
}
