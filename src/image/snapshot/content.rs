//! A file's bytes in a tar. Holes are told in GNU tar's sparse format 1.0, and never read.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};

use crate::image::sparse::{LEAST_HOLE, data_in};
use crate::image::tar_writer::{BLOCK, Member, pad};

const CHUNK: u64 = 128 << 10;

pub(super) struct Content {
    file: File,
    size: u64,
    /// Where the data is, if the file is to be a sparse member.
    extents: Option<Vec<Range<u64>>>,
}

impl Content {
    /// Holes that come to `most_zeros` at most are written as zeros.
    pub(super) fn of(file: File, size: u64, most_zeros: u64) -> io::Result<Self> {
        let found = file.metadata()?;
        if !found.is_file() || found.len() != size {
            return Err(io::Error::other("it changed meanwhile"));
        }
        let mut extents = None;
        if size.saturating_sub(found.blocks() * 512) >= LEAST_HOLE {
            extents = Some(data_in(&file, size)?).filter(|data| size - total(data) > most_zeros);
        }
        Ok(Self { file, size, extents })
    }

    /// Writes `member` with this content.
    pub(super) fn write(self, mut member: Member, out: &mut dyn Write) -> io::Result<()> {
        let Some(extents) = &self.extents else {
            Member { size: self.size, ..member }.write(out)?;
            self.copy(0..self.size, out)?;
            return pad(self.size, out);
        };
        let mut map = format!("{}\n", extents.len()).into_bytes();
        for extent in extents {
            write!(map, "{}\n{}\n", extent.start, extent.end - extent.start)?;
        }
        map.resize(map.len().next_multiple_of(BLOCK), 0);
        // A reader that does not know the format must not take the map for the file.
        let path = std::mem::replace(&mut member.path, "GNUSparseFile.0/sparse".into());
        member.record("GNU.sparse.major", "1");
        member.record("GNU.sparse.minor", "0");
        member.record("GNU.sparse.name", path.into_os_string().into_vec());
        member.record("GNU.sparse.realsize", self.size.to_string());
        Member { size: map.len() as u64 + total(extents), ..member }.write(out)?;
        out.write_all(&map)?;
        extents.iter().try_for_each(|extent| self.copy(extent.clone(), out))?;
        pad(total(extents), out)
    }

    fn copy(&self, mut range: Range<u64>, out: &mut dyn Write) -> io::Result<()> {
        let mut buffer = Vec::new();
        while !range.is_empty() {
            buffer.resize((range.end - range.start).min(CHUNK) as usize, 0);
            self.file.read_exact_at(&mut buffer, range.start)?;
            out.write_all(&buffer)?;
            range.start += buffer.len() as u64;
        }
        Ok(())
    }
}

fn total(extents: &[Range<u64>]) -> u64 {
    extents.iter().map(|extent| extent.end - extent.start).sum()
}
