//! The ports that a container publishes.

use std::collections::BTreeMap;

use bollard_stubs::models::{ContainerConfig, HostConfig, PortBinding};

use super::text;
use crate::docker::container::Port;
use crate::docker::refusal::{Answer, Refusal};
use crate::docker::screen::Notes;

const MOST: usize = 256;
/// All of these get the IPv4 loopback.
const LOOPBACK: [&str; 6] = ["", "0.0.0.0", "127.0.0.1", "localhost", "::", "::1"];

pub(super) fn published(
    config: &ContainerConfig,
    host: &HostConfig,
    notes: &mut Notes,
) -> Answer<Vec<Port>> {
    let given = host.port_bindings.iter().flatten();
    let mut wanted: BTreeMap<&String, Vec<PortBinding>> =
        given.map(|(port, bindings)| (port, bindings.clone().unwrap_or_default())).collect();
    for port in
        config.exposed_ports.iter().flatten().filter(|_| host.publish_all_ports == Some(true))
    {
        wanted.entry(port).or_insert_with(|| vec![PortBinding::default()]);
    }
    let mut ports = Vec::new();
    for (written, bindings) in wanted {
        let (inside, protocol) = written.split_once('/').unwrap_or((written, "tcp"));
        let inside = number(inside)?;
        for binding in &bindings {
            let address = text(&binding.host_ip).unwrap_or_default();
            if !protocol.eq_ignore_ascii_case("tcp") {
                notes.warn(format!("the port {written} is not published: only TCP is"));
                continue;
            }
            if !LOOPBACK.contains(&address) {
                notes.lacks(
                    &format!("publishing on {address}"),
                    "ports are published on 127.0.0.1",
                )?;
            } else if address.starts_with(['0', ':']) {
                notes.warn(format!(
                    "the port {written} is published on 127.0.0.1, and not on {address}"
                ));
            }
            // Of a range, Docker takes any one.
            let first = text(&binding.host_port).and_then(|range| range.split('-').next());
            let port = Port { inside, outside: first.map_or(Ok(0), number)? };
            if !ports.contains(&port) {
                ports.push(port);
            }
            if ports.len() > MOST {
                return Err(Refusal::invalid(format!(
                    "a container may publish at most {MOST} ports"
                )));
            }
        }
    }
    Ok(ports)
}

fn number(text: &str) -> Answer<u16> {
    text.parse().map_err(|_| Refusal::invalid(format!("invalid port: `{text}`")))
}
