//! The address that each allowed name has inside. It tells which name a connection is meant for.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, PoisonError};

use crate::policy::hosts::{Destination, Host, STAND_INS};

/// A table that the resolver and the connections share. A name keeps its address for good, since
/// a program may remember it.
#[derive(Clone, Default)]
pub(crate) struct StandIns(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    addresses: HashMap<String, Ipv4Addr>,
    names: HashMap<Ipv4Addr, String>,
}

impl StandIns {
    /// `None` once every address is taken.
    pub(super) fn address_for(&self, name: &str) -> Option<Ipv4Addr> {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&address) = table.addresses.get(name) {
            return Some(address);
        }
        let address = STAND_INS.hosts().nth(table.names.len())?;
        table.addresses.insert(name.to_owned(), address);
        table.names.insert(address, name.to_owned());
        Some(address)
    }

    pub(super) fn name_at(&self, address: Ipv4Addr) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).names.get(&address).cloned()
    }

    /// The destination with the name that its address stands in for, if there is one.
    pub(super) fn meant_by(&self, to: Destination) -> Destination {
        let Some(IpAddr::V4(address)) = to.address() else { return to };
        Destination { host: self.name_at(address).map_or(to.host, Host::Domain), port: to.port }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_even_when_none_is_left() {
        let stand_ins = StandIns::default();
        let given = (0..20_000).map_while(|n| stand_ins.address_for(&format!("{n}.test")));
        let given: Vec<_> = given.collect();
        assert_eq!(given.len(), 16_382);
        assert_eq!(stand_ins.address_for("7.test"), Some(given[7]));
        let to = stand_ins.meant_by(Destination::at(given[16_381].into(), 22));
        assert_eq!(to.to_string(), "16381.test:22");
    }
}
