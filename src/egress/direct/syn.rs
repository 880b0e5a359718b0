//! The packet that opens a TCP connection over IPv4, and the two ways to answer it.

use std::net::{Ipv4Addr, SocketAddrV4};

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET};
use libc::{BPF_ALU, BPF_AND, BPF_W};
use socket2::SockFilter;

/// Both headers, with all the options that they can hold.
pub(super) const LONGEST: usize = 120;
const SHORTEST_HEADER: usize = 20;

const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

/// The time to live of the packets that are sent from here, by which they are not caught again.
const OWN_TTL: u8 = 1;

pub(super) struct Syn {
    pub(super) from: SocketAddrV4,
    pub(super) to: SocketAddrV4,
    pub(super) sequence: u32,
    /// The TCP header. Data that came with it is left out, and the client sends that again.
    header: Vec<u8>,
}

impl Syn {
    pub(super) fn parse(packet: &[u8]) -> Option<Self> {
        let segment = packet.get(usize::from(packet.first()? & 0x0F) * 4..)?;
        let header = segment.get(..usize::from(segment.get(12)? >> 4) * 4)?;
        if header.len() < SHORTEST_HEADER || header[13] & (SYN | RST | ACK) != SYN {
            return None;
        }
        let end = |address: usize, port: usize| {
            let address = Ipv4Addr::from(*packet.get(address..)?.first_chunk::<4>()?);
            Some(SocketAddrV4::new(address, u16::from_be_bytes(*header[port..].first_chunk()?)))
        };
        let sequence = u32::from_be_bytes(*header[4..].first_chunk()?);
        Some(Self { from: end(12, 0)?, to: end(16, 2)?, sequence, header: header.to_vec() })
    }

    /// The same packet, to be sent again.
    pub(super) fn copy(&self) -> Vec<u8> {
        packet(*self.from.ip(), *self.to.ip(), self.header.clone())
    }

    /// What a closed port answers.
    pub(super) fn refusal(&self) -> Vec<u8> {
        let mut header = [self.to.port(), self.from.port()].map(u16::to_be_bytes).concat();
        header.extend([0, self.sequence.wrapping_add(1)].map(u32::to_be_bytes).concat());
        header.extend([(SHORTEST_HEADER as u8 / 4) << 4, RST | ACK]);
        header.resize(SHORTEST_HEADER, 0);
        packet(*self.to.ip(), *self.from.ip(), header)
    }
}

/// The kernel fills in the length, id and checksum of the IP header. See raw(7).
fn packet(from: Ipv4Addr, to: Ipv4Addr, mut segment: Vec<u8>) -> Vec<u8> {
    const TCP: u8 = libc::IPPROTO_TCP as u8;
    let addresses = [from.octets(), to.octets()].concat();
    segment[16..18].fill(0);
    let sum = checksum(&[&addresses[..], &[0, TCP, 0, segment.len() as u8], &segment].concat());
    segment[16..18].copy_from_slice(&sum.to_be_bytes());
    [&[0x45, 0, 0, 0, 0, 0, 0, 0, OWN_TTL, TCP, 0, 0], &addresses[..], &segment].concat()
}

/// That of RFC 1071.
fn checksum(bytes: &[u8]) -> u16 {
    let (words, _) = bytes.as_chunks();
    let sum = words.iter().fold(0u16, |sum, &word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(word));
        sum + u16::from(carry)
    });
    !sum
}

const fn step(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}

/// Skips that many steps if the value is equal, or if it is not.
const fn compare(value: u32, if_equal: u8, otherwise: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, if_equal, otherwise, value)
}

const KEEP: SockFilter = step(BPF_RET, u32::MAX);
const DROP: SockFilter = step(BPF_RET, 0);

/// For a raw socket, which would otherwise be given all of the sandbox's TCP.
pub(super) const ONLY_SYNS: [SockFilter; 10] = [
    // The destination.
    step(BPF_LD | BPF_W | BPF_ABS, 16),
    compare(Ipv4Addr::LOCALHOST.to_bits(), 7, 0),
    // The time to live.
    step(BPF_LD | BPF_B | BPF_ABS, 8),
    compare(OWN_TTL as u32, 5, 0),
    // The flags, past the IP header.
    step(BPF_LDX | BPF_B | BPF_MSH, 0),
    step(BPF_LD | BPF_B | BPF_IND, 13),
    step(BPF_ALU | BPF_AND, (SYN | RST | ACK) as u32),
    compare(SYN as u32, 0, 1),
    KEEP,
    DROP,
];

/// For a listener that is meant for one client.
pub(super) fn only_from(port: u16) -> [SockFilter; 4] {
    [step(BPF_LD | BPF_H | BPF_ABS, 0), compare(port.into(), 0, 1), KEEP, DROP]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_checksum_carries_around() {
        assert_eq!(checksum(&[0xFF, 0xFF, 0x00, 0x02, 0x10, 0x00]), !0x1002);
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_copy_is_the_same_syn_and_a_refusal_is_none(
            mut bytes in prop::collection::vec(any::<u8>(), 0..LONGEST),
            is_shaped: bool,
        ) {
            if is_shaped && bytes.len() >= 40 {
                bytes[0] = 0x45;
                bytes[32] = 0x50;
                bytes[33] = SYN;
                prop_assert!(Syn::parse(&bytes).is_some());
            }
            if let Some(syn) = Syn::parse(&bytes) {
                let copy = Syn::parse(&syn.copy()).unwrap();
                prop_assert_eq!((copy.from, copy.to), (syn.from, syn.to));
                prop_assert_eq!(copy.sequence, syn.sequence);
                prop_assert!(Syn::parse(&syn.refusal()).is_none());
            }
        }
    }
}
