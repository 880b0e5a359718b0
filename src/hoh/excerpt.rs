//! Shortens text, and says that it did.

/// At most the first `limit` bytes.
pub(crate) fn head(text: &str, limit: usize) -> String {
    let (kept, cut) = text.split_at(text.floor_char_boundary(limit));
    if cut.is_empty() { kept.into() } else { format!("{kept} [{} more bytes left out]", cut.len()) }
}

/// At most the last `limit` bytes: a failing command says why at its end.
pub(crate) fn tail(text: &str, limit: usize) -> String {
    let (cut, kept) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(limit)));
    if cut.is_empty() { kept.into() } else { format!("[{} bytes left out]\n{kept}", cut.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_is_announced_and_splits_no_character() {
        assert_eq!(head("aéb", 2), "a [3 more bytes left out]");
        assert_eq!(tail("aéb", 2), "[3 bytes left out]\nb");
        assert_eq!((head("aéb", 4), tail("aéb", 4)), ("aéb".into(), "aéb".into()));
    }
}
