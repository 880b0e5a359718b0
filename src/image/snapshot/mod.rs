//! Makes an image of what a machine's writable root has changed.
//!
//! The upper directory is listed, and compared with its listing at the last snapshot. The difference
//! goes to [`derive`] as a tar, like any other layer.

mod archive;
mod attributes;
mod changes;
mod content;
mod doubts;
mod scan;

use std::io::{self, BufReader, BufWriter, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;

use coldroom_jail::{Ownership, Steward};
use sha2::{Digest, Sha256};

use self::archive::Source;
use self::changes::Change;
pub(crate) use self::doubts::Mapped;
use self::scan::Directory;
use super::{Image, derive};
use crate::Result;
use crate::error::Context;
use crate::host_path::write_stream;
use crate::store::Store;

const BUFFER: usize = 128 << 10;
/// The files in /etc that Coldroom writes for each sandbox.
const NETWORK_FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

/// A sandbox with an image and a writable root.
pub(crate) struct Machine<'a> {
    pub(crate) store: &'a Store,
    pub(crate) steward: &'a Steward,
    pub(crate) base: &'a Image,
    pub(crate) upper: &'a Path,
}

/// What the next snapshot of the same machine starts from.
pub(crate) struct Baseline {
    digest: String,
    listing: Directory,
}

impl Machine<'_> {
    /// The machine must be paused. If the image of `last` has been removed, the new one gets all
    /// that has changed since the start.
    pub(crate) fn snapshot(
        &self,
        last: Option<&Baseline>,
        mapped: &Mapped,
    ) -> Result<(Image, Baseline)> {
        let start =
            Baseline { digest: self.base.details.digest.clone(), listing: Directory::default() };
        let last = last.unwrap_or(&start);
        let (parent, old) = match Image::stored(self.store, &last.digest)? {
            Some(parent) => (parent, &last.listing),
            None => (super::open(self.store, &start.digest)?, &start.listing),
        };
        let mut listing = Directory::default();
        let new = &mut listing;
        let (mut source, changes) = act(self.steward, move |ownership| {
            let mut source = Source::open(self.upper, ownership)?;
            *new = Directory::scan(&source.top)?;
            new.forget("etc", &NETWORK_FILES);
            doubts::fingerprint(new, &mut source, mapped)?;
            let changes = changes::between(old, new, &mut source)?;
            Ok((source, changes))
        })?;
        let image = match changes.is_empty() {
            true => parent,
            false => self.add_layer(&parent, &mut source, &changes)?,
        };
        let digest = image.details.digest.clone();
        Ok((image, Baseline { digest, listing }))
    }

    fn add_layer(&self, parent: &Image, source: &mut Source, changes: &[Change]) -> Result<Image> {
        let (from, to) = UnixStream::pair().cannot("make a socket pair")?;
        let write = || {
            let written = act(self.steward, |_| {
                write_stream(&to, "the store", |out| {
                    source.write(changes, &mut BufWriter::with_capacity(BUFFER, out))
                })
            });
            // Closing would not do: a child that another thread forked may share the descriptor.
            _ = to.shutdown(Shutdown::Write);
            written
        };
        thread::scope(|scope| {
            let builder = thread::Builder::new().name("snapshot".into());
            let writer = builder.spawn_scoped(scope, write).cannot("start a thread")?;
            let mut layer = BufReader::with_capacity(BUFFER, &from);
            let image = derive(self.store, Some(parent), Some(&mut layer), parent.config());
            _ = from.shutdown(Shutdown::Read);
            // A layer that was cut short may still have made an image, which `gc` removes.
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            image
        })
    }
}

/// Writes a stored layer as a tar that any tool unpacks.
pub(super) fn write_layer(steward: &Steward, layer: &Path, out: &mut dyn Write) -> Result<()> {
    act(steward, |ownership| {
        let mut source = Source::open(layer, ownership)?;
        // Podman and Docker load a sparse member, but cannot push it again.
        source.most_zeros = 1 << 30;
        let listing = Directory::scan(&source.top)?;
        let changes = changes::between(&Directory::default(), &listing, &mut source)?;
        source.write(&changes, out)
    })
}

fn act<T>(steward: &Steward, work: impl FnOnce(Ownership) -> Result<T>) -> Result<T> {
    steward.act(work).cannot("read the image's files")?
}

/// Hashes what passes through.
pub(super) struct Hashing<W> {
    pub(super) inner: W,
    hasher: Sha256,
}

impl<W> Hashing<W> {
    pub(super) fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new() }
    }

    pub(super) fn hash(&self) -> [u8; 32] {
        self.hasher.clone().finalize().into()
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
