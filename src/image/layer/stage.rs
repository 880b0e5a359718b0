//! The first half of unpacking, which needs no other layer: the tar's files get numbers for names.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use rustix::fs::OFlags;

use super::budget::{Budget, SizeLimit};
use super::record::Tar;
use crate::Result;
use crate::error::Context;
use crate::image::blob::Hashed;
use crate::image::tar_reader::{Kind, Member, Reader};
use crate::store::{Folder, Store, TempDir, tarball, write_sparse};

const PAGE: usize = 4096;

/// A layer that has been read, and is not yet a tree.
pub(in crate::image) struct Staged {
    pub(in crate::image) tar: Tar,
    pub(super) members: Vec<Member>,
    /// Has the bytes of each member that is a file, under its [`file_name`].
    pub(super) temp: TempDir,
}

pub(super) fn file_name(member: usize) -> PathBuf {
    member.to_string().into()
}

impl Staged {
    /// Reads a layer's blob of `size` bytes, which may be compressed.
    pub(in crate::image) fn from_blob(
        store: &Store,
        blob: impl Read,
        size: u64,
        budget: &Budget,
    ) -> Result<Self> {
        // Headers are not counted as they come, so this is what ends a tar of nothing else.
        let tar = tarball::decompressed(blob)?.take(2 * SizeLimit::IMAGE.0);
        Self::read(store, tar, SizeLimit::of_compressed(size), budget)
    }

    /// Reads a tar that was made on this machine.
    pub(in crate::image) fn from_tar(store: &Store, tar: impl Read) -> Result<Self> {
        let tar = io::BufReader::with_capacity(128 << 10, tar);
        Self::read(store, tar, SizeLimit::NONE, &Budget::for_derive())
    }

    fn read(store: &Store, tar: impl Read, limit: SizeLimit, budget: &Budget) -> Result<Self> {
        let temp = store.temp_dir()?;
        let folder = Folder::open(temp.path())?;
        let mut content = Hashed::new(tar);
        let mut reader = Reader::new(&mut content);
        let mut members = Vec::new();
        let mut buffer = vec![0; 128 << 10];
        let mut written = 0;
        while let Some(member) = reader.next().cannot("read the layer")? {
            budget.admit(reader.unread(), text_length(&member))?;
            if member.kind == Kind::File {
                let path = &member.path;
                let may_end_in_hole = member.size >= PAGE as u64 || reader.unread() < member.size;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let file = folder.at(&file_name(members.len()), flags, 0o600);
                let file = File::from(file.cannot_at("unpack", path)?);
                while let Some((offset, data)) =
                    reader.read_data(&mut buffer).cannot_at("unpack", path)?
                {
                    written += cost(offset, data);
                    limit.admit(written)?;
                    write_sparse(&file, data, offset).cannot_at("unpack", path)?;
                }
                if may_end_in_hole {
                    file.set_len(member.size).cannot_at("unpack", path)?;
                }
            }
            members.push(member);
        }
        let rest = io::copy(&mut content.by_ref().take(limit.0.saturating_add(1)), &mut io::sink());
        limit.admit(rest.cannot("read the layer")?)?;
        let (digest, size) = content.finish().cannot("read the layer")?;
        Ok(Self { tar: Tar { digest, size }, members, temp })
    }
}

/// The disk that a piece of a file takes. Zeros take none, and a byte between holes takes a page.
fn cost(offset: u64, data: &[u8]) -> u64 {
    const ZEROS: [u8; PAGE] = [0; PAGE];
    if offset == 0 && data.len() < PAGE {
        return data.len() as u64;
    }
    (data.chunks(PAGE).filter(|page| *page != ZEROS).count() * PAGE) as u64
}

fn text_length(member: &Member) -> usize {
    /// What a map takes for an entry, however short.
    const ENTRY: usize = 96;
    let target = match &member.kind {
        Kind::Symlink(target) | Kind::HardLink(target) => target.as_os_str().len(),
        _ => 0,
    };
    let xattrs = member.attributes.xattrs.iter();
    let xattrs: usize = xattrs.map(|(name, value)| ENTRY + name.len() + value.len()).sum();
    member.path.as_os_str().len() + target + xattrs
}
