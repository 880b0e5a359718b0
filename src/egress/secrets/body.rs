//! An answer's body on its way in: decompressed, masked and without its trailers, piece by piece.

use std::error::Error;
use std::io::{self, Write};
use std::mem::take;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use hyper::body::{Body, Frame, Incoming};

use super::mask::{Mask, MaskedStream};

/// The most compressed bytes that are read in one step. They can grow a thousandfold.
const STEP: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Gzip,
    Deflate,
}

enum Decoder {
    Gzip(MultiGzDecoder<Vec<u8>>),
    Deflate(ZlibDecoder<Vec<u8>>),
}

pub(super) struct MaskedBody {
    from: Incoming,
    encoding: Option<Encoding>,
    /// Made at the first byte, since an answer may name an encoding and have no body.
    decoder: Option<Decoder>,
    unread: Bytes,
    /// Whether only the end of the connection ends the body.
    ends_by_closing: bool,
    stream: MaskedStream,
    has_ended: bool,
}

impl MaskedBody {
    pub(super) fn new(
        from: Incoming,
        encoding: Option<Encoding>,
        ends_by_closing: bool,
        mask: Mask,
    ) -> Self {
        Self {
            has_ended: from.is_end_stream(),
            from,
            encoding,
            decoder: None,
            unread: Bytes::new(),
            ends_by_closing,
            stream: MaskedStream::new(mask),
        }
    }

    fn step(&mut self) -> io::Result<Vec<u8>> {
        let Some(encoding) = self.encoding else {
            return Ok(self.stream.push(&take(&mut self.unread)));
        };
        let decoder = self.decoder.get_or_insert_with(|| Decoder::new(encoding));
        let plain = decoder.read_some(&mut self.unread)?;
        Ok(self.stream.push(&plain))
    }

    fn finish(&mut self) -> io::Result<Vec<u8>> {
        self.has_ended = true;
        let plain = self.decoder.take().map(Decoder::finish).transpose()?;
        let mut rest = self.stream.push(&plain.unwrap_or_default());
        rest.extend(self.stream.finish());
        Ok(rest)
    }
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while !self.has_ended {
            let piece = if self.unread.has_remaining() {
                self.step()?
            } else {
                match ready!(Pin::new(&mut self.from).poll_frame(context)) {
                    Some(Ok(frame)) => {
                        self.unread = frame.into_data().unwrap_or_default();
                        continue;
                    }
                    Some(Err(error)) if !(self.ends_by_closing && is_abrupt_end(&error)) => {
                        return Poll::Ready(Some(Err(io::Error::other(error))));
                    }
                    Some(Err(_)) | None => self.finish()?,
                }
            };
            if !piece.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(piece.into()))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended
    }
}

/// Many servers close a connection without ending its TLS, and clients accept that.
fn is_abrupt_end(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Decoder {
    fn new(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Gzip => Self::Gzip(MultiGzDecoder::new(Vec::new())),
            Encoding::Deflate => Self::Deflate(ZlibDecoder::new(Vec::new())),
        }
    }

    fn read_some(&mut self, compressed: &mut Bytes) -> io::Result<Vec<u8>> {
        let step = compressed.copy_to_bytes(compressed.len().min(STEP));
        let writer: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
        };
        writer.write_all(&step)?;
        writer.flush()?;
        Ok(take(match self {
            Self::Gzip(decoder) => decoder.get_mut(),
            Self::Deflate(decoder) => decoder.get_mut(),
        }))
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(decoder) => decoder.finish(),
            Self::Deflate(decoder) => decoder.finish(),
        }
    }
}
