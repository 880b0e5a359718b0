//! Takes network grants away. A new key that leads out of a sandbox belongs here.

use super::Policy;

impl Policy {
    /// Leaves no way to another host or sandbox. This host's own ports and sockets stay.
    pub(crate) fn clear_hosts(&mut self) {
        self.allow_hosts.clear();
        // A secret allows its host.
        self.secrets.clear();
        self.network = None;
        self.network_aliases.clear();
    }

    /// Leaves no connection in or out.
    pub(crate) fn clear_network(&mut self) {
        self.clear_hosts();
        self.held_secrets.clear();
        self.host_ports.clear();
        self.publish.clear();
        self.sockets.clear();
        self.ssh_agent = None;
    }
}
