//! See [`crate::fuzz`].

use super::Harness::{Claude, Codex, Command, Gemini, Opencode, Pi};
use super::parse_answer;
use super::stream::Stream;

/// Every CLI's reader gives the same for events that come whole and in pieces.
pub(crate) fn events(bytes: &[u8]) {
    for harness in [Codex, Claude, Opencode, Pi, Gemini, Command] {
        let [whole, pieces] = [usize::MAX, 7].map(|size| {
            let mut stream = Stream::new(harness.driver().read);
            bytes.chunks(size).for_each(|piece| _ = stream.feed(piece));
            stream.finish()
        });
        assert_eq!(whole, pieces);
        _ = whole.conclusion().map(parse_answer::<serde_json::Value>);
    }
}
