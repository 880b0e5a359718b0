//! Adds routes and an address to a sandbox's network, by rtnetlink(7).

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use ipnet::Ipv4Net;
use rustix::net::{RecvFlags, SendFlags};

/// The same in every network namespace.
const LOOPBACK_INDEX: u32 = 1;
/// The size of `nlmsghdr`.
const HEADER: usize = 16;

/// As `ip route replace RANGE dev lo src SOURCE`.
pub(super) fn add(netlink: &OwnedFd, range: Ipv4Net, source: Ipv4Addr) -> io::Result<()> {
    // The kernel reads the local table first, and has all of 127.0.0.0/8 in it.
    let table = if range.addr().is_loopback() { libc::RT_TABLE_LOCAL } else { libc::RT_TABLE_MAIN };
    // The `rtmsg`: family, lengths of destination and source, type of service, and so on.
    let mut route = vec![libc::AF_INET as u8, range.prefix_len(), 0, 0, table];
    route.extend([libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0]);
    let attributes = [
        (libc::RTA_DST, range.network().octets()),
        (libc::RTA_OIF, LOOPBACK_INDEX.to_ne_bytes()),
        (libc::RTA_PREFSRC, source.octets()),
    ];
    ask(netlink, libc::RTM_NEWROUTE, route, &attributes)
}

/// As `ip address replace ADDRESS/32 dev lo`.
pub(super) fn add_address(netlink: &OwnedFd, address: Ipv4Addr) -> io::Result<()> {
    // The `ifaddrmsg`: family, length of the prefix, flags, scope and interface.
    let mut message = vec![libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE];
    message.extend(LOOPBACK_INDEX.to_ne_bytes());
    ask(netlink, libc::RTM_NEWADDR, message, &[(libc::IFA_LOCAL, address.octets())])
}

fn ask(
    netlink: &OwnedFd,
    kind: u16,
    mut message: Vec<u8>,
    attributes: &[(u16, [u8; 4])],
) -> io::Result<()> {
    for &(attribute, value) in attributes {
        message.extend([8, attribute].map(u16::to_ne_bytes).concat());
        message.extend(value);
    }
    let flags = libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE;
    let mut request = ((HEADER + message.len()) as u32).to_ne_bytes().to_vec();
    request.extend([kind, flags as u16].map(u16::to_ne_bytes).concat());
    request.resize(HEADER, 0);
    request.extend(message);
    rustix::net::send(netlink, &request, SendFlags::empty())?;

    // The kernel has answered by now, with a header and a negated errno.
    let mut reply = [0; HEADER + 4];
    rustix::net::recv(netlink, &mut reply, RecvFlags::DONTWAIT)?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
