//! One blob as one stream, however many connections it takes.

use std::io::{self, Read};

use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::CONTENT_RANGE;

use super::endpoint::Endpoint;
use super::retry::{Fault, Tries};
use crate::image::blob::Blob;
use crate::{Error, Result};

/// Whoever reads it checks the digest, which also covers the joins.
pub(super) struct Download<'a> {
    tries: Tries<'a>,
    digest: String,
    size: u64,
    /// The bytes given out so far.
    position: u64,
    /// An error is final, however often the stream is read after it.
    answer: Result<Answer, String>,
}

struct Answer {
    body: Response,
    /// Whether its end is the blob's. A part may stop early, and without a stated length a cut
    /// looks like the end.
    is_whole: bool,
}

impl<'a> Download<'a> {
    pub(super) fn start(endpoints: &'a [Endpoint], blob: &Blob) -> Result<Self> {
        let digest = blob.digest.clone().unwrap_or_default();
        let mut tries = Tries::new(endpoints);
        let answer = tries.run(|endpoint| Answer::get(endpoint, &digest, 0))?;
        Ok(Self { tries, digest, size: blob.size, position: 0, answer: Ok(answer) })
    }

    fn resume(&mut self, cause: &io::Error) -> Result<Answer> {
        self.tries.recover(self.tries.endpoint().broke(cause))?;
        self.tries.run(|endpoint| Answer::get(endpoint, &self.digest, self.position))
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let answer = self.answer.as_mut().map_err(|why| io::Error::other(why.clone()))?;
            let is_short = self.position < self.size;
            let cause = match answer.body.read(buffer) {
                Ok(0) if is_short && !answer.is_whole && !buffer.is_empty() => {
                    io::ErrorKind::UnexpectedEof.into()
                }
                Ok(count) => {
                    self.position += count as u64;
                    self.tries.note_progress();
                    return Ok(count);
                }
                Err(_) if !is_short => return Ok(0),
                Err(cause) => cause,
            };
            self.answer = self.resume(&cause).map_err(|error| error.message().to_owned());
        }
    }
}

impl Answer {
    /// The blob from `position` on.
    fn get(endpoint: &Endpoint, digest: &str, position: u64) -> Result<Self, Fault> {
        let mut body = endpoint.get("blobs", digest, position)?;
        let is_whole = body.status() == StatusCode::OK && body.content_length().is_some();
        // A server may ignore `Range`, and send all of it again.
        let start = match body.status() {
            StatusCode::PARTIAL_CONTENT => start_of(&body),
            _ => Some(0),
        };
        let Some(known) = start.and_then(|start| position.checked_sub(start)) else {
            let host = endpoint.place.name.registry();
            return Err(Error::failed(format!("{host} sent the wrong part of {digest}")).into());
        };
        match io::copy(&mut body.by_ref().take(known), &mut io::sink()) {
            Ok(skipped) if skipped == known => Ok(Self { body, is_whole }),
            Ok(_) => Err(endpoint.broke(&io::ErrorKind::UnexpectedEof.into())),
            Err(cause) => Err(endpoint.broke(&cause)),
        }
    }
}

/// The first number of `Content-Range: bytes 5-9/10`.
fn start_of(answer: &Response) -> Option<u64> {
    let range = answer.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    range.split([' ', '-']).nth(1)?.parse().ok()
}
