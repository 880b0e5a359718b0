//! See [`crate::fuzz`].

use super::Protocol::{Chat, Gemini, Messages, Responses};
use super::reply::{Framing, Reply};

/// A reply passes unchanged, and is counted the same whole and in pieces.
pub(crate) fn reply(bytes: &[u8]) {
    _ = super::event_stream::Decoder::default().feed(bytes);
    super::account::Request::parse(bytes).prompt();
    for protocol in [Responses, Chat, Messages, Gemini] {
        for framing in [Framing::Events, Framing::Document] {
            let [whole, pieces] = [usize::MAX, 7].map(|size| {
                let mut reply = Reply::new(protocol, framing);
                let mut passed: Vec<u8> = bytes.chunks(size).flat_map(|p| reply.feed(p)).collect();
                passed.extend(reply.finish());
                assert_eq!(passed, bytes);
                (reply.usage, reply.progress, reply.error, reply.calls.finished)
            });
            assert!(whole == pieces);
        }
    }
}
