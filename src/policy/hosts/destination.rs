//! A host and a port, in their one normal spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

/// The proxy connects to exactly what it matched.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Destination {
    pub(crate) host: Host,
    pub(crate) port: u16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Host {
    /// In lower case and punycode, with no final dot.
    Domain(String),
    Address(IpAddr),
}

impl Destination {
    pub(crate) fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: Host::parse(host)?, port })
    }

    pub(crate) fn at(address: IpAddr, port: u16) -> Self {
        Self { host: Host::Address(address.to_canonical()), port }
    }

    pub(crate) fn localhost(port: u16) -> Self {
        Self::at(Ipv4Addr::LOCALHOST.into(), port)
    }

    /// Whether the host is 127.0.0.1, or its usual name.
    pub(crate) fn is_localhost(&self) -> bool {
        match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Address(address) => *address == Ipv4Addr::LOCALHOST,
        }
    }

    /// The address, if the host is one and not a name.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => None,
            Host::Address(address) => Some(address),
        }
    }

    #[cfg(feature = "network")]
    pub(crate) fn of_url(url: &str) -> Option<Self> {
        let url = url::Url::parse(url).ok()?;
        Self::new(url.host_str()?, url.port_or_known_default()?)
    }

    #[cfg(not(feature = "network"))]
    pub(crate) fn of_url(_: &str) -> Option<Self> {
        None
    }
}

impl Host {
    /// An address in any spelling, such as `0x7f.1`, is read as that address.
    #[cfg(feature = "network")]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        /// The longest name that DNS can carry.
        const LONGEST_NAME: usize = 253;

        match url::Host::parse(text).ok()? {
            url::Host::Domain(name) => {
                let name = name.strip_suffix('.').unwrap_or(&name);
                let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"-_".contains(&c);
                let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
                let is_valid = name.len() <= LONGEST_NAME && name.split('.').all(is_label);
                is_valid.then(|| Self::Domain(name.to_owned()))
            }
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
        }
    }

    /// Reading international names takes about thirty crates, which such a build is spared.
    #[cfg(not(feature = "network"))]
    pub(crate) fn parse(_: &str) -> Option<Self> {
        None
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Domain(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}
