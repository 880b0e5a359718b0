//! `HOST[:PORT]`, as a user grants it and as a sandbox asks for it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use super::address;
use super::destination::{Destination, Host};
use crate::text::printable;

/// One entry of `allow_hosts`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct HostRule {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    /// `*`: every name, and every public address.
    Public,
    /// `*.example.com`, kept with its leading dot.
    Beneath(String),
    Exactly(Host),
    Range(IpNet),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ports {
    /// 80 and 443.
    Web,
    One(u16),
    All,
}

impl HostRule {
    pub(crate) fn only(to: Destination) -> Self {
        Self { hosts: Hosts::Exactly(to.host), ports: Ports::One(to.port) }
    }

    pub(super) fn allows(&self, destination: &Destination) -> bool {
        let has_port = match self.ports {
            Ports::Web => [80, 443].contains(&destination.port),
            Ports::One(port) => port == destination.port,
            Ports::All => true,
        };
        has_port && self.covers(&destination.host)
    }

    /// Whether the rule is about this host, on whichever ports.
    pub(super) fn covers(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::Public, Host::Domain(_)) => true,
            (Hosts::Public, Host::Address(address)) => address::is_public(*address),
            (Hosts::Beneath(suffix), Host::Domain(name)) => name.ends_with(suffix),
            (Hosts::Exactly(own), _) => own == host,
            (Hosts::Range(range), Host::Address(address)) => range.contains(address),
            (Hosts::Beneath(_), Host::Address(_)) | (Hosts::Range(_), Host::Domain(_)) => false,
        }
    }

    /// A range that holds every IPv4 address that the rule covers.
    pub(super) fn ipv4_range(&self) -> Option<Ipv4Net> {
        match self.hosts {
            Hosts::Public => Some(Ipv4Net::default()),
            Hosts::Exactly(Host::Address(IpAddr::V4(address))) => Some(address.into()),
            Hosts::Range(IpNet::V4(range)) => Some(range),
            _ => None,
        }
    }

    /// Whether the rule names IPv6 addresses, which only the proxy leads to.
    pub(crate) fn is_ipv6(&self) -> bool {
        matches!(
            self.hosts,
            Hosts::Exactly(Host::Address(IpAddr::V6(_))) | Hosts::Range(IpNet::V6(_))
        )
    }

    /// The port, if this rule is `address:PORT`.
    pub(super) fn port_of(&self, address: IpAddr) -> Option<u16> {
        match (&self.hosts, self.ports) {
            (Hosts::Exactly(host), Ports::One(port)) if *host == Host::Address(address) => {
                Some(port)
            }
            _ => None,
        }
    }
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::Public);
        }
        if let Some(domain) = text.strip_prefix("*.") {
            let Host::Domain(domain) = Host::parse(domain)? else { return None };
            return Some(Self::Beneath(format!(".{domain}")));
        }
        if text.contains('/') {
            let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            return Some(Self::Range(bare.unwrap_or(text).parse::<IpNet>().ok()?.trunc()));
        }
        Host::parse(text).map(Self::Exactly)
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text = typed.trim();
        let wrong = |why: &str| format!("`{}` is not a host to allow: {why}", printable(typed));
        if cfg!(not(feature = "network")) {
            return Err(wrong("this build of Coldroom lacks the `network` feature"));
        }
        if text.contains("://") {
            return Err(wrong("write HOST or HOST:PORT, with no scheme and no path"));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        if host.contains(':') && host.contains(',') {
            return Err(wrong("a rule names one host, so write a rule for each"));
        }
        if host.contains(':') && !host.starts_with('[') {
            return Err(wrong("an IPv6 address goes in brackets, such as [::1]:8080"));
        }
        let ports = match port {
            None => Ports::Web,
            Some("*") => Ports::All,
            Some(port) => Ports::One(super::publish::port(port).map_err(|why| wrong(&why))?),
        };
        let forms = "write example.com, *.example.com, *, an address or a range such as 10.0.0.0/8";
        Ok(Self { hosts: Hosts::parse(host).ok_or_else(|| wrong(forms))?, ports })
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::Public => write!(f, "*"),
            Hosts::Beneath(suffix) => write!(f, "*{suffix}"),
            Hosts::Exactly(host) => write!(f, "{host}"),
            Hosts::Range(IpNet::V4(range)) => write!(f, "{range}"),
            Hosts::Range(IpNet::V6(range)) => write!(f, "[{range}]"),
        }?;
        match self.ports {
            Ports::Web => Ok(()),
            Ports::One(port) => write!(f, ":{port}"),
            Ports::All => write!(f, ":*"),
        }
    }
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        rule.to_string()
    }
}
