//! A candidate's record on disk: where it was first frozen, and its entries.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::tree::{self, Entry, Kind, MAX_PATH, bytes};
use super::{corrupt, header, versioned};
use crate::Result;
use crate::text::printable;

const FORMAT: &str = "coldroom-manifest";

#[derive(Debug, PartialEq)]
pub(super) struct Manifest {
    /// Empty for an imported candidate.
    pub(super) origin: PathBuf,
    pub(super) entries: Vec<Entry>,
}

impl Manifest {
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = header(FORMAT).into_bytes();
        let string = |out: &mut Vec<u8>, text: &[u8]| {
            out.extend_from_slice(text);
            out.push(0);
        };
        string(&mut out, bytes(&self.origin));
        for entry in &self.entries {
            let (depth, name) = entry.place();
            out.extend([entry.kind as u8, depth as u8]);
            string(&mut out, name);
            match entry.kind {
                Kind::Folder => {}
                Kind::Link => string(&mut out, bytes(&entry.target)),
                Kind::File | Kind::Executable => {
                    out.extend_from_slice(&entry.size.to_le_bytes());
                    out.extend_from_slice(&entry.digest);
                }
            }
        }
        out
    }

    /// `path` is for messages.
    pub(super) fn decode(encoded: &[u8], path: &Path) -> Result<Self> {
        let manifest = parse(versioned(encoded, FORMAT, path)?)
            .ok_or_else(|| corrupt(format!("the record {} is damaged", printable(path))))?;
        tree::check(&manifest.entries).map(|()| manifest)
    }
}

fn parse(mut rest: &[u8]) -> Option<Manifest> {
    let origin = string(&mut rest)?.into();
    let mut entries: Vec<Entry> = Vec::new();
    let mut folders: Vec<usize> = Vec::new();
    while !rest.is_empty() {
        let [letter, depth] = take(&mut rest)?;
        let kinds = [Kind::File, Kind::Folder, Kind::Executable, Kind::Link];
        let kind = kinds.into_iter().find(|kind| *kind as u8 == letter)?;
        folders.truncate(depth.into());
        let folder = folders.last().map_or(Path::new(""), |&index| &entries[index].path);
        let mut entry = Entry::new(join(folder, string(&mut rest)?), kind);
        if bytes(&entry.path).len() > MAX_PATH {
            return None;
        }
        match kind {
            Kind::Folder => folders.push(entries.len()),
            Kind::Link => entry.target = string(&mut rest)?.into(),
            Kind::File | Kind::Executable => {
                entry.size = u64::from_le_bytes(take(&mut rest)?);
                entry.digest = take(&mut rest)?;
            }
        }
        entries.push(entry);
    }
    Some(Manifest { origin, entries })
}

/// `Path::join` in one allocation, which matters once for each entry of a large tree.
pub(crate) fn join(folder: &Path, name: &OsStr) -> PathBuf {
    let mut path = PathBuf::with_capacity(folder.as_os_str().len() + 1 + name.len());
    path.push(folder);
    path.push(name);
    path
}

pub(super) fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (first, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*first)
}

pub(super) fn string<'a>(rest: &mut &'a [u8]) -> Option<&'a OsStr> {
    let text = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    *rest = &rest[text.len() + 1..];
    Some(OsStr::from_bytes(text))
}
