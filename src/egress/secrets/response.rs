//! Makes a server's answer fit for the sandbox, or withholds one that cannot be searched.

use hyper::body::{Body, Incoming};
use hyper::header::{
    ACCEPT_RANGES, ALT_SVC, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, HeaderMap, HeaderName,
    HeaderValue, TRAILER, TRANSFER_ENCODING,
};
use hyper::{Response, StatusCode};

use super::Stop;
use super::body::{Encoding, MaskedBody};
use super::mask::Mask;
use crate::egress::proxy::end_hop;

/// The answer is built anew, so it has neither the server's reason phrase nor its spelling of names.
pub(super) fn prepare(
    response: Response<Incoming>,
    mask: Mask,
) -> Result<Response<MaskedBody>, Stop> {
    let withheld = |what: &str| {
        let why =
            format!("the answer is withheld: it {what}, and so cannot be searched for secrets");
        Stop::Failed(StatusCode::BAD_GATEWAY, why)
    };
    let (mut head, body) = response.into_parts();
    let headers = &mut head.headers;
    if head.status.is_informational() {
        return Err(withheld("is in another protocol"));
    }
    if head.status == StatusCode::PARTIAL_CONTENT {
        return Err(withheld("is only part of a document"));
    }
    let codings = [list(headers, CONTENT_ENCODING), list(headers, TRANSFER_ENCODING)].concat();
    let is_coding = |coding: &&str| !["", "identity", "chunked"].contains(coding);
    let encoding = match codings.iter().map(String::as_str).filter(is_coding).collect::<Vec<_>>()[..]
    {
        [] => None,
        ["gzip" | "x-gzip"] => Some(Encoding::Gzip),
        ["deflate"] => Some(Encoding::Deflate),
        _ => return Err(withheld("is compressed in a way that was not asked for")),
    };
    let is_chunked = headers.contains_key(TRANSFER_ENCODING);
    let ends_by_closing = !is_chunked && body.size_hint().exact().is_none();
    if encoding.is_some() || is_chunked {
        headers.remove(CONTENT_LENGTH);
    }
    end_hop(headers, None);
    for name in
        [CONTENT_ENCODING, TRANSFER_ENCODING, TRAILER, ACCEPT_RANGES, CONTENT_RANGE, ALT_SVC]
    {
        headers.remove(name);
    }

    let mut masked = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| !mask.is_in_name(name.as_str())) {
        if let Ok(value) = HeaderValue::from_bytes(&mask.in_bytes(value.as_bytes())) {
            masked.append(name, value);
        }
    }
    let mut answer = Response::new(MaskedBody::new(body, encoding, ends_by_closing, mask));
    *answer.status_mut() = head.status;
    *answer.headers_mut() = masked;
    Ok(answer)
}

fn list(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let mut items = Vec::new();
    for value in headers.get_all(name) {
        let text = String::from_utf8_lossy(value.as_bytes());
        items.extend(text.split(',').map(|item| item.trim().to_ascii_lowercase()));
    }
    items
}
