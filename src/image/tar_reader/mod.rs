//! Reads a layer's tar as Go's `archive/tar` does, since that reads it for every other tool.
//!
//! The tar crate splits pax records at newlines, which a value may hold, and cannot read pax sparse
//! files or skip holes. So it only decodes the fields of a header here.

mod pax;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use coldroom_jail::User;
use rustix::fs::Timespec;
use tar::Header;

use super::attributes::Attributes;
use pax::Records;

const BLOCK: usize = 512;
/// The most bytes of one member's headers, with its map of holes.
const MAX_HEADERS: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub(crate) enum Kind {
    File,
    Directory,
    Symlink(PathBuf),
    /// To a path that is [`clean`].
    HardLink(PathBuf),
    Fifo,
    Device,
}

#[derive(Debug)]
pub(crate) struct Member {
    /// It is [`clean`].
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    pub(crate) attributes: Attributes,
    /// A file's length, with its holes.
    pub(crate) size: u64,
}

/// A part of a file that is no hole.
#[derive(Clone, Copy)]
struct Extent {
    offset: u64,
    length: u64,
}

pub(crate) struct Reader<R> {
    source: R,
    /// What is left to read of the current member.
    extents: VecDeque<Extent>,
    padding: u64,
    /// How many more bytes of headers the current member may have.
    allowance: u64,
}

impl<R: Read> Reader<R> {
    pub(crate) fn new(source: R) -> Self {
        Self { source, extents: VecDeque::new(), padding: 0, allowance: 0 }
    }

    /// Goes to the next member, past what is left of this one.
    pub(crate) fn next(&mut self) -> io::Result<Option<Member>> {
        let unread = self.unread();
        self.extents.clear();
        if self.skip(unread)? < unread {
            return Err(cut_short());
        }
        // `umoci insert` ends a layer right after its last file's bytes.
        let padding = std::mem::take(&mut self.padding);
        self.skip(padding)?;
        self.allowance = MAX_HEADERS;
        let mut records = Records::default();
        let mut long_name = None;
        let mut long_target = None;
        loop {
            let Some(header) = self.header()? else { return Ok(None) };
            match header.as_old().linkflag[0] {
                b'x' => records = Records::parse(&self.extension(&header)?)?,
                b'g' => drop(self.extension(&header)?),
                b'L' => long_name = Some(until_nul(self.extension(&header)?)),
                b'K' => long_target = Some(until_nul(self.extension(&header)?)),
                _ => return self.member(&header, &records, long_name, long_target).map(Some),
            }
        }
    }

    /// The bytes of the current member that the tar still holds.
    pub(crate) fn unread(&self) -> u64 {
        self.extents.iter().map(|extent| extent.length).sum()
    }

