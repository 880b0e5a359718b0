//! Adds routes to a sandbox's network, by rtnetlink(7).

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;

use ipnet::Ipv4Net;
use rustix::net::{RecvFlags, SendFlags};

/// The same in every network namespace.
const LOOPBACK_INDEX: u32 = 1;
/// The size of `nlmsghdr`.
const HEADER: usize = 16;

/// As `ip route replace RANGE dev lo src 127.0.0.1`.
pub(super) fn add(netlink: &OwnedFd, range: Ipv4Net) -> io::Result<()> {
    // The kernel reads the local table first, and has all of 127.0.0.0/8 in it.
    let table = if range.addr().is_loopback() { libc::RT_TABLE_LOCAL } else { libc::RT_TABLE_MAIN };
    // The `rtmsg`: family, lengths of destination and source, type of service, and so on.
    let mut route = vec![libc::AF_INET as u8, range.prefix_len(), 0, 0, table];
    route.extend([libc::RTPROT_STATIC, libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0]);
    for (attribute, value) in [
        (libc::RTA_DST, range.network().octets()),
        (libc::RTA_OIF, LOOPBACK_INDEX.to_ne_bytes()),
        (libc::RTA_PREFSRC, Ipv4Addr::LOCALHOST.octets()),
    ] {
        route.extend([8, attribute].map(u16::to_ne_bytes).concat());
        route.extend(value);
    }
    let flags = libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE;
    let mut request = ((HEADER + route.len()) as u32).to_ne_bytes().to_vec();
    request.extend([libc::RTM_NEWROUTE, flags as u16].map(u16::to_ne_bytes).concat());
    request.resize(HEADER, 0);
    request.extend(route);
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
