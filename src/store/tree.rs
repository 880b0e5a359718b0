//! A candidate's entries in memory, and the Merkle tree over them (docs/candidate-format.md).

use std::cmp::Ordering;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use super::id::{CandidateId, Digest};
use crate::text::printable;
use crate::{Error, Result};

const MAX_DEPTH: usize = 256;
/// The longest path that the kernel takes in one call.
pub(super) const MAX_PATH: usize = 4095;
const MAX_ENTRIES: usize = 2_000_000;
/// Holes count: a sparse terabyte costs an agent nothing to make, and an hour to hash.
const MAX_GIB: u64 = 64;

/// What an entry is. The value is its letter in the hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    Folder = b'd',
    File = b'f',
    Executable = b'x',
    Link = b'l',
}

impl Kind {
    pub(crate) fn is_file(self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }

    pub(super) fn of_file(mode: u32) -> Self {
        if mode & 0o100 == 0 { Self::File } else { Self::Executable }
    }

    pub(super) fn mode(self) -> u32 {
        if self == Self::File { 0o644 } else { 0o755 }
    }
}

/// A file, folder or link of a candidate.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    pub(crate) kind: Kind,
    /// A file's length, else zero.
    pub(crate) size: u64,
    /// The hash of a file's bytes, else zeros.
    pub(super) digest: Digest,
    /// Where a link points, else empty.
    pub(crate) target: PathBuf,
    /// The parts of [`Self::place`], which each pass over a tree asks for.
    depth: u16,
    name_at: u32,
}

impl Entry {
    pub(super) fn new(path: PathBuf, kind: Kind) -> Self {
        let slashes = || memchr::memchr_iter(b'/', bytes(&path));
        let depth = slashes().count().try_into().unwrap_or(u16::MAX);
        let name_at = slashes().next_back().map_or(0, |slash| slash as u32 + 1);
        Self { path, kind, size: 0, digest: [0; 32], target: PathBuf::new(), depth, name_at }
    }

    /// How many folders lie between the root and the entry, and its own name.
    pub(super) fn place(&self) -> (usize, &[u8]) {
        (self.depth.into(), &bytes(&self.path)[self.name_at as usize..])
    }
}

/// By bytes: as paths, the link targets `a/.` and `a` would be equal.
impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.size, self.digest) == (other.kind, other.size, other.digest)
            && bytes(&self.path) == bytes(&other.path)
            && bytes(&self.target) == bytes(&other.target)
    }
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The order of entries: by name as bytes, and each folder's entries straight after it.
pub(super) fn order(a: &Path, b: &Path) -> Ordering {
    let a = bytes(a);
    let b = bytes(b);
    if a == b {
        return Ordering::Equal;
    }
    let rank = |&byte: &u8| if byte == b'/' { 0 } else { byte };
    a.iter().map(rank).cmp(b.iter().map(rank))
}

/// The id of entries in [`order`], each of whose folders is among them.
pub(super) fn id(entries: &[Entry]) -> CandidateId {
    fn folder(rest: &mut &[Entry], depth: usize) -> Digest {
        let mut hash = Sha256::new_with_prefix(b"coldroom-tree-1\0");
        while let Some((entry, after)) = rest.split_first() {
            let (its_depth, name) = entry.place();
            if its_depth != depth {
                break;
            }
            *rest = after;
            hash.update([entry.kind as u8]);
            hash.update(name);
            hash.update([0]);
            hash.update(match entry.kind {
                Kind::Folder => folder(rest, depth + 1),
                Kind::Link => Sha256::digest(bytes(&entry.target)).into(),
                Kind::File | Kind::Executable => entry.digest,
            });
        }
        hash.finalize().into()
    }
    CandidateId(folder(&mut &*entries, 0))
}

/// Refuses a tree that is past the limits, as soon as it is.
#[derive(Default)]
pub(super) struct Budget {
    entries: usize,
    bytes: u64,
}

impl Budget {
    pub(super) fn spend(&mut self, entry: &Entry) -> Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(entry.size);
        let limit = if self.entries > MAX_ENTRIES {
            format!("{MAX_ENTRIES} entries")
        } else if self.bytes > MAX_GIB << 30 {
            format!("{MAX_GIB} GiB")
        } else if entry.place().0 >= MAX_DEPTH {
            format!("{MAX_DEPTH} levels")
        } else if bytes(&entry.path).len().max(bytes(&entry.target).len()) > MAX_PATH {
            format!("{MAX_PATH} bytes in a path")
        } else {
            return Ok(());
        };
        let place: String = printable(&entry.path).chars().take(80).collect();
        Err(Error::invalid(format!("a candidate may have at most {limit}; passed at {place}"))
            .with_help("leave part of the tree out with `--exclude GLOB`"))
    }
}

/// Checks entries from a file: in order, within the limits, and each inside a folder of the tree.
pub(super) fn check(entries: &[Entry]) -> Result<()> {
    let mut budget = Budget::default();
    // The latest entry at each depth, down to the previous entry.
    let mut trail: Vec<(&Entry, &[u8])> = Vec::new();
    for entry in entries {
        budget.spend(entry)?;
        let (depth, name) = entry.place();
        let path = bytes(&entry.path);
        let has_folder = depth == 0
            || trail.get(depth - 1).is_some_and(|(above, _)| {
                above.kind == Kind::Folder
                    && bytes(&above.path) == &path[..path.len() - name.len() - 1]
            });
        let fault = if matches!(name, b"" | b"." | b"..") || name.contains(&0) {
            "is not a valid name"
        } else if !has_folder {
            "is not inside a folder of the candidate"
        } else if trail.get(depth).is_some_and(|(_, before)| *before >= name) {
            "is repeated or out of order"
        } else {
            trail.truncate(depth);
            trail.push((entry, name));
            continue;
        };
        return Err(super::corrupt(format!("the entry {} {fault}", printable(&entry.path))));
    }
    Ok(())
}

/// Walks two ordered lists together, giving each path's index in either.
pub(super) fn align<'a>(
    old: &'a [Entry],
    new: &'a [Entry],
) -> impl Iterator<Item = (Option<usize>, Option<usize>)> + 'a {
    let mut i = 0;
    let mut j = 0;
    std::iter::from_fn(move || {
        let side = match (old.get(i), new.get(j)) {
            (None, None) => return None,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(a), Some(b)) => order(&a.path, &b.path),
        };
        let pair = (side.is_le().then_some(i), side.is_ge().then_some(j));
        i += usize::from(side.is_le());
        j += usize::from(side.is_ge());
        Some(pair)
    })
}

pub(super) fn size<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> u64 {
    entries.into_iter().map(|entry| entry.size).sum()
}