    /// The next piece of the current file, with its offset. What no piece covers is zeros.
    pub(crate) fn read_data<'a>(
        &mut self,
        buffer: &'a mut [u8],
    ) -> io::Result<Option<(u64, &'a [u8])>> {
        let Some(Extent { offset, length }) = self.extents.pop_front() else { return Ok(None) };
        let count = length.min(buffer.len() as u64);
        let piece = &mut buffer[..count as usize];
        self.read_exact(piece)?;
        if count < length {
            self.extents.push_front(Extent { offset: offset + count, length: length - count });
        }
        Ok(Some((offset, piece)))
    }

    fn member(
        &mut self,
        header: &Header,
        records: &Records,
        long_name: Option<Vec<u8>>,
        long_target: Option<Vec<u8>>,
    ) -> io::Result<Member> {
        let name = records.get("GNU.sparse.name").or(long_name.as_deref()).or(records.get("path"));
        let name = name.map_or_else(|| header.path_bytes(), Into::into);
        let target = long_target.as_deref().or(records.get("linkpath")).map(Into::into);
        let target = target.or_else(|| header.link_name_bytes()).unwrap_or_default();
        if name.contains(&0) || target.contains(&0) {
            return Err(malformed("a name holds a NUL"));
        }
        let kind = match header.as_old().linkflag[0] {
            0 if name.ends_with(b"/") => Kind::Directory,
            0 | b'0' | b'7' | b'S' => Kind::File,
            b'1' => Kind::HardLink(clean(OsStr::from_bytes(&target))),
            b'2' => Kind::Symlink(OsString::from_vec(target.into_owned()).into()),
            b'3' | b'4' => Kind::Device,
            b'5' => Kind::Directory,
            b'6' => Kind::Fifo,
            other => {
                let other = other.escape_ascii();
                return Err(io::Error::other(format!("the tar type `{other}` is not supported")));
            }
        };
        // Only a file has bytes, whatever size another member states.
        let size = if kind == Kind::File { self.begin_file(header, records)? } else { 0 };
        Ok(Member {
            path: clean(OsStr::from_bytes(&name)),
            kind,
            attributes: attributes(header, records)?,
            size,
        })
    }

    /// Finds where the bytes that follow belong in the file, and gives its length.
    fn begin_file(&mut self, header: &Header, records: &Records) -> io::Result<u64> {
        let mut stored = records.number("size")?.map_or_else(|| size(&header.as_old().size), Ok)?;
        self.padding = stored.wrapping_neg() % BLOCK as u64;
        let (length, map) = if header.as_old().linkflag[0] == b'S' {
            self.gnu_map(header)?
        } else if records.get("GNU.sparse.major") == Some(b"1") {
            let before = self.allowance;
            let map = self.leading_map()?;
            stored = stored.checked_sub(before - self.allowance).ok_or_else(bad_map)?;
            (records.sparse_size()?.ok_or_else(bad_map)?, map)
        } else if let Some(length) = records.sparse_size()? {
            (length, records.sparse_map()?)
        } else {
            (stored, vec![0, stored])
        };
        let mut end = 0;
        for pair in map.chunks(2) {
            let &[offset, count] = pair else { return Err(bad_map()) };
            let is_inside = |next: &u64| offset >= end && *next <= length;
            end = offset.checked_add(count).filter(is_inside).ok_or_else(bad_map)?;
            self.extents.push_back(Extent { offset, length: count });
        }
        if self.unread() == stored { Ok(length) } else { Err(bad_map()) }
    }

    /// GNU's own format has the file's length, and offsets and counts, in and after the header.
    fn gnu_map(&mut self, header: &Header) -> io::Result<(u64, Vec<u64>)> {
        const FIELD: usize = 12;
        let gnu = header.as_gnu().ok_or_else(bad_map)?;
        let mut fields: Vec<u8> =
            gnu.sparse.iter().flat_map(|pair| [pair.offset, pair.numbytes]).flatten().collect();
        let mut has_more = gnu.is_extended();
        while has_more {
            let block = self.header_bytes(BLOCK as u64)?;
            fields.extend(&block[..42 * FIELD]);
            has_more = block[42 * FIELD] != 0;
        }
        let pairs = fields.chunks(2 * FIELD).filter(|pair| pair[0] != 0);
        let map = pairs.flat_map(|pair| pair.chunks(FIELD)).map(size).collect::<io::Result<_>>()?;
        Ok((size(&gnu.realsize)?, map))
    }

    /// Pax format 1.0 has lines before the file's bytes: how many extents, then two for each.
    fn leading_map(&mut self) -> io::Result<Vec<u64>> {
        let mut numbers: Vec<u64> = Vec::new();
        let mut line = Vec::new();
        loop {
            for byte in self.header_bytes(BLOCK as u64)? {
                if byte != b'\n' {
                    line.push(byte);
                    continue;
                }
                numbers.push(pax::decimal(&std::mem::take(&mut line))?);
                if numbers[0].checked_mul(2) == Some(numbers.len() as u64 - 1) {
                    return Ok(numbers.split_off(1));
                }
            }
        }
    }

    /// `None` at the end of the archive.
    fn header(&mut self) -> io::Result<Option<Header>> {
        self.spend(BLOCK as u64)?;
        let mut block = Vec::with_capacity(BLOCK);
        self.source.by_ref().take(BLOCK as u64).read_to_end(&mut block)?;
        if block.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        if block.len() < BLOCK {
            return Err(cut_short());
        }
        let header = Header::from_byte_slice(&block).clone();
        block[148..156].fill(b' ');
        let unsigned: i64 = block.iter().map(|byte| i64::from(*byte)).sum();
        let signed: i64 = block.iter().map(|byte| i64::from(byte.cast_signed())).sum();
        match number(&header.as_old().cksum) {
            Ok(stated) if stated == unsigned || stated == signed => Ok(Some(header)),
            _ => Err(malformed("a header has the wrong checksum")),
        }
    }

    /// The content of a header that describes the next member.
    fn extension(&mut self, header: &Header) -> io::Result<Vec<u8>> {
        let length = size(&header.as_old().size)?;
        let mut bytes = self.header_bytes(length.next_multiple_of(BLOCK as u64))?;
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    fn header_bytes(&mut self, count: u64) -> io::Result<Vec<u8>> {
        self.spend(count)?;
        let mut bytes = vec![0; count as usize];
        self.read_exact(&mut bytes).map(|()| bytes)
    }

    fn spend(&mut self, count: u64) -> io::Result<()> {
        let left = self.allowance.checked_sub(count);
        self.allowance = left.ok_or_else(|| io::Error::other("a member's headers pass 1 MiB"))?;
        Ok(())
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.source.read_exact(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => cut_short(),
            _ => error,
        })
    }

    fn skip(&mut self, count: u64) -> io::Result<u64> {
        io::copy(&mut self.source.by_ref().take(count), &mut io::sink())
    }
}

