//! As much of DNS, by RFC 1035, as it takes to answer a stub resolver's one question.

use std::net::IpAddr;

pub(super) const A: u16 = 1;
pub(super) const PTR: u16 = 12;
pub(super) const AAAA: u16 = 28;
const INTERNET: u16 = 1;

const HEADER: usize = 12;
const LONGEST_LABEL: u8 = 63;
/// With the labels' lengths and the final zero.
const LONGEST_NAME: usize = 255;
const SECONDS_TO_LIVE: u32 = 3600;

const IS_RESPONSE: u16 = 0x8000;
const OPCODE: u16 = 0x7800;
const AUTHORITATIVE: u16 = 0x0400;
const RECURSION_DESIRED: u16 = 0x0100;
/// Without it, glibc and Go take an empty answer for a referral.
const RECURSION_AVAILABLE: u16 = 0x0080;
/// A name that is compressed to a pointer at the question's.
const SAME_NAME: u16 = 0xC000 | HEADER as u16;

pub(super) struct Question<'a> {
    /// In lower case, with no final dot. A byte that no host's name has is written as `\DDD`.
    pub(super) name: String,
    pub(super) kind: u16,
    id: u16,
    flags: u16,
    /// As it was sent, since some clients check that its letter case comes back.
    section: &'a [u8],
}

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Address(IpAddr),
    Name(String),
    /// The name exists, and has no record of that kind.
    NoRecord,
    NoSuchName,
    Failure,
}

impl<'a> Question<'a> {
    /// `None` for anything but a standard query with one question.
    pub(super) fn parse(packet: &'a [u8]) -> Option<Self> {
        let number = |at: usize| Some(u16::from_be_bytes(*packet.get(at..)?.first_chunk()?));
        let flags = number(2)?;
        if flags & (IS_RESPONSE | OPCODE) != 0 || number(4)? != 1 {
            return None;
        }
        let mut labels = Vec::new();
        let mut at = HEADER;
        loop {
            let length = *packet.get(at).filter(|&&length| length <= LONGEST_LABEL)?;
            let label = packet.get(at + 1..)?.get(..length.into())?;
            at += 1 + label.len();
            if label.is_empty() {
                break;
            }
            labels.push(label_as_text(label));
        }
        if at - HEADER > LONGEST_NAME || number(at + 2)? != INTERNET {
            return None;
        }
        let section = &packet[HEADER..at + 4];
        Some(Self { name: labels.join("."), kind: number(at)?, id: number(0)?, flags, section })
    }

    pub(super) fn reply(&self, answer: &Answer) -> Vec<u8> {
        let (code, data) = match answer {
            Answer::Address(IpAddr::V4(address)) => (0, Some(address.octets().to_vec())),
            Answer::Address(IpAddr::V6(address)) => (0, Some(address.octets().to_vec())),
            Answer::Name(name) => (0, Some(encoded(name))),
            Answer::NoRecord => (0, None),
            Answer::Failure => (2, None),
            Answer::NoSuchName => (3, None),
        };
        let flags = self.flags & RECURSION_DESIRED;
        let flags = flags | IS_RESPONSE | AUTHORITATIVE | RECURSION_AVAILABLE | code;
        let header = [self.id, flags, 1, data.is_some().into(), 0, 0];
        let mut packet = header.map(u16::to_be_bytes).concat();
        packet.extend(self.section);
        if let Some(data) = data {
            packet.extend([SAME_NAME, self.kind, INTERNET].map(u16::to_be_bytes).concat());
            packet.extend(SECONDS_TO_LIVE.to_be_bytes());
            packet.extend((data.len() as u16).to_be_bytes());
            packet.extend(data);
        }
        packet
    }
}

fn label_as_text(label: &[u8]) -> String {
    let mut text = String::new();
    for &byte in label {
        if byte.is_ascii_alphanumeric() || b"-_".contains(&byte) {
            text.push(byte.to_ascii_lowercase().into());
        } else {
            text += &format!("\\{byte:03}");
        }
    }
    text
}

pub(super) fn encoded(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for label in name.split_terminator('.').chain([""]) {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes
}
