//! Whether a connection is denied. The sandbox has its own loopback, and routes to allowed hosts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use super::calls::Intent;
use super::files::{Denial, Inspector};
use super::view::Target;
use crate::host_path::LastLink;
use crate::policy::Kind;
use crate::policy::explain::{Grant, Op, advice};
use crate::policy::hosts::Destination;

const DNS_PORT: u16 = 53;
/// The user may start a server while the sandbox runs.
const HOST_LIST_LASTS: Duration = Duration::from_secs(1);

pub(super) enum Address {
    Path(Target),
    Internet(SocketAddr),
}

/// The TCP ports known to have a listener. The kernel is slow to list them, so it is seldom asked.
#[derive(Default)]
pub(super) struct Ports {
    host: BTreeSet<u16>,
    host_listed: Option<Instant>,
    inside: BTreeSet<u16>,
}

impl Ports {
    fn is_on_host(&mut self, port: u16) -> bool {
        if self.host_listed.is_none_or(|at| at.elapsed() > HOST_LIST_LASTS) {
            self.host = listening("/proc/thread-self/net");
            self.host_listed = Some(Instant::now());
        }
        self.host.contains(&port)
    }

    pub(super) fn connect(&mut self, inspector: &Inspector, args: &[u64; 6]) -> Option<Denial> {
        let to = match address(inspector, args, LastLink::Follow)? {
            Address::Path(target) => {
                let mut denial = inspector.unseen(Op::Connect, target)?;
                if inspector.blueprint.mounts.deciding(&denial.target).kind != Kind::Hidden {
                    denial.rule = advice::NO_SOCKET.into();
                }
                return Some(denial);
            }
            Address::Internet(to) => to,
        };
        let is_tcp = || {
            let socket = inspector.task.entry(&format!("fd/{}", args[0] as i32));
            let mut name = [0; 32];
            rustix::fs::getxattr(socket, "system.sockprotoname", &mut name).is_err()
                || name.starts_with(b"TCP")
        };
        let network = &inspector.blueprint.network;
        if network.is_routed(to.ip()) && is_tcp() {
            // Whoever serves the route judges the connection, and records it.
            return None;
        }
        let (rule, grant) = if to.ip().is_loopback() || to.ip().is_unspecified() {
            // A closed port is denied only if the host has a server that the program could mean.
            let port = to.port();
            if self.inside.contains(&port) || !self.is_on_host(port) || !is_tcp() {
                return None;
            }
            self.inside.extend(listening(&inspector.task.entry("net")));
            if self.inside.contains(&port) {
                return None;
            }
            (advice::LOOPBACK, Some(Grant::HostPort(port)))
        } else if !is_tcp() {
            // Programs connect a datagram socket, which sends nothing, to learn their own address.
            if to.port() != DNS_PORT {
                return None;
            }
            ("only the server in /etc/resolv.conf looks up names", None)
        } else if network.rule_for(&Destination::at(to.ip(), to.port())).is_some() {
            ("an IPv6 address is reached only through the proxy in $HTTPS_PROXY", None)
        } else if network.proxy_port().is_some() || network.member.is_some() {
            ("no allowed host matches", Some(Grant::AllowHost(to.to_string())))
        } else {
            ("the sandbox has no network", Some(Grant::AllowHost(to.to_string())))
        };
        Some(Denial { grant, ..Denial::new(Op::Connect, to.to_string(), rule) })
    }
}

/// Binding a socket to a path makes a file.
pub(super) fn bind(inspector: &Inspector, args: &[u64; 6]) -> Option<Denial> {
    match address(inspector, args, LastLink::Keep)? {
        Address::Path(target) => inspector.change(Intent::Make, target),
        Address::Internet(_) => None,
    }
}

pub(super) fn address(inspector: &Inspector, args: &[u64; 6], last: LastLink) -> Option<Address> {
    let length = (args[2] as u32 as usize).min(size_of::<libc::sockaddr_storage>());
    let bytes = inspector.task.bytes(args[1], length)?;
    let (family, rest) = bytes.split_first_chunk()?;
    let ip: IpAddr = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => (*rest.get(2..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(6..)?.first_chunk::<16>()?).into(),
        libc::AF_UNIX => {
            // An abstract name starts with a zero, and lives in the sandbox's own network.
            let path = rest.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
            let path = OsStr::from_bytes(path).as_ref();
            return inspector
                .view
                .resolve(inspector.task, libc::AT_FDCWD, path, last)
                .map(Address::Path);
        }
        _ => return None,
    };
    Some(Address::Internet((ip.to_canonical(), u16::from_be_bytes(*rest.first_chunk()?)).into()))
}

/// The ports in a `net` folder of /proc that have a listener. Those lines come first.
fn listening(net: &str) -> BTreeSet<u16> {
    let port = |line: std::io::Result<String>| {
        let line = line.ok()?;
        let [_, local, _, "0A", ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok()
    };
    let tables = ["tcp", "tcp6"].into_iter().flat_map(|name| File::open(format!("{net}/{name}")));
    tables.flat_map(|table| BufReader::new(table).lines().skip(1).map_while(port)).collect()
}
