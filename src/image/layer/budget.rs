//! How much an image may unpack to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::image::limits::{self, MAX_ENTRIES, MAX_GIB};
use crate::{Error, Result};

/// Of names, link targets and xattrs, which are held in memory.
const MAX_TEXT_MIB: u64 = 512;

/// How many bytes something may grow to.
#[derive(Clone, Copy)]
pub(in crate::image) struct SizeLimit(pub(in crate::image) u64);

impl SizeLimit {
    pub(super) const IMAGE: Self = Self(MAX_GIB << 30);
    /// For what the user made here, which only the disk limits.
    pub(super) const NONE: Self = Self(u64::MAX);

    pub(in crate::image) fn of_compressed(bytes: u64) -> Self {
        Self(limits::grown(bytes).min(Self::IMAGE.0))
    }

    pub(in crate::image) fn admit(self, bytes: u64) -> Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the image unpacks past the limit: apart from zeros, a layer may grow to {}, and an \
             image to {MAX_GIB} GiB with them",
            limits::growth()
        )))
    }
}

/// What the layers of one image, which are unpacked at once, have used together.
pub(in crate::image) struct Budget {
    limit: SizeLimit,
    bytes: AtomicU64,
    entries: AtomicU64,
    text: AtomicU64,
}

impl Budget {
    pub(in crate::image) fn for_pull() -> Self {
        Self { limit: SizeLimit::IMAGE, ..Self::for_derive() }
    }

    pub(in crate::image) fn for_derive() -> Self {
        Self { limit: SizeLimit::NONE, bytes: 0.into(), entries: 0.into(), text: 0.into() }
    }

    /// Counts a member, before any of its `bytes` is read.
    pub(super) fn admit(&self, bytes: u64, text: usize) -> Result<()> {
        let add = |sum: &AtomicU64, more| sum.fetch_add(more, Relaxed).saturating_add(more);
        self.limit.admit(add(&self.bytes, bytes))?;
        if add(&self.entries, 1) > MAX_ENTRIES as u64
            || add(&self.text, text as u64) > MAX_TEXT_MIB << 20
        {
            return Err(Error::invalid(format!(
                "an image may have at most {MAX_ENTRIES} entries, with {MAX_TEXT_MIB} MiB of names \
                 and attributes"
            )));
        }
        Ok(())
    }
}
