//! Writes files onto an image, as the tar of a new layer.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use super::tree::{self, Entry, Kind, Lookup, Owner};
use crate::error::Context;
use crate::sandbox::Cancel;
use crate::text::printable;
use crate::{Error, Result};

const MAX_GIB: u64 = 32;

pub(super) struct Layer<'a> {
    base: &'a dyn Lookup,
    /// Of the directories that are made on the way to something.
    owner: Owner,
    written: HashMap<PathBuf, Entry>,
    tar: tar::Builder<&'a mut dyn Write>,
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
        let tar = tar::Builder::new(out);
        Self {
            base,
            owner,
            written: HashMap::new(),
            tar,
            hasher: Sha256::new(),
            count: 0,
            bytes: 0,
            cancel,
        }
    }

    /// Gives a digest of its content, unless it is empty.
    pub(super) fn finish(mut self) -> Result<Option<String>> {
        self.tar.finish().cannot("write the layer")?;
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

        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(uid.into());
        header.set_gid(gid.into());
        header.set_mtime(entry.mtime);
        header.set_size(size);
        if let Some(target) = target {
            self.set_target(&mut header, target).cannot_at("copy", path)?;
        }
        let content =
            Exactly { content, left: size, hasher: &mut self.hasher, cancel: self.cancel };
        self.tar.append_data(&mut header, path, content).cannot_at("copy", path)?;
        self.written.insert(path.into(), entry);
        Ok(())
    }

    /// The crate's own way would tidy the target, and drop a `.` or a second `/`.
    fn set_target(&mut self, header: &mut Header, target: &Path) -> io::Result<()> {
        let target = target.as_os_str().as_bytes();
        let room = header.as_old().linkname.len();
        if target.len() > room {
            let mut long = Header::new_gnu();
            long.set_entry_type(EntryType::GNULongLink);
            long.set_size(target.len() as u64 + 1);
            self.tar.append_data(&mut long, "LongLink", target.chain(&[0][..]))?;
        }
        header.set_link_name_literal(&target[..target.len().min(room)])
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

/// Gives as many bytes as the header promised, or fails.
struct Exactly<'a> {
    content: &'a mut dyn Read,
    left: u64,
    hasher: &'a mut Sha256,
    cancel: &'a Cancel,
}

impl Read for Exactly<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        super::check_not_cancelled(self.cancel).map_err(io::Error::other)?;
        let count = (&mut self.content).take(self.left).read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::Error::other("it ended sooner than its size said"));
        }
        self.left -= count as u64;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
