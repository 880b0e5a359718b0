//! Bytes that must have a given digest.

use std::io::{self, Read};

use oci_spec::image::Descriptor;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::error::Context;
use crate::store::corrupt;
use crate::text::printable;
use crate::{Error, Result};

/// The most bytes of an index, a manifest or a configuration.
const MAX_DOCUMENT: u64 = 4 << 20;

/// Where an image's parts come from. Several may be read at once.
pub(super) trait Source: Sync {
    fn open(&self, blob: &Blob) -> Result<Box<dyn Read + '_>>;

    /// A registry keeps manifests apart from other blobs.
    fn open_manifest(&self, blob: &Blob) -> Result<Box<dyn Read + '_>> {
        self.open(blob)
    }
}

/// One part of an image.
#[derive(Debug, Clone)]
pub(super) struct Blob {
    /// Its path in a layout or an archive.
    pub(super) path: String,
    pub(super) size: u64,
    /// A Docker archive gives digests only for what its layers unpack to.
    pub(super) digest: Option<String>,
}

impl Blob {
    pub(super) fn of(descriptor: &Descriptor) -> Result<Self> {
        let digest = descriptor.digest();
        let hex = descriptor.as_digest_sha256().ok_or_else(|| {
            Error::unsupported(format!(
                "the digest {digest} is not SHA-256, the one kind supported"
            ))
        })?;
        let path = format!("blobs/sha256/{hex}");
        Ok(Self { path, size: descriptor.size(), digest: Some(digest.to_string()) })
    }

    /// A whole document, checked.
    pub(super) fn read(&self, source: impl Read) -> Result<Vec<u8>> {
        let bytes = document(source, &self.path)?;
        self.check(Hashed::new(&bytes[..]))?;
        Ok(bytes)
    }

    /// Reads `stream` to its end, and compares all that it gave with the size and the digest.
    pub(super) fn check(&self, stream: Hashed<impl Read>) -> Result<()> {
        let (digest, size) = stream.finish().cannot_at("read", &self.path)?;
        let name = printable(self.digest.as_ref().unwrap_or(&self.path));
        if size != self.size {
            return Err(corrupt(format!("the blob {name} is not the stated {} bytes", self.size)));
        }
        if self.digest.as_ref().is_some_and(|expected| *expected != digest) {
            return Err(corrupt(format!("the blob {name} has the wrong digest, {digest}")));
        }
        Ok(())
    }
}

/// The bytes of a document, unless it is too long to be one.
pub(super) fn document(source: impl Read, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes).cannot_at("read", name)?;
    if bytes.len() as u64 > MAX_DOCUMENT {
        let name = printable(name);
        let most = MAX_DOCUMENT >> 20;
        return Err(Error::invalid(format!(
            "{name} is past the limit of {most} MiB for a document"
        )));
    }
    Ok(bytes)
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|cause| Error::invalid(format!("{what} is malformed: {cause}")).caused_by(cause))
}

/// Hashes and counts what is read through it.
pub(super) struct Hashed<R> {
    source: R,
    hash: Sha256,
    count: u64,
}

impl<R: Read> Hashed<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, hash: Sha256::new(), count: 0 }
    }

    /// Reads the rest, and gives the digest and the length of the whole.
    pub(super) fn finish(mut self) -> io::Result<(String, u64)> {
        io::copy(&mut self, &mut io::sink())?;
        Ok((crate::audit::files::finish(self.hash), self.count))
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hash.update(&buffer[..count]);
        self.count += count as u64;
        Ok(count)
    }
}
