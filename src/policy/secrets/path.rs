//! The path of a URL, in the one spelling in which it is both judged and sent.

/// Servers and the proxies before them may each undo one layer of escapes.
const MOST_LAYERS: usize = 4;

/// Resolves `.`, `..` and `//`, and undoes needless escapes, as in section 6.2.2 of RFC 3986.
/// `None` if some server could still find a way up in what is left.
pub(crate) fn normal(path: &str) -> Option<String> {
    let mut parts: Vec<String> = Vec::new();
    let mut is_directory = false;
    for part in path.strip_prefix('/')?.split('/') {
        let part = normal_escapes(part)?;
        is_directory = matches!(part.as_str(), "" | "." | "..");
        match part.as_str() {
            "" | "." => {}
            ".." => _ = parts.pop(),
            _ if may_lead_up(&part) => return None,
            _ => parts.push(part),
        }
    }
    let end = if is_directory && !parts.is_empty() { "/" } else { "" };
    Some(format!("/{}{end}", parts.join("/")))
}

/// Whether `path` is `top` or lies beneath it. A `*` in `top` stands for one part.
pub(super) fn is_within(path: &str, top: &str) -> bool {
    let is_one_part = |part: &str| {
        let is_whole = |bytes: Vec<u8>| !bytes.iter().any(|byte| b"/\\".contains(byte));
        !part.is_empty() && fully_decoded(part).is_some_and(is_whole)
    };
    let mut parts = path.split('/');
    top.split('/').all(|wanted| {
        parts.next().is_some_and(|part| part == wanted || (wanted == "*" && is_one_part(part)))
    })
}

fn normal_escapes(part: &str) -> Option<String> {
    let mut pieces = part.split('%');
    let mut normal = pieces.next()?.to_owned();
    for piece in pieces {
        let byte = escaped_byte(piece.as_bytes())?;
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
        } else {
            normal += &format!("%{byte:02X}");
        }
        normal += &piece[2..];
    }
    Some(normal)
}

/// Such as `..%2f`, `%252e%252e`, `..\` and `..;`. Bytes that are not UTF-8 may be overlong dots.
fn may_lead_up(part: &str) -> bool {
    let Some(Ok(text)) = fully_decoded(part).map(String::from_utf8) else { return true };
    let mut pieces = text.split(['/', '\\', ';', '?', '#']);
    text.contains(char::is_control) || pieces.any(|piece| piece.trim() == "..")
}

fn fully_decoded(part: &str) -> Option<Vec<u8>> {
    let mut bytes = part.as_bytes().to_vec();
    for _ in 0..MOST_LAYERS {
        let mut pieces = bytes.split(|&byte| byte == b'%');
        let mut decoded = pieces.next()?.to_vec();
        for piece in pieces {
            match escaped_byte(piece) {
                Some(byte) => decoded.extend([&[byte], &piece[2..]].concat()),
                None => decoded.extend([b"%", piece].concat()),
            }
        }
        if decoded == bytes {
            return Some(bytes);
        }
        bytes = decoded;
    }
    None
}

/// The byte for the two digits that `text` starts with.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let mut byte = [0];
    hex::decode_to_slice(text.get(..2)?, &mut byte).ok()?;
    Some(byte[0])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::policy::seeded())]

        #[test]
        fn a_normal_path_stays_as_it_is_and_has_no_way_up(
            path in r"(/|a|%61|\.|%2e|%2E|%252e|%2f|%5c|\\|;|%){0,12}",
        ) {
            if let Some(normal) = normal(&format!("/{path}")) {
                prop_assert_eq!(super::normal(&normal), Some(normal.clone()));
                let mut decoded = normal.to_lowercase();
                for (escape, mark) in [("%25", "%"), ("%2e", "."), ("%2f", "/"), ("%5c", "/")] {
                    decoded = decoded.replace(escape, mark);
                }
                prop_assert!(decoded.split(['/', '\\', ';']).all(|part| part != ".."), "{normal}");
            }
        }
    }
}
