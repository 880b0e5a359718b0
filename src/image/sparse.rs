//! Files with holes, which are never read: an image can claim any length for one.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

/// A shorter hole counts as data, which keeps the list of extents small.
pub(super) const LEAST_HOLE: u64 = 64 << 10;

/// The last extent ends at `size`, even if it is then empty.
pub(super) fn data_in(file: &File, size: u64) -> io::Result<Vec<Range<u64>>> {
    let mut extents: Vec<Range<u64>> = Vec::new();
    let mut end = 0;
    while end < size {
        let start = match rustix::fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => size,
            start => start?.min(size),
        };
        end = match start < size {
            true => rustix::fs::seek(file, SeekFrom::Hole(start))?.clamp(start + 1, size),
            false => size,
        };
        match extents.last_mut() {
            Some(last) if start - last.end < LEAST_HOLE => last.end = end,
            _ => extents.push(start..end),
        }
    }
    Ok(extents)
}

/// Fills the empty file `to`. Where the file system can share blocks, as XFS and Btrfs can, it does.
pub(super) fn copy(from: &File, mut to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    for extent in data_in(from, size)? {
        for file in [from, to] {
            rustix::fs::seek(file, SeekFrom::Start(extent.start))?;
        }
        io::copy(&mut from.take(extent.end - extent.start), &mut to)?;
    }
    to.set_len(size)
}