fn attributes(header: &Header, records: &Records) -> io::Result<Attributes> {
    let fields = header.as_old();
    let id = |key, field| {
        let id = records.number(key)?.map_or_else(|| size(field), Ok)?;
        u32::try_from(id).map_err(|_| malformed("an owner is past 32 bits"))
    };
    let modified = match records.get("mtime") {
        Some(text) => pax::time(text)?,
        None => Timespec { tv_sec: number(&fields.mtime)?, tv_nsec: 0 },
    };
    Ok(Attributes {
        mode: (number(&fields.mode)? & 0o7777) as u32,
        owner: User { uid: id("uid", &fields.uid)?, gid: id("gid", &fields.gid)? },
        modified,
        xattrs: records.xattrs(),
    })
}

/// A path from the image's root, without `.` or `..`. As in a chroot, `..` stops at the root.
pub(crate) fn clean(path: impl AsRef<Path>) -> PathBuf {
    let mut clean = PathBuf::new();
    for part in path.as_ref().components() {
        match part {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => _ = clean.pop(),
            _ => {}
        }
    }
    clean
}

/// A header's field, in octal or, after a high first bit, in two's complement. A blank one is 0.
fn number(field: &[u8]) -> io::Result<i64> {
    let bad = || malformed("a header holds a bad number");
    if field[0] & 0x80 != 0 {
        let first = i128::from((field[0] << 1).cast_signed() >> 1);
        let whole = field[1..].iter().fold(first, |sum, byte| (sum << 8) | i128::from(*byte));
        return i64::try_from(whole).map_err(|_| bad());
    }
    let text = str::from_utf8(field).map_err(|_| bad())?.trim_matches([' ', '\0']);
    match text.split('\0').next() {
        None | Some("") => Ok(0),
        Some(digits) => i64::from_str_radix(digits, 8).map_err(|_| bad()),
    }
}

fn size(field: &[u8]) -> io::Result<u64> {
    u64::try_from(number(field)?).map_err(|_| malformed("a header holds a negative number"))
}

fn until_nul(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
    bytes
}

fn malformed(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is not a valid tar file: {why}"))
}

fn cut_short() -> io::Error {
    malformed("it ends too early")
}

fn bad_map() -> io::Error {
    malformed("a sparse file's map does not fit its bytes")
}
