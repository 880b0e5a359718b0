//! The tar files that `ADD` unpacks.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::copy::Copier;
use super::tree::{self, Entry, Kind, Owner};
use crate::error::Context;
use crate::image::limits;
use crate::image::tar_reader::{self, Member, Reader};
use crate::image::tar_writer::BLOCK;
use crate::store::tarball;
use crate::text::printable;
use crate::{Error, Result};

const XZ_MEMORY_KIB: u32 = 256 << 10;

pub(super) struct Archive {
    tar: Box<dyn Read>,
    /// The most that it may unpack to.
    limit: u64,
}

impl Archive {
    /// Goes by the content, never by the name.
    pub(super) fn recognise(file: File) -> Result<Option<Self>> {
        let size = file.metadata().cannot("read the archive")?.len();
        let mut magic = [0; 6];
        if file.read_exact_at(&mut magic, 0).is_err() {
            return Ok(None);
        }
        let file = BufReader::new(file);
        let mut tar: Box<dyn Read> = match &magic {
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A'] => {
                Box::new(bzip2::bufread::MultiBzDecoder::new(file))
            }
            b"\xfd7zXZ\0" => {
                Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB))
            }
            _ => Box::new(tarball::decompressed(file)?),
        };
        let mut first = [0; BLOCK];
        if tar.read_exact(&mut first).is_err() || !is_tar_header(&first) {
            return Ok(None);
        }
        let limit = limits::grown(size);
        Ok(Some(Self { tar: Box::new(io::Cursor::new(first).chain(tar)), limit }))
    }

    pub(super) fn unpack(self, copier: &mut Copier, into: &Path) -> Result<()> {
        let mut tar = self.tar.take(self.limit);
        let mut reader = Reader::new(&mut tar);
        let mut size: u64 = 0;
        while let Some(member) = reader.next().cannot("read the archive")? {
            size = size.saturating_add(member.size).saturating_add(BLOCK as u64);
            if size > self.limit {
                return Err(too_large());
            }
            let mut content =
                Content { reader: &mut reader, position: 0, hole: 0, piece: VecDeque::new() };
            add(copier, into, member, &mut content)?;
        }
        if tar.limit() == 0 { Err(too_large()) } else { Ok(()) }
    }
}

fn too_large() -> Error {
    Error::invalid(format!("an archive may unpack to {}", limits::growth()))
}

fn is_tar_header(block: &[u8; BLOCK]) -> bool {
    let header = tar::Header::from_byte_slice(block);
    let mut summed = header.clone();
    summed.set_cksum();
    header.cksum().is_ok_and(|written| summed.cksum().is_ok_and(|sum| sum == written))
}

fn add(copier: &mut Copier, into: &Path, member: Member, content: &mut dyn Read) -> Result<()> {
    let Member { path, kind, attributes, size } = member;
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
    let kind = match kind {
        tar_reader::Kind::Directory => Kind::Directory,
        tar_reader::Kind::File => Kind::File { size },
        tar_reader::Kind::Symlink(target) => Kind::Symlink { target },
        tar_reader::Kind::HardLink(written) => {
            let first = tree::resolve(copier.layer, into, &written)?;
            if !copier.layer.has_file(&first) {
                let message =
                    format!("{} is a hard link to no file of the archive", printable(&path));
                return Err(Error::invalid(message));
            }
            Kind::HardLink { first }
        }
        tar_reader::Kind::Fifo => Kind::Fifo,
        tar_reader::Kind::Device => return Ok(()),
    };
    let entry = copier.adjusted(Entry {
        kind,
        mode: attributes.mode & 0o7777,
        owner: Owner { uid: attributes.owner.uid, gid: attributes.owner.gid },
        mtime: attributes.modified.tv_sec.max(0) as u64,
        inode: None,
    });
    if entry.is_directory() {
        return copier.layer.directory(into, &path, &entry).map(drop);
    }
    let to = copier.layer.directory(into, parent, &copier.layer.new_directory())?.join(name);
    if matches!(&entry.kind, Kind::HardLink { first } if *first == to) {
        return Ok(());
    }
    copier.layer.put(&to, entry, content)
}

/// The current member's bytes, with zeros for its holes and for ever after its end.
struct Content<'a, R> {
    reader: &'a mut Reader<R>,
    /// Where `piece` ends in the file.
    position: u64,
    /// How many zeros come before `piece`.
    hole: u64,
    piece: VecDeque<u8>,
}

impl<R: Read> Read for Content<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.hole == 0 && self.piece.is_empty() && !buffer.is_empty() {
            let (offset, piece) = self.reader.read_data(buffer)?.unwrap_or((u64::MAX, &[]));
            self.hole = offset.saturating_sub(self.position);
            self.position = offset.saturating_add(piece.len() as u64);
            self.piece.extend(piece);
        }
        if self.hole == 0 {
            return self.piece.read(buffer);
        }
        let count = io::repeat(0).take(self.hole).read(buffer)?;
        self.hole -= count as u64;
        Ok(count)
    }
}
