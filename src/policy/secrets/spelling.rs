//! The ways in which programs commonly write a secret's value.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

/// Always printable ASCII.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Spelling {
    pub(crate) text: String,
    /// In base64, the character on either side may hold some bits of the secret too.
    pub(crate) before: usize,
    pub(crate) after: usize,
}

pub(crate) fn spellings(value: &str) -> Vec<Spelling> {
    let escaped = |marks: &str, escape: &dyn Fn(u8) -> String| -> String {
        let one = |c: char| if marks.contains(c) { escape(c as u8) } else { c.to_string() };
        value.chars().map(one).collect()
    };
    let json = escaped("\"\\", &|c| format!("\\{}", char::from(c)));
    let mut texts = vec![value.to_owned(), hex::encode(value), hex::encode_upper(value)];
    // Encoders differ in the marks that they escape, and in the case of their digits.
    for marks in ["+", "=", "<>&", "<>&='", "<>&'+"] {
        let with = |escape: fn(u8) -> String| -> String {
            let one = |c: char| if marks.contains(c) { escape(c as u8) } else { c.to_string() };
            json.chars().map(one).collect()
        };
        texts.extend([with(|c| format!("\\u{c:04x}")), with(|c| format!("\\u{c:04X}"))]);
    }
    texts.extend([json.replace('/', "\\/"), json]);
    let reserved = " !\"#$%&'()*+,:;<=>?@[\\]^`{|}";
    for marks in [reserved.to_owned(), format!("{reserved}/")] {
        texts.push(escaped(&marks, &|c| format!("%{c:02X}")));
        texts.push(escaped(&marks, &|c| format!("%{c:02x}")));
    }
    let html = value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    texts.extend([html.replace('"', "&quot;"), html]);

    let mut all: Vec<_> =
        texts.into_iter().map(|text| Spelling { text, before: 0, after: 0 }).collect();
    // In base64 a value has three spellings, by where it starts in a group of three bytes.
    for offset in 0..3 {
        let bytes = [&[0; 2][..offset], value.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..bytes.len() * 8 / 6;
        for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            all.push(Spelling {
                text: engine.encode(&bytes)[own.clone()].to_owned(),
                before: usize::from(offset > 0),
                after: usize::from(bytes.len() % 3 > 0),
            });
        }
    }
    all
}
