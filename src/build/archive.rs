//! The tar files that `ADD` unpacks.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tar::EntryType;

use super::copy::Copier;
use super::tree::{self, Entry, Kind, Owner};
use crate::error::Context;
use crate::store::tarball::{self, Member};
use crate::text::printable;
use crate::{Error, Result};

const BLOCK: usize = 512;
const MAX_GROWTH: u64 = 200;
const GROWTH_FREE_MIB: u64 = 256;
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
        let limit = size.saturating_mul(MAX_GROWTH).saturating_add(GROWTH_FREE_MIB << 20);
        Ok(Some(Self { tar: Box::new(io::Cursor::new(first).chain(tar)), limit }))
    }

    pub(super) fn unpack(self, copier: &mut Copier, into: &Path) -> Result<()> {
        let mut size: u64 = 0;
        tarball::each(self.tar.take(self.limit), |path, member| {
            size = size.saturating_add(member.size()).saturating_add(BLOCK as u64);
            if size > self.limit {
                return Err(Error::invalid(format!(
                    "an archive may unpack to {GROWTH_FREE_MIB} MiB plus {MAX_GROWTH} times its size"
                )));
            }
            add(copier, into, &path, member)
        })
    }
}

fn is_tar_header(block: &[u8; BLOCK]) -> bool {
    let header = tar::Header::from_byte_slice(block);
    let mut summed = header.clone();
    summed.set_cksum();
    header.cksum().is_ok_and(|written| summed.cksum().is_ok_and(|sum| sum == written))
}

fn add(
    copier: &mut Copier,
    into: &Path,
    path: &Path,
    member: &mut Member<impl Read>,
) -> Result<()> {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
    let kind = match member.header().entry_type() {
        EntryType::Directory => Kind::Directory,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse
            if !is_pax_sparse(member) =>
        {
            Kind::File { size: member.size() }
        }
        EntryType::Symlink => Kind::Symlink { target: tarball::target(member)? },
        EntryType::Link => {
            let written = tarball::relative(&member.link_name_bytes().unwrap_or_default())?;
            let first = tree::resolve(copier.layer, into, &written)?;
            if !copier.layer.has_file(&first) {
                let message =
                    format!("{} is a hard link to no file of the archive", printable(path));
                return Err(Error::invalid(message));
            }
            Kind::HardLink { first }
        }
        EntryType::Fifo => Kind::Fifo,
        EntryType::Char | EntryType::Block => return Ok(()),
        _ => {
            let message = format!("{} has a tar format that is not supported", printable(path));
            return Err(Error::unsupported(message));
        }
    };
    let header = member.header();
    let id = |id: io::Result<u64>| id.ok().and_then(|id| u32::try_from(id).ok()).unwrap_or(0);
    let entry = copier.adjusted(Entry {
        kind,
        mode: header.mode().cannot_at("unpack", path)? & 0o7777,
        owner: Owner { uid: id(header.uid()), gid: id(header.gid()) },
        mtime: header.mtime().unwrap_or(0),
        inode: None,
    });
    if entry.is_directory() {
        return copier.layer.directory(into, path, &entry).map(drop);
    }
    let to = copier.layer.directory(into, parent, &copier.new_directory())?.join(name);
    if matches!(&entry.kind, Kind::HardLink { first } if *first == to) {
        return Ok(());
    }
    copier.layer.put(&to, entry, member)
}

fn is_pax_sparse(member: &mut Member<impl Read>) -> bool {
    let mut extensions = member.pax_extensions().ok().flatten().into_iter().flatten().flatten();
    extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."))
}
