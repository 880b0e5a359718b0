//! Reads a repository as one checkpoint has it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{FileKind, index};
use crate::Result;
use crate::store::history::{Blobs, Listing, Node, same};

pub(super) const LARGEST_FILE: u64 = 256 << 20;
const LARGEST_REF: u64 = 4096;

/// Its methods take paths that start at `root`.
#[derive(Clone, Copy)]
pub(crate) struct Repository<'a> {
    pub(crate) root: &'a Path,
    pub(crate) listing: &'a Listing,
    pub(crate) blobs: &'a Blobs,
}

impl<'a> Repository<'a> {
    pub(crate) fn get(self, path: impl AsRef<Path>) -> Option<&'a Node> {
        self.listing.get(&self.root.join(path))
    }

    pub(crate) fn exists(self) -> bool {
        self.get("HEAD").is_some()
    }

    /// What is missing, too large or no file reads as empty.
    pub(crate) fn read(self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.read_at_most(path.as_ref(), LARGEST_FILE)
    }

    fn read_at_most(self, path: &Path, limit: u64) -> Result<Vec<u8>> {
        let Some(node) = self.get(path) else { return Ok(Vec::new()) };
        Ok(self.blobs.read(node, &self.root.join(path), limit)?.unwrap_or_default())
    }

    /// The branch that the `HEAD` of a git folder names.
    pub(crate) fn branch(self, folder: &Path) -> Result<Option<PathBuf>> {
        let head = self.read_at_most(&folder.join("HEAD"), LARGEST_REF)?;
        Ok(head.strip_prefix(b"ref:").and_then(|name| ref_name(name.trim_ascii())))
    }

    /// What each ref holds, whether it is loose or packed.
    pub(crate) fn refs(self) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let packed = self.read("packed-refs")?;
        let lines = packed.split(|&byte| byte == b'\n').filter_map(packed_ref);
        let mut refs: BTreeMap<_, _> = lines.map(|(name, id)| (name, id.to_vec())).collect();
        for path in self.listing.descendants(&self.root.join("refs")) {
            let name = path.strip_prefix(self.root).unwrap_or(&path);
            let is_file = self.get(name).is_some_and(|node| node.digest().is_some());
            if is_file && FileKind::of(name, false) == FileKind::Ref {
                let value = self.read_at_most(name, LARGEST_REF)?;
                refs.insert(name.to_owned(), value.trim_ascii().to_vec());
            }
        }
        Ok(refs)
    }

    /// Whether the index at `path` stages what that of `other` does.
    pub(crate) fn stages_same(self, other: Self, path: &Path) -> Result<bool> {
        if same(self.get(path), other.get(path)) {
            return Ok(true);
        }
        let ours = index::staged(&self.read(path)?);
        Ok(ours.is_some() && ours == index::staged(&other.read(path)?))
    }

    /// The kind of the file at `path`, here or in `other`.
    pub(crate) fn kind(self, other: Self, path: &Path) -> FileKind {
        let mut nodes = self.get(path).into_iter().chain(other.get(path));
        FileKind::of(path, nodes.all(Node::is_folder))
    }
}

/// A name that is safe to use as a path.
pub(super) fn ref_name(name: &[u8]) -> Option<PathBuf> {
    let path = Path::new(OsStr::from_bytes(name));
    let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
    (name.starts_with(b"refs/") && is_plain && !name.contains(&0)).then(|| path.to_owned())
}

fn packed_ref(line: &[u8]) -> Option<(PathBuf, &[u8])> {
    let (id, name) = line.split_at(memchr::memchr(b' ', line)?);
    Some((ref_name(name.trim_ascii())?, id))
}

/// The text of a `packed-refs` without some refs.
pub(crate) fn without_packed_refs(packed: &[u8], names: &BTreeSet<&PathBuf>) -> Vec<u8> {
    let mut is_dropped = false;
    let lines = packed.split_inclusive(|&byte| byte == b'\n').filter(|line| {
        // A line with `^` says what the tag before it points to.
        if !line.starts_with(b"^") {
            is_dropped = packed_ref(line).is_some_and(|(name, _)| names.contains(&name));
        }
        !is_dropped
    });
    lines.flatten().copied().collect()
}
