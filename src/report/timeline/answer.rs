//! Reads what a collector answers with a good status: OTLP's `ExportTraceServiceResponse`.

use serde_json::Value;

use crate::text::printable;

/// The most bytes of an answer that are read.
pub(crate) const LARGEST: u64 = 64 << 10;
/// The most characters of a collector's own words that are quoted.
const LONGEST_MESSAGE: usize = 200;

/// Why the spans did not all arrive. Some collectors answer in JSON, or with a word such as `OK`.
pub(crate) fn refusal(content_type: &str, body: &[u8]) -> Option<String> {
    let partial = in_protobuf(body).or_else(|| in_json(body));
    let is_markup = match content_type.contains("html") {
        true => body.contains(&b'<'),
        // A protobuf of 62 bytes starts with a line break and `<`.
        false => partial.is_none() && body.trim_ascii_start().starts_with(b"<"),
    };
    if is_markup {
        return Some("it answered with a web page, and so is no OTLP collector".into());
    }
    let (rejected, message) = partial.filter(|(rejected, _)| *rejected > 0)?;
    let message = printable(message.chars().take(LONGEST_MESSAGE).collect::<String>());
    let colon = if message.is_empty() { "" } else { ": " };
    Some(format!("it rejected {rejected} of the spans{colon}{message}"))
}

/// `rejected_spans` and `error_message` of `partial_success`.
fn in_protobuf(body: &[u8]) -> Option<(u64, String)> {
    let (_, partial) = field(body, 1)?;
    let (rejected, _) = field(partial, 1)?;
    let (_, message) = field(partial, 2)?;
    Some((rejected, String::from_utf8_lossy(message).into()))
}

fn in_json(body: &[u8]) -> Option<(u64, String)> {
    let document: Value = serde_json::from_slice(body).ok()?;
    let partial = &document["partialSuccess"];
    let rejected = &partial["rejectedSpans"];
    let rejected = rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok())?;
    Some((rejected, partial["errorMessage"].as_str().unwrap_or_default().into()))
}

/// A field as an integer and as bytes, both empty if it is absent. `None` if this is no message.
fn field(mut message: &[u8], wanted: u64) -> Option<(u64, &[u8])> {
    let mut found = (0, &[][..]);
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let (integer, length) = match key & 7 {
            0 => (varint(&mut message)?, 0),
            1 => (0, 8),
            2 => (0, usize::try_from(varint(&mut message)?).ok()?),
            5 => (0, 4),
            _ => return None,
        };
        let bytes = message.split_off(..length)?;
        if key >> 3 == wanted {
            found = (integer, bytes);
        }
    }
    Some(found)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|&byte| byte < 0x80)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
