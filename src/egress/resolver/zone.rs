//! What each name resolves to inside. Nothing here asks any other server.

use std::net::{Ipv4Addr, Ipv6Addr};

use coldroom_jail::HOSTNAME;

use super::message::{A, AAAA, Answer, PTR, Question};
use crate::audit::{Op, Source, Violation, Violations};
use crate::egress::StandIns;
use crate::policy::Current;
use crate::policy::explain::Grant;
use crate::policy::hosts::{Host, Network, is_own_name};

const DENIED: &str = "no allowed host matches the name";

pub(super) struct Zone {
    network: Current<Network>,
    stand_ins: StandIns,
    violations: Violations,
    /// The last denied question. A look-up asks for A and AAAA, and is one attempt.
    unpaired: Option<(String, u16)>,
}

impl Zone {
    pub(super) fn new(
        network: Current<Network>,
        stand_ins: StandIns,
        violations: Violations,
    ) -> Self {
        Self { network, stand_ins, violations, unpaired: None }
    }

    pub(super) fn answer(&mut self, question: &Question) -> Answer {
        let Question { ref name, kind, .. } = *question;
        if is_own_name(name) {
            return match kind {
                A => Answer::Address(Ipv4Addr::LOCALHOST.into()),
                AAAA => Answer::Address(Ipv6Addr::LOCALHOST.into()),
                _ => Answer::NoRecord,
            };
        }
        if kind == PTR {
            let name = reversed(name).and_then(|address| self.name_at(address));
            return name.map_or(Answer::NoSuchName, Answer::Name);
        }
        let host = Host::parse(name);
        let domain = host.as_ref().filter(|host| matches!(host, Host::Domain(_)));
        if let Some(peer) = domain.and_then(|host| self.network.get().peer(host)) {
            return if kind == A { Answer::Address(peer.address.into()) } else { Answer::NoRecord };
        }
        match &host {
            // Some programs ask even about an address.
            Some(Host::Address(_)) => Answer::NoSuchName,
            Some(allowed @ Host::Domain(name)) if self.allows(allowed) => match kind {
                A => match self.stand_ins.address_for(name) {
                    Some(address) => Answer::Address(address.into()),
                    None => Answer::Failure,
                },
                _ => Answer::NoRecord,
            },
            _ => {
                if !is_routine(name) && !self.is_service_of_known_host(name) {
                    self.deny(name, kind, host.as_ref());
                }
                Answer::NoSuchName
            }
        }
    }

    fn name_at(&self, address: Ipv4Addr) -> Option<String> {
        match self.network.get().peer(&Host::Address(address.into())) {
            Some(peer) => peer.member.names.first().map(ToString::to_string),
            None => self.stand_ins.name_at(address),
        }
    }

    fn allows(&self, name: &Host) -> bool {
        self.network.get().allows_name(name)
    }

    /// Such as `_http._tcp.example.com`, which a program tries before `example.com` itself.
    fn is_service_of_known_host(&self, name: &str) -> bool {
        let labels: Vec<_> = name.split('.').skip_while(|label| label.starts_with('_')).collect();
        let host = labels.join(".");
        let is_known = |host: Host| self.allows(&host) || self.network.get().peer(&host).is_some();
        is_own_name(&host) || Host::parse(&host).is_some_and(is_known)
    }

    fn deny(&mut self, name: &str, kind: u16, host: Option<&Host>) {
        if let Some((last_name, last_kind)) = self.unpaired.take()
            && last_name == name
            && matches!((last_kind, kind), (A, AAAA) | (AAAA, A))
        {
            return;
        }
        self.unpaired = Some((name.to_owned(), kind));
        let mut violation = Violation::new(Op::Connect, name, DENIED, Source::Proxy);
        let network = self.network.get();
        let ssh = network.ssh_advice.servers.iter().find(|to| to.host.to_string() == name);
        let lacking = ssh.map_or_else(|| name.to_owned(), ToString::to_string);
        violation.allow = host.map(|_| Grant::AllowHost(lacking));
        let other_than_ssh = host.filter(|_| ssh.is_none());
        if let Some((rule, allow)) = other_than_ssh.and_then(|host| network.why_no_peer(host)) {
            violation.rule = rule;
            violation.allow = allow;
        }
        self.violations.record(violation);
    }
}

/// What programs ask in order to learn about the network that they are on.
fn is_routine(name: &str) -> bool {
    ["", "wpad", "ipv4only.arpa", "ip6-localhost", "ip6-loopback"].contains(&name)
        || name.strip_suffix(".local") == Some(HOSTNAME)
}

/// The address in `4.3.2.1.in-addr.arpa`.
fn reversed(name: &str) -> Option<Ipv4Addr> {
    let backwards: Ipv4Addr = name.strip_suffix(".in-addr.arpa")?.parse().ok()?;
    Some(Ipv4Addr::from_bits(backwards.to_bits().swap_bytes()))
}
