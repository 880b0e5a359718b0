//! See [`crate::fuzz`].

use super::syntax::{parse, quote};

/// No text hides a setting that follows it, and no quoted value adds a setting or reads differently.
pub(crate) fn config(bytes: &[u8]) {
    // The first line break may be escaped.
    let entries = parse(&[bytes, b"\n\n[core]\nhooksPath = hooks\n"].concat());
    assert_eq!(entries.last(), Some(&("core.hookspath".to_owned(), b"hooks".to_vec())));

    let name: Vec<u8> = bytes.iter().copied().filter(|&byte| byte != 0).collect();
    let text = [b"[user]\nname = ", &quote(&name)[..], b"\n"].concat();
    assert_eq!(parse(&text), [("user.name".to_owned(), name)]);
}
