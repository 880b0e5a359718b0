//! Writes files onto an image, as the tar of a new layer.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use coldroom_jail::User;
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::tree::{self, Entry, Kind, Lookup, Owner};
use crate::error::Context;
use crate::image::limits::MAX_GIB;
use crate::image::tar_writer::{self, Member, Time};
use crate::sandbox::Cancel;
use crate::text::printable;
use crate::{Error, Result};

pub(super) struct Layer<'a> {
    base: &'a dyn Lookup,
    /// Of the directories that are made on the way to something.
    owner: Owner,
    written: HashMap<PathBuf, Entry>,
    out: &'a mut dyn Write,
    /// Of all that is written, but for the times.
    hasher: Sha256,
    count: usize,
    bytes: u64,
    cancel: &'a Cancel,
}

impl<'a> Layer<'a> {
    pub(super) fn new(
        base: &'a dyn Lookup,
        owner: Owner,
        out: &'a mut dyn Write,
        cancel: &'a Cancel,
    ) -> Self {
        Self {
            base,
            owner,
            written: HashMap::new(),
            out,
            hasher: Sha256::new(),
            count: 0,
            bytes: 0,
            cancel,
        }
    }

    /// Gives a digest of its content, unless it is empty.
    pub(super) fn finish(self) -> Result<Option<String>> {
        tar_writer::finish(self.out).cannot("write the layer")?;
        Ok((self.count > 0).then(|| hex::encode(self.hasher.finalize())))
    }

    /// Makes a directory and those above it, and gives its path without symlinks. `new` describes
    /// it, if it is missing. One that exists keeps its mode and owner.
    pub(super) fn directory(&mut self, start: &Path, path: &Path, new: &Entry) -> Result<PathBuf> {
        let resolved = tree::resolve(self, start, path)?;
        let mut walked = PathBuf::new();
        for name in &resolved {
            walked.push(name);
            let entry = match self.entry(&walked)? {
                Some(entry) if !entry.is_directory() => {
                    return Err(Error::invalid(format!("{} is not a directory", shown(&walked))));
                }
                Some(_) if self.written.contains_key(&walked) => continue,
                Some(existing) => existing,
                None if walked == resolved => new.clone(),
                None => self.new_directory(),
            };
            self.append(&walked, entry, &mut io::empty())?;
        }
        Ok(resolved)
    }

    /// A directory that no source describes.
    pub(super) fn new_directory(&self) -> Entry {
        Entry::new(Kind::Directory, 0o755, self.owner)
    }

    /// Writes anything but a directory, into one that [`Self::directory`] gave. It replaces a file or
    /// a symlink.
    pub(super) fn put(&mut self, path: &Path, entry: Entry, content: &mut dyn Read) -> Result<()> {
        if self.entry(path)?.is_some_and(|old| old.is_directory()) {
            return Err(Error::invalid(format!(
                "a file cannot replace the directory {}",
                shown(path)
            )));
        }
        self.append(path, entry, content)
    }

    /// Whether this layer has a file at `path`, to which it can make a hard link.
    pub(super) fn has_file(&self, path: &Path) -> bool {
        let kind = self.written.get(path).map(|entry| &entry.kind);
        matches!(kind, Some(Kind::File { .. } | Kind::HardLink { .. }))
    }

    fn append(&mut self, path: &Path, entry: Entry, content: &mut dyn Read) -> Result<()> {
        if path.file_name().is_some_and(|name| name.as_bytes().starts_with(b".wh.")) {
            let message = format!("an image cannot hold {}: `.wh.` marks a removal", shown(path));
            return Err(Error::invalid(message));
        }
        let (kind, size, target) = match &entry.kind {
            Kind::Directory => (EntryType::Directory, 0, None),
            Kind::File { size } => (EntryType::Regular, *size, None),
            Kind::Symlink { target } => (EntryType::Symlink, 0, Some(target)),
            Kind::HardLink { first } => (EntryType::Link, 0, Some(first)),
            Kind::Fifo => (EntryType::Fifo, 0, None),
        };
        self.admit(path, size)?;
        let Entry { mode, owner: Owner { uid, gid }, .. } = entry;
        self.hasher.update(format!("{} {mode} {uid} {gid} {size}\0", kind.as_byte()));
        for name in [path, target.map_or(Path::new(""), PathBuf::as_path)] {
            self.hasher.update(name.as_os_str().as_bytes());
            self.hasher.update([0]);
        }

        let member = Member {
            kind,
            target: target.cloned().unwrap_or_default(),
            mode,
            owner: User { uid, gid },
            modified: Time { seconds: entry.mtime as i64, nanoseconds: 0 },
            size,
            ..Member::marker(path.into())
        };
        let content = Hashed { content, hasher: &mut self.hasher, cancel: self.cancel };
        member.write_with(content, self.out).cannot_at("copy", path)?;
        self.written.insert(path.into(), entry);
        Ok(())
    }

    fn admit(&mut self, path: &Path, size: u64) -> Result<()> {
        super::check_not_cancelled(self.cancel)?;
        self.count += 1;
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > MAX_GIB << 30 {
            return Err(Error::invalid(format!("a step may copy at most {MAX_GIB} GiB")));
        }
        tree::check_count(self.count)?;
        tree::check_depth(path)
    }
}

impl Lookup for Layer<'_> {
    fn entry(&self, path: &Path) -> Result<Option<Entry>> {
        match self.written.get(path) {
            Some(entry) => Ok(Some(entry.clone())),
            None => self.base.entry(path),
        }
    }
}

fn shown(path: &Path) -> String {
    printable(Path::new("/").join(path))
}

/// Hashes what is read, until the build is cancelled.
struct Hashed<'a> {
    content: &'a mut dyn Read,
    hasher: &'a mut Sha256,
    cancel: &'a Cancel,
}

impl Read for Hashed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        super::check_not_cancelled(self.cancel).map_err(io::Error::other)?;
        let count = self.content.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
