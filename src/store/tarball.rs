//! Reads tar streams that someone else made, in bounded memory.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::error::Context;
use crate::text::printable;
use crate::{Error, Result};

/// The tar crate keeps a member's extended headers in memory, however long they claim to be.
const MAX_HEADERS: u64 = 1 << 20;

pub(crate) type Member<'a, 'b, R> = tar::Entry<'a, Metered<'b, R>>;

/// Visits each member, with its path made relative. A path with `..` is refused.
pub(crate) fn each<R: Read>(
    source: R,
    mut visit: impl FnMut(PathBuf, &mut Member<R>) -> Result<()>,
) -> Result<()> {
    let allowance = Cell::new(0);
    let mut archive = tar::Archive::new(Metered { source, allowance: &allowance });
    visit_all(archive.entries(), &allowance, |path, member| {
        visit(path, member)?;
        io::copy(member, &mut io::sink()).map(drop).cannot("read the archive")
    })
}

/// Like [`each`], but skips the members' bytes without reading them.
pub(crate) fn each_header<R: Read + Seek>(
    source: R,
    visit: impl FnMut(PathBuf, &mut Member<R>) -> Result<()>,
) -> Result<()> {
    let allowance = Cell::new(0);
    let mut archive = tar::Archive::new(Metered { source, allowance: &allowance });
    visit_all(archive.entries_with_seek(), &allowance, visit)
}

fn visit_all<R: Read>(
    members: io::Result<tar::Entries<Metered<R>>>,
    allowance: &Cell<u64>,
    mut visit: impl FnMut(PathBuf, &mut Member<R>) -> Result<()>,
) -> Result<()> {
    let mut members = members.cannot("read the archive")?;
    loop {
        allowance.set(MAX_HEADERS);
        let Some(member) = members.next() else { return Ok(()) };
        let mut member = member.cannot("read the archive as a tar file")?;
        if !member.header().entry_type().is_pax_global_extensions() {
            allowance.set(u64::MAX);
            visit(relative(&member.path_bytes())?, &mut member)?;
        }
    }
}

/// A path from an archive, without a leading `/` or any `.`.
pub(crate) fn relative(path: &[u8]) -> Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(path));
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Error::refused(format!("the archive's path {} has a `..`", printable(path))));
    }
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// What a link member points to, byte for byte.
pub(crate) fn target<R: Read>(member: &tar::Entry<R>) -> Result<PathBuf> {
    let target = member.link_name_bytes().filter(|bytes| !bytes.is_empty() && !bytes.contains(&0));
    let target =
        target.ok_or_else(|| Error::invalid("a link in the archive has no valid target"))?;
    Ok(OsStr::from_bytes(&target).into())
}

/// Whether a stream that starts with these bytes is gzip or zstd.
pub(crate) fn is_compressed(start: &[u8]) -> bool {
    matches!(start, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [_, 0x2a, 0x4d, 0x18, ..])
}

/// Undoes gzip or zstd, and passes anything else through. Docker archives do not say which it is.
pub(crate) fn decompressed<'a>(mut source: impl Read + 'a) -> Result<Box<dyn BufRead + 'a>> {
    const BUFFER: usize = 128 << 10;
    let mut start = Vec::new();
    source.by_ref().take(4).read_to_end(&mut start).cannot("read the archive")?;
    let whole = BufReader::with_capacity(BUFFER, io::Cursor::new(start.clone()).chain(source));
    let decoder: Box<dyn Read> = match start[..] {
        _ if !is_compressed(&start) => return Ok(Box::new(whole)),
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        _ => Box::new(zstd::Decoder::with_buffer(whole).cannot("start zstd")?),
    };
    Ok(Box::new(BufReader::with_capacity(BUFFER, decoder)))
}

pub(crate) struct Metered<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member's headers pass 1 MiB"))?);
        Ok(count)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.source.seek(to)
    }
}
