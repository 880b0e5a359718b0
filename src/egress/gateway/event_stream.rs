//! Turns Bedrock's binary event stream into the server-sent events of the Messages API.
//!
//! A frame is its length, its headers' length and a CRC-32 of those two; then headers, a payload,
//! and a CRC-32 of all before it. Numbers are big-endian.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::BytesMut;
use serde_json::{Value, json};

pub(super) const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";

const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;
/// The format allows 24 MiB of payload and 128 KiB of headers.
const LARGEST_FRAME: usize = 25 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct Damaged;

#[derive(Default)]
pub(super) struct Decoder {
    /// The unfinished frame.
    pending: BytesMut,
}

impl Decoder {
    /// Takes a piece of the body, and gives the events of the frames that it completes.
    pub(super) fn feed(&mut self, piece: &[u8]) -> Result<String, Damaged> {
        self.pending.extend_from_slice(piece);
        let mut events = String::new();
        while let Some(prelude) = self.pending.get(..PRELUDE) {
            let (length, headers_length) = checked(prelude)?.split_at(4);
            let length = number(length);
            let headers_length = number(headers_length);
            if !(PRELUDE + CHECKSUM..=LARGEST_FRAME).contains(&length) {
                return Err(Damaged);
            }
            if self.pending.len() < length {
                break;
            }
            let frame = self.pending.split_to(length);
            let mut rest = &checked(&frame)?[PRELUDE..];
            let headers = text_headers(take(&mut rest, headers_length)?)?;
            events += &event(&headers, rest)?;
        }
        Ok(events)
    }
}

/// The bytes before a checksum.
fn checked(bytes: &[u8]) -> Result<&[u8], Damaged> {
    let (content, stated) = bytes.split_at(bytes.len() - CHECKSUM);
    let mut crc = flate2::Crc::new();
    crc.update(content);
    if crc.sum().to_be_bytes() == stated { Ok(content) } else { Err(Damaged) }
}

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn take<'a>(from: &mut &'a [u8], length: usize) -> Result<&'a [u8], Damaged> {
    from.split_off(..length).ok_or(Damaged)
}

/// The headers whose values are strings.
fn text_headers(mut rest: &[u8]) -> Result<BTreeMap<&str, &str>, Damaged> {
    const STRING: usize = 7;
    let mut headers = BTreeMap::new();
    while !rest.is_empty() {
        let name_length = number(take(&mut rest, 1)?);
        let name = take(&mut rest, name_length)?;
        let kind = number(take(&mut rest, 1)?);
        let length = match kind {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            6 | STRING => number(take(&mut rest, 2)?),
            9 => 16,
            _ => return Err(Damaged),
        };
        let value = take(&mut rest, length)?;
        if let (STRING, Ok(name), Ok(value)) = (kind, str::from_utf8(name), str::from_utf8(value)) {
            headers.insert(name, value);
        }
    }
    Ok(headers)
}

fn event(headers: &BTreeMap<&str, &str>, payload: &[u8]) -> Result<String, Damaged> {
    let header = |name| headers.get(name).copied();
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    let event: Value = match (header(":message-type"), header(":event-type")) {
        (Some("event"), Some("chunk")) => {
            let encoded = payload["bytes"].as_str().ok_or(Damaged)?;
            let decoded = STANDARD.decode(encoded).map_err(|_| Damaged)?;
            serde_json::from_slice(&decoded).map_err(|_| Damaged)?
        }
        (Some("event"), _) => return Ok(String::new()),
        _ => {
            let kind = header(":exception-type").or(header(":error-code")).ok_or(Damaged)?;
            let message = payload["message"].as_str().or(header(":error-message"));
            json!({"type": "error", "error": {"type": kind, "message": message.unwrap_or(kind)}})
        }
    };
    let name = event["type"].as_str().filter(|name| !name.contains(char::is_control));
    Ok(format!("event: {}\ndata: {event}\n\n", name.ok_or(Damaged)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        bytes.extend(crc.sum().to_be_bytes());
        bytes
    }

    fn frame(headers: &[u8], payload: &[u8]) -> Vec<u8> {
        let lengths = [16 + headers.len() + payload.len(), headers.len()];
        let prelude = sealed(lengths.map(|length| (length as u32).to_be_bytes()).concat());
        sealed([&prelude, headers, payload].concat())
    }

    fn chunk(event: &Value) -> Vec<u8> {
        let headers =
            b"\x01n\x04\0\0\0\x09\x0d:message-type\x07\0\x05event\x0b:event-type\x07\0\x05chunk";
        let payload = json!({"bytes": STANDARD.encode(format!("{event:#}")), "p": "abcd"});
        frame(headers, payload.to_string().as_bytes())
    }

    #[test]
    fn a_frame_past_the_limit_is_refused_at_its_prelude() {
        let prelude = sealed([u32::MAX, 0].map(u32::to_be_bytes).concat());
        assert_eq!(Decoder::default().feed(&prelude), Err(Damaged));
    }

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn the_cuts_between_pieces_change_nothing(texts: Vec<String>, size in 1..200_usize) {
            let events = texts.iter().map(|text| json!({"type": "delta", "text": text}));
            let body: Vec<u8> = events.clone().flat_map(|event| chunk(&event)).collect();
            let mut decoder = Decoder::default();
            let found: String = body.chunks(size).map(|piece| decoder.feed(piece).unwrap()).collect();
            let expected: String = events.map(|e| format!("event: delta\ndata: {e}\n\n")).collect();
            prop_assert_eq!(found, expected);
        }

        #[test]
        fn any_changed_byte_is_noticed(place: prop::sample::Index, change in 1..=255_u8) {
            let mut frame = chunk(&json!({"type": "message_stop"}));
            *place.get_mut(&mut frame) ^= change;
            prop_assert_eq!(Decoder::default().feed(&frame), Err(Damaged));
        }

        #[test]
        fn a_whole_frame_of_noise_is_no_event(headers: Vec<u8>, payload: Vec<u8>) {
            prop_assert_eq!(Decoder::default().feed(&frame(&headers, &payload)), Err(Damaged));
        }
    }
}
