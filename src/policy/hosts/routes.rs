//! The addresses inside that lead out, for programs that do not use the proxy.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;

use super::{MEMBERS, Network};

/// Each allowed name is given one of these. They are set aside for benchmarks, so no host has one.
pub(crate) const STAND_INS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 64, 0), 18);

const LOOPBACK: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8);

impl Network {
    /// Whether a connection that takes one of these routes is allowed is still up to the rules.
    pub(crate) fn routes(&self) -> impl Iterator<Item = Ipv4Net> {
        let literal = self.allow_hosts.iter().filter_map(|rule| rule.ipv4_range());
        // The loopback stays the sandbox's own, but for single addresses that a rule gives away.
        let literal = literal.filter(|range| {
            let is_all_own = LOOPBACK.contains(range) || *range == Ipv4Addr::UNSPECIFIED.into();
            !is_all_own || is_given_away(*range)
        });
        literal.chain((!self.allow_hosts.is_empty()).then_some(STAND_INS))
    }

    /// Whether a TCP connection to this address is judged outside, and not by the sandbox's kernel.
    pub(crate) fn is_routed(&self, address: IpAddr) -> bool {
        let IpAddr::V4(address) = address else { return false };
        if self.member.is_some() && MEMBERS.contains(&address) {
            return true;
        }
        self.routes()
            .any(|route| route.contains(&address) && (!is_own(address) || is_given_away(route)))
    }
}

fn is_own(address: Ipv4Addr) -> bool {
    address.is_loopback() || address.is_unspecified()
}

fn is_given_away(range: Ipv4Net) -> bool {
    range.prefix_len() == 32 && range.addr().is_loopback() && range.addr() != Ipv4Addr::LOCALHOST
}
